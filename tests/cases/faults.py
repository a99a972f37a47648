"""What goes wrong in train.py, or only seems to. Each function takes the rank."""

import atexit
import collections
import concurrent.futures
import ctypes
import datetime
import fcntl
import hashlib
import json
import logging
import multiprocessing
import os
import subprocess
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from torch.utils.file_baton import FileBaton

LONG = 8  # Seconds. Twice the tests' timeout.


def fetch_from_bucket(*_):
    threading.Event().wait()


def repeat(action, seconds=1e9):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        action()
        time.sleep(0.2)


def in_background(action):
    threading.Thread(target=repeat, args=[action], daemon=True).start()


def compute(_=None):
    end = time.monotonic() + LONG
    while time.monotonic() < end:
        sum(range(1000))


def report(**values):
    with open(os.environ["DDP_REPORT_FILE"], "w") as pipe:
        print(json.dumps(values), file=pipe)


class Samples:
    def __init__(self, load):
        self.load = load

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self.load()


def load_in_a_worker(load, **options):
    list(DataLoader(Samples(load), num_workers=1, multiprocessing_context="fork", **options))


# Hangs


def logging_thread(rank):
    in_background(lambda: logging.warning("uploaded the system's metrics"))
    if rank == 1:
        fetch_from_bucket()


def redrawn_bar(rank):
    from rich.console import Console
    from rich.progress import Progress

    progress = Progress(console=Console(force_terminal=True), refresh_per_second=4)
    progress.start()
    progress.add_task("training", total=None)
    if rank == 1:
        fetch_from_bucket()


def retry_loop(rank):
    if rank == 1:
        repeat(lambda: logging.warning("no shard is ready"))


def stuck_loader(rank):
    if rank == 1:
        load_in_a_worker(fetch_from_bucket)


def stuck_pool(rank):
    if rank == 1:
        multiprocessing.get_context("fork").Pool(2).map(fetch_from_bucket, [0])


def stuck_command(rank):
    if rank == 1:
        subprocess.run(["sleep", "1000"])


def generated_code(rank):
    if rank == 1:
        exec("import time\ntime.sleep(1000)")


def stale_baton(rank):
    open("build.lock", "a").close()
    FileBaton("build.lock").wait()


def held_flock(rank):
    with open("cache.lock", "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        dist.barrier()


def question(rank):
    if rank == 0:
        input("Create an account? ")


def blocked_finally(rank):
    if rank == 1:
        try:
            raise ValueError("a bad batch")
        finally:
            dist.recv(torch.ones(1), 0)


def dead_thread(rank):
    if rank == 1:
        threading.Thread(target={}.pop, args=["boxes"]).start()
        fetch_from_bucket()


def full_shm_in_feeder(rank):
    if rank == 1:
        load_in_a_worker(lambda: {"pixels": torch.zeros(1 << 22)}, collate_fn=list)


def debugger_by_name_only(rank):
    code = "def interaction():\n    import time; time.sleep(1000)\ninteraction()"
    if rank == 1:
        exec(compile(code, "imdb/model.py", "exec"))


# Failures


def late_for_a_timeout(rank):
    group = dist.new_group(timeout=datetime.timedelta(seconds=3))
    if rank == 0:
        repeat(lambda: print("scanned a part"))
    dist.barrier(group)


def deep_error(rank):
    if rank == 1:
        layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
        torch.nn.TransformerEncoder(layer, 1)(torch.ones(2, 3, 15))


def tracker_summary(rank):
    if rank == 1:
        atexit.register(lambda: print("tracker: uploaded a file\n" * 2000, file=sys.stderr))
        raise ValueError("a bad batch")


def chosen_exit(rank):
    if rank == 1:
        print("the loss has diverged")
        sys.exit(3)


def segfault(rank):
    if rank == 1:
        ctypes.string_at(0)


def segfault_in_exit_handler(rank):
    if rank == 1:
        atexit.register(ctypes.string_at, 0)
        atexit.register(lambda: None)


def segfault_in_destructor(rank):
    libc = ctypes.CDLL(None)
    if rank == 1:
        libc.on_exit(ctypes.c_void_p(8), None)


def other_failure_after_restart(rank):
    if rank == 1:
        raise ValueError("a bad batch") if os.environ["DDP_ATTEMPT"] == "0" else OSError("a torn checkpoint")


def logged_error(rank, ranks=(1,)):
    if rank in ranks:
        try:
            {}["boxes"]
        except KeyError:
            logging.exception("caught")
            sys.exit()


def logged_error_everywhere(rank):
    dist.barrier()
    dist.destroy_process_group()
    logged_error(rank, (0, 1))


def nan_loss(rank):
    report(step=3, accuracy=0.5, loss=float("nan"))


def stopped_by_a_supervisor(rank):
    if rank == 0:
        print("ready to be stopped")
    fetch_from_bucket()


def full_disk(rank):
    if rank == 0:
        torch.save(torch.zeros(1 << 20), "disk/last.pt")


def over_quota(rank):
    if rank == 0:
        raise OSError(122, os.strerror(122), "last.pt")


def larger_tensor(rank):
    dist.all_reduce(torch.ones(800 if rank == 1 else 400))


def smaller_tensor(rank):
    dist.all_reduce(torch.ones(400 if rank == 1 else 800))


def other_model(rank):
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4 + rank))


# Healthy


def long_native_call(rank):
    if rank == 0:
        start = time.thread_time()
        hashlib.pbkdf2_hmac("sha256", b"", b"", 20_000)
        rounds = int(20_000 * 5 / (time.thread_time() - start))
        hashlib.pbkdf2_hmac("sha256", b"", b"", rounds)


def computing_children(rank):
    if rank == 0:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(compute, [0])


def evaluation_that_prints(rank):
    if rank == 0:
        repeat(lambda: print("ddp: evaluated a batch"), LONG)


def download_on_threads(rank):
    if rank == 0:
        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(repeat, lambda: print("downloaded a part"), LONG).result()


def command_that_prints(rank):
    if rank == 0:
        subprocess.run(f"for part in $(seq {4 * LONG}); do echo copied; sleep 0.25; done", shell=True)


def slow_silent_steps(rank):
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
    collections.deque(optimizer.step() or time.sleep(0.5) for _ in range(2 * LONG))


def handled_error(rank):
    logging.error("retrying in a second", exc_info=caught())
    time.sleep(1)


def caught():
    try:
        {}["boxes"]
    except KeyError as error:
        return error


def noise_at_exit(rank):
    atexit.register(lambda: {}["boxes"])


def infinite_gradient(rank):
    report(step=3, norm=float("inf"), missing=None, isNaN=0)


def exit_that_is_caught(rank):
    try:
        sys.exit(2)
    except SystemExit:
        return
