"""The packed GPU check, on the doubles and Gloo, and on real GPUs where there are any."""

import shutil
import subprocess
import tarfile

import pytest

from support.jobs import BUILD, ROOT


def test_every_check_passes_on_a_machine_that_has_nothing_of_the_build(borrowed):
    assert sum(file.stat().st_size for file in borrowed.pack.rglob("*")) < 40 << 20
    for program in ("bin/ddplaunch", "library/train"):
        (borrowed.pack / program).chmod(0o644)
    borrowed.use_the_cpu()
    job = borrowed.start()
    for count in range(1, 31):  # Each check has its own time.
        job.expect(r"^(?:ok|FAILED|skipped) ", count)
    job.finish()
    summary = (borrowed.results / "summary.txt").read_text()
    assert summary.endswith("\n34 passed, 0 failed, 1 skipped.\n") and "a stand-in for a GPU" in summary
    with tarfile.open(borrowed.results / "logs.tar.gz") as logs:
        assert b"Watchdog caught" in logs.extractfile("logs/errors/watchdog.txt").read()
        assert b"training on GPUs" in logs.extractfile("logs/train/0.log").read()


@pytest.mark.real_gpu
def test_real_gpus(tmp_path):
    if not shutil.which("nvidia-smi"):
        pytest.skip("no GPU")
    subprocess.run([ROOT / "scripts/gpu-check", BUILD, "--out", tmp_path], check=True)
