"""The reports that the manual shows are what the launcher says."""

import re

from support.docs import examples
from support.jobs import until

TRAIN = """
    import time

    import torch
    import torch.distributed as dist


    def save_model():
        time.sleep(1000)


    def main():
        dist.init_process_group("gloo")
        dist.all_reduce(torch.ones(3))
        if dist.get_rank() == 2:
            save_model()
        # The others go on without it.
        dist.barrier()


    main()
"""


def shown(page, start):
    """A pattern for the page's report, with any pid and any number of seconds."""
    (report,) = [block for block in examples(page) if block.startswith(start)]
    text = re.sub(r"(?<=\S) +", " ", report)
    return re.sub(r"(?<=pid\\ )\d+|\d+(?=\\ s\b)", r"\\d+", re.escape(text)).replace("\\ ", " +")


def test_the_hang_report(lab, torch_env, script):
    script(TRAIN, "train.py")
    (node,) = lab.add_hosts("node01")
    job = node.start("--nproc-per-node=4", "--hang-warning=4", "train.py", env=torch_env)
    for page in ("README.md", "troubleshooting.md"):
        job.expect(shown(page, "ddplaunch: No progress"))


def test_the_status_table(torch_shell):
    worker = """while :; do echo "{\\"step\\": $((step += 1))}" > $DDP_REPORT_FILE; echo up; sleep 0.1; done"""
    torch_shell.start("--rdzv-id=resnet", "sh", "-c", worker).expect("^up")
    typed, _, _, _, heading, *_ = examples("monitoring.md")[0].splitlines()

    def columns():
        return torch_shell.run(*typed.removeprefix("$ ddplaunch").split()).out.splitlines()[3].split()

    # Only PyTorch's ranks have that one, and the tutorial's test sees it.
    until(lambda: columns() == heading.replace("WAIT", "").split(), "the columns that the manual shows")
