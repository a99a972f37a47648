"""A DDP job with something for every part of its page, and the subject of the README's picture. It takes the given
number of steps. Rank 1 crashes once, and rank 2 is slow from then on. Sleeps stand in for the work of a large model."""

import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

steps = int(sys.argv[1])
dist.init_process_group("gloo")
rank, restarted = dist.get_rank(), os.environ["DDP_ATTEMPT"] != "0"
torch.manual_seed(0)
teacher = torch.randn(16, 4)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), 20 / steps)
checkpoint = Path("checkpoint.pt")
done, weights = torch.load(checkpoint) if restarted else (0, model.state_dict())
model.load_state_dict(weights)
torch.manual_seed(rank + done)


def augment(batch):
    time.sleep(0.1 if restarted and rank == 2 else 0.05)
    return batch


with open(os.environ["DDP_REPORT_FILE"], "a", buffering=1) as reports:
    for step in range(done + 1, steps + 1):
        batch = augment(torch.randn(64, 16))
        if step == steps // 2 and rank == 1 and not restarted:
            raise ValueError("sample 4711 is corrupt")
        loss = torch.nn.functional.cross_entropy(model(batch), (batch @ teacher).argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(json.dumps({"step": step, "loss": loss.item()}), file=reports)
        if step == 2 * steps // 5 and rank == 0:
            torch.save((step, model.state_dict()), checkpoint)
dist.barrier()
dist.destroy_process_group()
