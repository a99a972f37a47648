"""A small Trainer job on a datasets.Dataset, which resumes. See stamps.py for its arguments and output."""

import stamps
import torch
from datasets import Dataset
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


class Stamp(TrainerCallback):
    def on_step_end(self, args: object, state: TrainerState, control: object, **_: object) -> None:
        stamps.stepped(state.global_step)


arguments = TrainingArguments(
    stamps.FOLDER,
    use_cpu=True,
    ddp_backend="gloo",
    ddp_find_unused_parameters=False,
    max_steps=stamps.LAST_STEP,
    save_steps=stamps.SAVE_AT,
    per_device_train_batch_size=2,
    report_to=[],
    disable_tqdm=True,
)
tokens = torch.randint(100, (400, 16), generator=torch.Generator().manual_seed(0)).tolist()
shape = GPT2Config(vocab_size=100, n_positions=16, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
data = Dataset.from_dict({"input_ids": tokens, "labels": tokens})
trainer = Trainer(GPT2LMHeadModel(shape), arguments, train_dataset=data, callbacks=[Stamp()])
trainer.train(resume_from_checkpoint=get_last_checkpoint(stamps.FOLDER))
