"""What the packed GPU check does when things go wrong."""

import re

from support.jobs import until


def test_a_fall_back_to_the_cpu_is_a_failure(borrowed):
    job = borrowed.start().finish(1)
    assert "FAILED  machine" in job.out and "nothing was checked" in job.out
    assert (borrowed.results / "logs.tar.gz").exists()


def test_it_goes_on_after_wrong_results(borrowed):
    borrowed.use_the_cpu()
    job = borrowed.start("--only=conformance-3,nvml,peer-killed", DOUBLE_NCCL_CORRUPTS=1).finish(1)
    results = re.findall(r"^(ok|FAILED) +(\S+)", job.out, re.M)
    assert results[1:] == [("ok", "nvml-start"), ("FAILED", "conformance-3"), ("ok", "peer-killed")]


def test_a_check_that_hangs_is_ended_and_the_rest_are_named(borrowed, script):
    script(
        """print('facts {"gpus": ["one"], "backend": "", "has_fp8": 0, "versions": "", "libraries": {}}')""",
        "pack/probe.py",
    )
    job = borrowed.start("--total-seconds=15", "--only=nvml,train", FAKE_NVML_INIT="hang").finish(1)
    assert re.search(r"FAILED +nvml-start .* ran out of time.*FAILED +train .* not run", job.out, re.S), job
    until(lambda: not borrowed.host.processes(), "the end of the check's processes")


def test_an_unknown_check_is_refused_with_the_choices(borrowed):
    assert "no check is called 'hung'; choose from doctor, " in borrowed.start("--only=hung").finish(2).err
