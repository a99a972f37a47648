"""A training loop in the shape that it has on NCCL, with a test double for the GPU.

Kernels and collectives go into a queue, which another thread works off, so the CPU runs ahead and blocks only where it
reads the loss. The first argument says how gradients are reduced, and the second what is slow on rank 1.
"""

import os
import queue
import sys
import threading
import time

import torch
import torch.distributed as dist

reduction, slow = sys.argv[1:]
dist.init_process_group("gloo")
is_slow = dist.get_rank() == 1
stream = queue.Queue()


def run_stream():
    while True:
        stream.get()()
        stream.task_done()


def launch_kernel(seconds):
    stream.put(lambda: time.sleep(seconds))


def read_loss():
    stream.join()


class Event:
    """It cannot be waited for, so a hook that tries gets no figures."""

    at = None

    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        if slow == "broken-events":
            raise RuntimeError("CUDA error: unknown error")
        stream.put(lambda: setattr(self, "at", time.monotonic()))

    def query(self):
        return self.at is not None

    def elapsed_time(self, later):
        return 1000 * (later.at - self.at)


class Weight(torch.Tensor):
    is_cuda = True

    def get_device(self):
        return 0


def enqueue_all_reduce(group, *arguments):
    stream.put(lambda: real_all_reduce(group, *arguments).wait())


class Layer(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        launch_kernel(0.015)
        return value.clone()

    @staticmethod
    def backward(context, gradient):
        launch_kernel(0.06 if is_slow and slow == "gpu" else 0.035)
        if reduction == "after-backward":  # As DistributedDataParallel does.
            reduce = lambda: dist.group.WORLD.allreduce([torch.ones(1)])  # noqa: E731
            torch.autograd.Variable._execution_engine.queue_callback(reduce)
        return gradient


class Optimizer(torch.optim.Optimizer):
    def step(self):
        launch_kernel(0.001)


def augment():
    time.sleep(0.025)


threading.Thread(target=run_stream, daemon=True).start()
real_all_reduce, dist.ProcessGroup.allreduce = dist.ProcessGroup.allreduce, enqueue_all_reduce
optimizer = Optimizer([torch.ones(1).as_subclass(Weight)], {})
vars(torch.cuda).update(
    Event=Event, is_initialized=lambda: True, current_device=lambda: 0, is_current_stream_capturing=lambda: False
)
for step in range(1, 100_000):
    if is_slow and slow == "cpu":
        augment()
    Layer.apply(torch.ones(1, requires_grad=True)).sum().backward()
    if reduction == "by-hand":  # As FSDP does.
        dist.all_reduce(torch.ones(1))
    optimizer.step()
    if slow == "cpu" or step % 4 == 0:
        read_loss()
    os.write(2, f"step {step}\n".encode())
