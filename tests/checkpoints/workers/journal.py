"""What the scripts here share. Each trains in the same way on every run, and notes its progress in one file."""

import argparse
import contextlib
import glob
import hashlib
import os
import re
import time

import torch

STEPS, SAVE_EVERY = 60, 4
RANK = int(os.environ["RANK"])

parser = argparse.ArgumentParser()
parser.add_argument("pattern")
parser.add_argument("--resume", help="a checkpoint, or latest")
arguments = parser.parse_args()
descriptor = os.open("journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
has_stepped = False


def note(text):
    os.write(descriptor, f"{text}\n".encode())


def checkpoint():
    """`latest` is what people write for torchrun."""
    if arguments.resume != "latest":
        return arguments.resume
    return max(glob.glob(arguments.pattern), key=lambda path: int(re.sub(r"\D", "", path) or 0), default=None)


class Network(torch.nn.Module):
    """Its frozen part makes a save last long enough to be hit."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
        self.frozen = torch.nn.Parameter(torch.ones(4_000_000), requires_grad=False)

    def forward(self, rows):
        return {"loss": (self.layers(rows) - rows.sum(1, keepdim=True).sin()).square().mean()}


def batch(step):
    return torch.randn(4, 8, generator=torch.Generator().manual_seed(2 * step + RANK))


def stepped(step):
    global has_stepped
    if RANK == 0:
        note(f"step {step}" if has_stepped else f"resumed {step - 1}")
    has_stepped = True
    time.sleep(0.02)


def saved(step):
    note(f"saved {step} by {RANK}")


@contextlib.contextmanager
def training(model):
    try:
        yield
    except Exception as error:
        if not has_stepped and not re.search("gloo|Connection", str(error)):
            note("could not load")
        raise
    digest = hashlib.sha256(b"".join(parameter.detach().numpy().tobytes() for parameter in model.parameters()))
    note(f"weights {digest.hexdigest()[:16]}")
