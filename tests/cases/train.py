"""A training loop. After three steps, each rank runs the function of faults.py that the first argument names.

With a second argument it uses DDP and an optimizer, which double the time that it takes to start.
"""

import sys

import faults
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
if sys.argv[2:]:
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(6):
    if step == 3:
        getattr(faults, sys.argv[1])(dist.get_rank())
    if sys.argv[2:]:
        model(torch.ones(4, 8)).sum().backward()
        optimizer.step()
    else:
        dist.all_reduce(torch.ones(9))
dist.barrier()
dist.destroy_process_group()
