"""A tiny transformer with DDP, AdamW, a DataLoader and a checkpoint. See stamps.py for its arguments and output."""

import os

import stamps
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(32, nhead=2, dim_feedforward=64, batch_first=True)
model = nn.Sequential(nn.Embedding(100, 32), nn.TransformerEncoder(layer, 2), nn.Linear(32, 100))
optimizer = torch.optim.AdamW(model.parameters())
step = 0
if os.path.exists(path := f"{stamps.FOLDER}/checkpoint.pt"):
    state = torch.load(path)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    step = state["step"]
parallel = nn.parallel.DistributedDataParallel(model)
forward = torch.compile(parallel) if stamps.MODE == "compile" else parallel
data = TensorDataset(torch.randint(100, (4096, 17)))

for (tokens,) in DataLoader(data, batch_size=4, sampler=DistributedSampler(data)):
    optimizer.zero_grad()
    nn.functional.cross_entropy(forward(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()).backward()
    optimizer.step()
    step += 1
    stamps.stepped(step)
    if step == stamps.SAVE_AT and dist.get_rank() == 0:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, path)
    if step == stamps.LAST_STEP:
        break
dist.barrier()
dist.destroy_process_group()
