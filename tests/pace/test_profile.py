import json
import re

import pytest
from pace.jobs import ENDLESS, LOOP, WARM

from support.jobs import BUILD

WORKER = """
    import os, time
    def tokenize():
        end = time.monotonic() + 0.03
        while time.monotonic() < end: pass
    def fetch():
        time.sleep(0.03)
    print("up")
    while True:
        time.sleep(0.01)
        tokenize() if os.environ["RANK"] == "2" else fetch()
"""


def test_what_differs_comes_first_and_speedscope_gets_every_rank(lab, script):
    hosts = lab.add_hosts("node01", "node02")
    line = ["--nnodes=2", "--rdzv-endpoint=node01", "--nproc-per-node=2", script(WORKER, 'a "b" <é>.py')]
    for job in [host.start(*line) for host in hosts]:
        job.expect("^up", 2)
    text = hosts[1].run("status", "--profile=1s", f"--speedscope={lab.folder}/profile.json").out
    differences, _, places = text.partition("Where the time goes")
    assert re.search(r'a "b" <é>.py:4 in tokenize\n +\d+% on rank 2, against 0% on ranks 0-1, 3', differences), text
    assert "in fetch" in places

    file = json.loads((lab.folder / "profile.json").read_text())
    assert [each["name"] for each in file["profiles"]] == [f"rank {n} (node0{1 + n // 2})" for n in range(4)]
    slow, frames = file["profiles"][2], file["shared"]["frames"]
    assert sum(slow["weights"]) == pytest.approx(slow["endValue"]) and len(slow["weights"]) == len(slow["samples"])
    stacks = [[frames[number]["name"].rpartition(" in ")[2] for number in stack] for stack in slow["samples"]]
    assert ["<module>", "tokenize"] in stacks


def test_a_wait_for_other_ranks_and_for_the_loader_is_named(torch_shell):
    torch_shell.start(WARM, "--nproc-per-node=2", LOOP, "one-loader", ENDLESS, env={"EXTRA": 4}).expect("^step 2$")
    text = torch_shell.run("status", "--profile=1").out
    assert re.search(r"in augment\n +\d+% on rank 1", text), text
    assert re.search(r"loop.py:\d+ in <module>, waiting for other ranks\n +\d+% on rank 0", text), text


def test_compiled_workers_are_sampled_too(host):
    job = host.start("--nproc-per-node=2", BUILD / "bin/train", "--epochs=1000000")
    job.expect("^epoch 1 ")
    assert re.search(r"% +\w+\.[ch]pp:\d+ in .*all_reduce", host.run("status", "--profile=0.5").out)


def test_a_job_that_ends_meanwhile_gives_what_there_is(host, script):
    waits = "import os, time; print('up'); [time.sleep(0.01) for _ in iter(lambda: os.path.exists('end'), True)]"
    host.prefix += ["env", f"--chdir={host.folder}"]
    job = host.start(script(waits))
    job.expect("^up")
    profile = host.start("status", "--profile=1h")
    host.run("status", "--profile=1")
    (host.folder / "end").touch()
    profile.finish(None)
    assert "stopped before the time was up" in profile.err or "no job of yours" in profile.err
    job.finish()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--profile=soon", 2, "--profile: 'soon' is not a number of seconds"),
        ("--speedscope=out.json", 2, "--speedscope needs --profile"),
        ("--profile=1 --watch", 2, "cannot be combined with --watch"),
        ("--profile=1 /", 2, "--profile samples a running job"),
        ("--profile=1", 1, "no job of yours"),
    ],
)
def test_bad_usage(host, words, status, message):
    assert message in host.run("status", *words.split(), status=status).err
