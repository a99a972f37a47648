"""For ms-swift's --external_plugins: a callback that calls the witness, and resumes, which ms-swift does not."""

import witness
from swift.callbacks import TrainerCallback, callbacks_map
from transformers.trainer_utils import get_last_checkpoint


class Witness(TrainerCallback):
    def __init__(self, args, trainer):
        super().__init__(args, trainer)
        args.resume_from_checkpoint = get_last_checkpoint(args.output_dir)

    def on_step_end(self, args, state, control, model, **_):
        witness.stepped(state.global_step, model.parameters(), args.process_index, args.world_size)


callbacks_map["witness"] = Witness
