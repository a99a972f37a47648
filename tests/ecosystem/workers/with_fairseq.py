"""fairseq-train on a small language model. The task differs from fairseq's own only in calling the witness."""

import os
import random
import sys
from pathlib import Path

import witness
from fairseq.distributed import utils as distributed
from fairseq.tasks import register_task
from fairseq.tasks.language_modeling import LanguageModelingConfig, LanguageModelingTask
from fairseq_cli.train import cli_main


@register_task("witnessed", dataclass=LanguageModelingConfig)
class Witnessed(LanguageModelingTask):
    def optimizer_step(self, optimizer, model, update_num):
        super().optimizer_step(optimizer, model, update_num)
        rank, size = distributed.get_data_parallel_rank(), distributed.get_data_parallel_world_size()
        witness.stepped(update_num + 1, model.parameters(), rank, size)


words = list("abcdefgh")
choose = random.Random(0).choices
data = Path(f"data{os.environ['RANK']}")  # The same text for each rank, which takes its share.
data.mkdir(exist_ok=True)
(data / "dict.txt").write_text("".join(f"{word} 1\n" for word in words))
for split in ("train", "valid"):
    (data / split).write_text("".join(" ".join(choose(words, k=7)) + "\n" for _ in range(64)))

sys.argv[1:] = f"""
    {data} --task witnessed --dataset-impl raw --tokens-per-sample 8 --batch-size 2 --num-workers 0
    --arch transformer_lm --decoder-layers 1 --decoder-embed-dim 16 --decoder-ffn-embed-dim 16
    --optimizer adam --lr 0.01 --max-update {witness.STEPS} --save-interval-updates {witness.SAVE_EVERY}
    --cpu --distributed-backend gloo --ddp-backend legacy_ddp --disable-validation""".split()
cli_main()
