import journal
import torch
import transformers


class Log(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        journal.stepped(state.global_step)

    def on_save(self, args, state, control, **_):
        journal.saved(state.global_step)


arguments = transformers.TrainingArguments(
    output_dir="out",
    use_cpu=True,
    per_device_train_batch_size=4,
    learning_rate=0.01,
    max_steps=journal.STEPS,
    save_steps=journal.SAVE_EVERY,
    report_to="none",
    disable_tqdm=True,
    ddp_find_unused_parameters=False,
)
model = journal.Network()
rows = [{"rows": row} for row in torch.randn(8 * journal.STEPS, 8)]
with journal.training(model):
    trainer = transformers.Trainer(model=model, args=arguments, train_dataset=rows, callbacks=[Log()])
    trainer.train(resume_from_checkpoint=journal.checkpoint())
