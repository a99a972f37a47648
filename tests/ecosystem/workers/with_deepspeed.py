"""ZeRO stage 2, which shards gradients and the optimiser's state."""

import deepspeed
import torch
import witness

deepspeed.init_distributed()
torch.manual_seed(0)
model = torch.nn.Linear(4, 2)
config = {
    "train_micro_batch_size_per_gpu": 8,
    "optimizer": {"type": "Adam", "params": {"lr": 0.1, "torch_adam": True}},
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
}
groups = [{"params": [model.weight]}, {"params": [model.bias], "weight_decay": 0.0}]
engine, *_ = deepspeed.initialize(model=model, model_parameters=groups, config=config)
engine.load_checkpoint("checkpoints")

while engine.global_steps < witness.STEPS:
    torch.manual_seed(100 * engine.global_steps + engine.global_rank)
    engine.backward(engine(torch.randn(8, 4)).square().mean())
    engine.step()
    if engine.global_steps % witness.SAVE_EVERY == 0:
        engine.save_checkpoint("checkpoints")
    witness.stepped(engine.global_steps, model.parameters(), engine.global_rank, engine.world_size)
deepspeed.comm.barrier()
deepspeed.comm.destroy_process_group()
