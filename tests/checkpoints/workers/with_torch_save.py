import os

import journal
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = journal.Network()
optimizer = torch.optim.Adam(model.layers.parameters(), lr=0.01)
os.makedirs("out", exist_ok=True)
with journal.training(model):
    done = 0
    if path := journal.checkpoint():
        state = torch.load(path)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for step in range(done + 1, journal.STEPS + 1):
        optimizer.zero_grad()
        parallel(journal.batch(step))["loss"].backward()
        optimizer.step()
        journal.stepped(step)
        if step % journal.SAVE_EVERY == 0:
            if journal.RANK == 0:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
                torch.save(state, journal.arguments.pattern.replace("*", str(step)))
            journal.saved(step)
dist.destroy_process_group()
