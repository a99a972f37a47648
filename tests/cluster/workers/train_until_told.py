"""Trains with DDP on Gloo, at a gentle pace, until the file named in its argument exists."""

import itertools
import json
import os
import sys
import time

import torch
import torch.distributed as dist

print("starts", flush=True)
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
with open(os.environ.get("DDP_REPORT_FILE", os.devnull), "a", buffering=1) as reports:
    for step in itertools.count():
        loss = model(torch.randn(4, 8)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print("step", step, flush=True)
        print(json.dumps({"step": step, "loss": loss.item()}), file=reports)
        told = torch.tensor(int(os.path.exists(sys.argv[1])))
        dist.all_reduce(told)
        if told:
            break
        time.sleep(0.3)
dist.barrier()
dist.destroy_process_group()
