"""Tab, pressed in real shells that were set up as docs/getting-started/install.md says."""

import re
import shutil

import pytest
from install.keyboard import Keyboard
from install.product import COMMANDS, documented, flags_in_help

from support.jobs import DDPLAUNCH

SETUP = {
    "bash": [documented('eval "$(ddplaunch --print-completion bash')],
    "zsh": ["autoload -U compinit; compinit -u -D", documented('eval "$(ddplaunch --print-completion zsh')],
    "tcsh": [documented('eval "`ddplaunch --print-completion tcsh')],
}

EVERYWHERE = {
    "--nproc\t2": "--nproc-per-node|2",
    "--gpu-bind si\t": "--gpu-bind|single",
    "--gpu-bind=si\t": "--gpu-bind=single",
    "--log-dir lo\tx": "--log-dir|logs/x",
    "--secret-file my\t": "--secret-file|my secret",
    "--nnodes trai\t": "--nnodes|trai",
    "--standalone train.\t": "--standalone|train.py",
    "train.py my\t": "train.py|my secret",
    "train.py my\\ s\t": "train.py|my secret",
    "status --stac\t": "status|--stacks",
    "doctor --coll\t": "doctor|--collectives",
    "serve --stor\t": "serve|--store",
}

BY_POSITION = {
    "doct\t": "doctor",
    "--standalone doct\t": "--standalone|doct",
    "statu\t--wa\t": "status|--watch",
    "status lo\tx": "status|logs/x",
    "status logs lo\tx": "status|logs|logs/x",
    "status logs --html my\t": "status|logs|--html|my secret",
    "status --npro\t": "status|--npro",
    "serve --secret-file my\t": "serve|--secret-file|my secret",
    "serve 29400 --sto\t": "serve|29400|--store",
    "serve trai\t": "serve|trai",
    "doctor --nnod\t2": "doctor|--nnodes|2",
    "shim -- tool train.\t": "shim|--|tool|train.py",
    "shim --\t": "shim|--help",
    "--stac\t": "--stac",
    "--rdzv-endpoint a:1 --nnodes=1:2 -t 3 -m --dry\t": "--rdzv-endpoint|a:1|--nnodes=1:2|-t|3|-m|--dry-run",
    "--role status --dry\t": "--role|status|--dry-run",
    "--requeue-on SIGUS\t1": "--requeue-on|SIGUSR1",
    "train.py --dry\t": "train.py|--dry",
    "--nnodes 2 train.py --gpu-bind si\t": "--nnodes|2|train.py|--gpu-bind|si",
    "./logs/r\t": "./logs/run",
    "--secret-file=my\t": "--secret-file=my secret",
    "-- --dry\t": "--|--dry",
    "tasks\t": "taskset",
}


@pytest.fixture
def keyboard(request, shell, script, tmp_path):
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param}")
    for name in ("train.py", "my secret", "logs/run", "lock"):
        script("", name)
    (tmp_path / "bin").mkdir()
    for program in (DDPLAUNCH, *map(shutil.which, (request.param, "script", "stty", "printf", "taskset"))):
        (tmp_path / "bin" / str(program).rpartition("/")[2]).symlink_to(program)
    shell.environment["PATH"] = tmp_path / "bin"  # So that no other program's name competes.
    keyboard = Keyboard(shell, request.param, *SETUP[request.param])
    yield keyboard
    keyboard.close()


def results(keyboard, cases):
    """Zsh ends a flag that takes a value with =, where the others put a space."""
    found = {keys: "|".join(keyboard.completed(keys)) for keys in cases}
    return {keys: cases[keys] if words.replace("=", "|") == cases[keys] else words for keys, words in found.items()}


@pytest.mark.parametrize("keyboard", SETUP, indirect=True)
def test_flags_values_and_files(keyboard):
    assert results(keyboard, EVERYWHERE) == EVERYWHERE


@pytest.mark.parametrize("keyboard", ["bash", "zsh"], indirect=True)
def test_commands_have_their_own_flags_and_the_program_has_none_of_ours(keyboard):
    assert results(keyboard, BY_POSITION) == BY_POSITION


@pytest.mark.parametrize("keyboard", SETUP, indirect=True)
def test_paths_may_start_with_a_tilde_or_a_variable(keyboard, tmp_path):
    assert keyboard.completed("~/trai\t$HOME/logs/r\t") == [f"{tmp_path}/train.py", f"{tmp_path}/logs/run"]
    assert keyboard.completed("$HOME/trai\t") == [f"{tmp_path}/train.py"]


@pytest.mark.parametrize("keyboard", ["bash"], indirect=True)
def test_bash_follows_abbreviations_and_underscores(keyboard):
    assert keyboard.completed("--nproc 2 --stand --gpu_bind si\t") == [
        "--nproc",
        "2",
        "--stand",
        "--gpu_bind",
        "single",
    ]


@pytest.mark.parametrize("keyboard", ["bash", "zsh"], indirect=True)
def test_exactly_the_flags_of_the_help_are_listed(keyboard, shell):
    keyboard.type("bind 'set completion-query-items 0'; LISTMAX=1000")
    for command in (each for each in COMMANDS if each != ["shim"]):  # Its one flag is completed, not listed.
        expected = set(flags_in_help(shell, *command) + (flags_in_help(shell) if command == ["doctor"] else []))
        # The first Tab may only beep, and Ctrl-U drops whatever the second one inserts.
        shown = keyboard.type(f"ddplaunch {' '.join(command)} --\t\t\x15true")
        assert set(re.findall(r"(?:^|  )(--[a-z][\w-]+)(?= |\r)", shown, re.MULTILINE)) == expected, shown
