"""Starting loop.py, and reading what is said of it."""

import json
import re
from pathlib import Path

LOOP = Path(__file__).with_name("loop.py")
ENDLESS = 100_000
WARM = "--preload=torch,torch._dynamo"
NOTE = r"note: (.* the others waiting, which costs (\d+)% of the job's time; .*)"


def start_on_two_nodes(lab, torch_env, *line, **options):
    hosts = lab.add_hosts("node01", "node02")
    for host in hosts:
        host.environment |= torch_env | {"GLOO_SOCKET_IFNAME": "eth0"}
    return hosts, [host.start("--nnodes=2", "--rdzv-endpoint=node01", *line, **options) for host in hosts]


def view_of(shell):
    return json.loads(shell.run("status", "--json").out)


def ranks_in(view):
    return [rank for node in view["nodes"] for rank in node["ranks"]]


def steps_before_the_note(job):
    return len(re.findall(r"^step \d+$", job.err.partition("note: ")[0], re.MULTILINE))
