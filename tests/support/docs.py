"""The examples in the manual."""

import re
import textwrap

from support.jobs import ROOT

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return _FENCE.sub("", PAGES[page].read_text())


def examples(page):
    """A page's indented blocks."""
    return [textwrap.dedent(block) for block in re.findall(r"\n\n((?:    .*\n(?:\n(?=    ))?)+)", prose(page))]


def snippets(page, language):
    """A page's fenced blocks."""
    return [code for named, code in _FENCE.findall(PAGES[page].read_text()) if named == language]


def command(page, start):
    """The page's one command that starts so."""
    (line,) = [line for block in examples(page) for line in block.splitlines() if line.startswith(start)]
    return line


def write_library_example(folder, cpp=None):
    """The project that the library's page begins with, perhaps around another main.cpp."""
    head = "cmake_minimum_required(VERSION 3.22)\nproject(example CXX)\nadd_executable(example main.cpp)\n"
    folder.mkdir(exist_ok=True)
    (folder / "CMakeLists.txt").write_text(head + snippets("library.md", "cmake")[0])
    (folder / "main.cpp").write_text(cpp or snippets("library.md", "cpp")[0])
