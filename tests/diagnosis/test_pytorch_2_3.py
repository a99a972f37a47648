"""A hang that needs a PyTorch between the oldest and the newest."""

from diagnosis.test_pytorch_hangs import OWN_ADDRESS

from support.pytorch import OTHERS, under


@under(*(python for python in OTHERS if "pytorch-2.3" in python))
def test_an_own_address_at_which_it_starts_no_server(torch_shell, script, python):
    job = torch_shell.start("--nproc-per-node=2", script(OWN_ADDRESS), env={"PYTHON_EXEC": python})
    job.expect(r"ause: .* 127\.0\.0\.1:23456, where nothing listens")
