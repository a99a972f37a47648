"""What every script here calls after a step, in place of a user's logging and a real fault.

Each script takes STEPS steps on data that differs by rank, and saves after every SAVE_EVERY.
"""

import hashlib
import os
import signal
import struct

STEPS = 6
SAVE_EVERY = 3


def counted_steps():
    """As the launcher's step clock has them."""
    path, _, index = os.environ["DDP_STEP_PAGE"].rpartition(":")
    with open(path, "rb") as pages:
        return int(struct.unpack_from("d", pages.read(), int(index) * 16384 + 8)[0])


def stepped(step, parameters, rank, world_size):
    """The last two are as the framework sees them. If a restart is left, rank 1 dies a step after the checkpoint."""
    digest = hashlib.sha256()
    for parameter in parameters:
        digest.update(parameter.detach().contiguous().numpy())
    restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    line = f"restarts {restarts} rank {rank} of {world_size} step {step} weights {digest.hexdigest()[:16]}"
    line += f" counted {counted_steps()}\n"
    os.write(1, line.encode())  # In one piece, since spawned processes share their stdout.
    if restarts < int(os.environ["TORCHELASTIC_MAX_RESTARTS"]) and (rank, step) == (1, SAVE_EVERY + 1):
        os.kill(os.getpid(), signal.SIGKILL)
