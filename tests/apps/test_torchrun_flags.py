"""Our flags against those of the real torchrun."""

from support.jobs import DDPLAUNCH
from support.pytorch import OTHERS


def test_every_flag_of_torchrun_is_known(torch_shell, torch_python):
    pythons = [torch_python, *OTHERS[-1:]]
    ask = "from torch.distributed.launch import get_args_parser as p; print(*p()._option_string_actions, '--use_env')"
    flags = {flag for python in pythons for flag in torch_shell.spawn(python, "-c", ask).finish().out.split()}
    assert len(flags) > 50
    for flag in flags:
        job = torch_shell.spawn(DDPLAUNCH, flag).finish(None)
        assert job.status == 0 or "needs a value" in job.err or "no program" in job.err, job
