"""Real progress bars in a real terminal emulator."""

import pytest

from support.tmux import FOUR_STEPS, assert_one_bar_through_a_resize

BARS = {
    "tqdm": """
from tqdm import tqdm
for step in tqdm(range(4), desc="work", dynamic_ncols=True, mininterval=0, miniters=1):
    take(step)""",
    "rich": """
from rich.progress import Progress
with Progress(expand=True) as progress:
    work, other = progress.add_task("work", total=4), progress.add_task("other", total=4)
    for step in range(4):
        take(step)
        progress.advance(work)""",
}


@pytest.mark.parametrize("library", BARS)
@pytest.mark.parametrize("rank", [0, 1])
def test_a_bar_stays_on_its_line(shell, script, torch_python, library, rank):
    script(f"{FOUR_STEPS}\nif os.environ['RANK'] != '{rank}': raise SystemExit{BARS[library]}")
    assert_one_bar_through_a_resize(shell, torch_python, rank)
