"""torch.distributed.checkpoint. If the pattern has `async` in it, with async_save."""

import journal
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

dist.init_process_group("gloo")
savers = dist.new_group()
model = journal.Network()
optimizer = torch.optim.Adam(model.layers.parameters(), lr=0.01)


def state_at(step):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "step": torch.tensor(step)}


with journal.training(model):
    done, saving = 0, None
    if path := journal.checkpoint():
        state = state_at(0)
        try:
            dcp.load(state, checkpoint_id=path)
        except dcp.CheckpointException as error:  # It is no Exception.
            raise RuntimeError(f"cannot load {path}") from error
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        done = int(state["step"])
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for step in range(done + 1, journal.STEPS + 1):
        optimizer.zero_grad()
        parallel(journal.batch(step))["loss"].backward()
        optimizer.step()
        journal.stepped(step)
        if step % journal.SAVE_EVERY != 0:
            continue
        path = journal.arguments.pattern.replace("*", str(step))
        if "async" in path:
            if saving:
                saving.result()
            saving = dcp.async_save(state_at(step), checkpoint_id=path, process_group=savers)
            saving.add_done_callback(lambda future, step=step: future.exception() or journal.saved(step))
        else:
            dcp.save(state_at(step), checkpoint_id=path)
            journal.saved(step)
    if saving:
        saving.result()
dist.destroy_process_group()
