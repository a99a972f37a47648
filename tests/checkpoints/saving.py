"""Workers that save without PyTorch, and what the tests ask about them."""

import io
import json
import os
import textwrap
import zipfile

HEAD = """
import json, os, signal, sys, time, zipfile
rank, attempt = int(os.environ["RANK"]), int(os.environ["DDP_ATTEMPT"])
def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())
def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)
def touch(path):
    open(path, "a").close()
def step(number, pause=0.05):
    time.sleep(pause)
    with open(os.environ["DDP_REPORT_FILE"], "w") as reports:
        print(json.dumps({"step": number}), file=reports)
def save(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", "x" * 1000)
"""
SHOW = ["sh", "-c", 'echo "given ${DDP_CHECKPOINT:-nothing}" "$@"', "sh"]
FLAGS = ["--checkpoints", "out/step-*", "--resume-with", "--resume ${checkpoint}"]


def worker(body):
    return HEAD + textwrap.dedent(body)


def archive():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        file.writestr("data", "x" * 1000)
    return data.getvalue()


WHOLE = archive()
TORN = WHOLE[:500]


def put(folder, files):
    """As a job would have left them long ago."""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        os.utime(folder / name, (1_700_000_000.5, 1_700_000_000.5))


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def report_of(folder):
    (path,) = folder.glob("**/report.json")
    return json.loads(path.read_text())
