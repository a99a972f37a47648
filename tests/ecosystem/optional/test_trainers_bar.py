"""The progress bar of Transformers' Trainer, in a real terminal emulator."""

from support.tmux import FOUR_STEPS, assert_one_bar_through_a_resize

TRAINER = """
import torch, transformers
class Paced(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        take(state.global_step)
        time.sleep(0.11)  # tqdm skips an update that comes within 0.1 s.
config = transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
arguments = transformers.TrainingArguments(
    "out", use_cpu=True, ddp_backend="gloo", max_steps=4, report_to=[], ddp_find_unused_parameters=False,
    log_level="error", log_level_replica="error",
)
rows = [{"input_ids": [1, 2], "labels": [1, 2]}] * 64
transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=rows, callbacks=[Paced()]).train()
"""


def test_it_stays_on_its_line(torch_shell, script, torch_python):
    script(FOUR_STEPS + TRAINER)
    assert_one_bar_through_a_resize(torch_shell, torch_python, 0)
