import os

import journal
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = journal.Network()

    def training_step(self, _):
        return self.network(journal.batch(self.global_step))["loss"]

    def configure_optimizers(self):
        return torch.optim.Adam(self.network.layers.parameters(), lr=0.01)


class Log(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        journal.stepped(trainer.global_step)


class Save(ModelCheckpoint):
    def _save_checkpoint(self, trainer, path):
        super()._save_checkpoint(trainer, path)
        journal.saved(trainer.global_step)


devices = int(os.environ["LOCAL_WORLD_SIZE"])
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=devices,
    num_nodes=int(os.environ["WORLD_SIZE"]) // devices,
    max_steps=journal.STEPS,
    callbacks=[Log(), Save("out", "{step}", save_top_k=-1, every_n_train_steps=journal.SAVE_EVERY)],
    logger=False,
    enable_progress_bar=False,
)
model = Model()
with journal.training(model):
    trainer.fit(model, torch.utils.data.DataLoader(range(1000)), ckpt_path=journal.checkpoint())
