"""Prints the monotonic time of each attempt's first optimizer step, and interrupts the first attempt.

The training scripts take FOLDER and MODE. Under `crash` and `compile` rank 1 dies, under `wait` all ranks go on to
wait for a signal, and under `once` nothing happens.
"""

import os
import random
import signal
import sys
import time

FOLDER, MODE = sys.argv[1:]
SAVE_AT, INTERRUPT_AT, LAST_STEP = 4, 6, 7
TRAINING_SECONDS = 2  # A job has trained for a while before it crashes.

first_step = 0


def stamp(event: str) -> None:
    os.write(1, f"\n{event} {time.monotonic()}\n".encode())


def stepped(step: int) -> None:
    global first_step
    if not first_step:
        first_step = step
        stamp("started" if step == 1 else "restarted")
    if step != INTERRUPT_AT or first_step != 1 or MODE == "once":
        return
    time.sleep(TRAINING_SECONDS)
    if MODE == "wait":
        stamp("waiting")
        signal.pause()
    if os.environ["RANK"] == "1":
        time.sleep(random.uniform(0.1, 0.2))  # At a random point of the 100 ms between torchrun's looks.
        stamp("crashed")
        os.kill(os.getpid(), signal.SIGKILL)
