import os

import torch
import witness
from catalyst import dl, utils
from torch.utils.data import DataLoader, TensorDataset

LAST = "checkpoints/runner.last.pth"


class Resume(dl.Callback):
    """Catalyst's own resume_runner fails under DDP, since it loads the bare model's keys into the wrapper."""

    def __init__(self):
        super().__init__(order=dl.CallbackOrder.Internal)

    def on_experiment_start(self, runner):
        if not os.path.exists(LAST):
            return
        saved = utils.load_checkpoint(LAST)
        utils.unpack_checkpoint(saved, model=runner.engine.unwrap_model(runner.model), optimizer=runner.optimizer)
        runner.epoch_step, runner.batch_step = saved["epoch_step"], saved["batch_step"]


class Witness(dl.Callback):
    def __init__(self):
        super().__init__(order=dl.CallbackOrder.External)

    def on_batch_end(self, runner):
        size = runner.engine.num_processes
        witness.stepped(runner.batch_step // size, runner.model.parameters(), runner.engine.process_index, size)


engine = dl.CPUEngine()
torch.manual_seed(0)
model = torch.nn.Linear(4, 2)
samples = 8 * witness.SAVE_EVERY * engine.num_processes
dl.SupervisedRunner().train(
    engine=engine,
    model=model,
    criterion=torch.nn.MSELoss(),
    optimizer=torch.optim.Adam(model.parameters(), lr=0.1),
    loaders={"train": DataLoader(TensorDataset(torch.randn(samples, 4), torch.randn(samples, 2)), batch_size=8)},
    num_epochs=witness.STEPS // witness.SAVE_EVERY,
    callbacks=[Resume(), Witness(), dl.CheckpointCallback("checkpoints", mode="runner")],
)
engine.wait_for_everyone()
