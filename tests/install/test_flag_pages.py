"""The man page and docs/reference/flags.md, which the build makes from the tables of flags."""

import re

import pytest
from install.product import COMMANDS, VERSION, flags_in_help

from support.jobs import BUILD, ROOT
from support.programs import skip_without

MAN_PAGE = BUILD / "manual/ddplaunch.1"


def test_the_flag_reference_is_up_to_date():
    assert (ROOT / "docs/reference/flags.md").read_text() == (BUILD / "manual/flags.md").read_text(), (
        "docs/reference/flags.md is stale; run: cmake --build build --target flag-reference"
    )


def test_the_flag_reference_has_a_whole_row_for_every_flag(shell):
    sections = (BUILD / "manual/flags.md").read_text().split("\n## ")[1:]
    assert len(sections) == len(COMMANDS)
    for command, section in zip(COMMANDS, sections):
        rows = re.findall(r"^\| `(?:-\w, )?(--[\w-]+)(?:[^|]|\\\|)*` \| (?:[^|\n]|\\\|)+ \|$", section, re.MULTILINE)
        assert rows == flags_in_help(shell, *command)


@pytest.mark.parametrize("device", ["utf8", "ascii", "ps"])
def test_groff_has_no_warning(shell, device):
    assert shell.spawn("groff", "-man", "-ww", "-z", f"-T{device}", MAN_PAGE).finish().err == ""


def test_man_shows_all_that_the_help_says(shell):
    skip_without("man")
    page = shell.spawn("man", "--warnings=w", "-l", MAN_PAGE, env={"MANWIDTH": 80, "LC_ALL": "C.UTF-8"}).finish()
    assert page.err == ""
    assert f"ddplaunch {VERSION}" in page.out
    text = "".join(page.out.split())
    for command in COMMANDS:
        # Each flag with its text, and each paragraph. Dashes and quotes must come out as a shell wants them.
        pieces = re.split(r"\n(?=  \S)|\n\n|^\S.*:$|^Usage:", shell.run(*command, "--help").out, flags=re.MULTILINE)
        pieces = [piece for piece in pieces if not re.match(r"  ddplaunch \w+  ", piece)]
        assert len(pieces) > len(flags_in_help(shell, *command))
        assert [piece for piece in pieces if "".join(piece.split()) not in text] == []


def test_apropos_can_index_the_man_page(shell):
    skip_without("lexgrog")
    assert "ddplaunch - launch and supervise" in shell.spawn("lexgrog", MAN_PAGE).finish().out
