"""Chooses the imports of --preload auto, and remembers them for the next launch."""

import ast
import binascii
import json
import os
import random
import re
import sys

import _ddplaunch_hazards as hazards
import _ddplaunch_source as source
from _ddplaunch_imports import Preloaded, changed_at, file_of, is_standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VERSION = 1
# Finding these out would cost the first launch seconds.
READ_THE_RANK = ("lightning", "pytorch_lightning", "lightning_fabric", "torchmetrics")
# They change the libraries that are imported after them.
COME_FIRST = ("unsloth", "comet_ml", "gevent", "eventlet")
# PyTorch imports it for the first optimizer, and it takes as long as all the rest.
COMPILER, NEEDS_COMPILER = "torch._dynamo", re.compile(r"optim|DistributedDataParallel|torch\.compile|Trainer")

SLOWEST = ("numpy", "torch", COMPILER)


class StartOver(Exception):
    """The process holds an import that it must not."""


def digest(value: object) -> int:
    """learner.py has the same. A variable's value may be a secret."""
    return binascii.crc32(ascii(value).encode())


def installed_packages() -> int:
    entries = []
    for folder in sys.path:
        if folder.endswith("-packages") and os.path.isdir(folder):
            entries += [(folder, name) for name in os.listdir(folder) if name != "__pycache__"]
    return digest([sys.version, sorted(entries)])


def random_states() -> "list[object]":
    numpy, torch = sys.modules.get("numpy.random.mtrand"), sys.modules.get("torch")
    numbers = numpy.get_state() if numpy else None
    generator = getattr(torch, "default_generator", None)
    return [
        random.getstate(),
        numbers and (numbers[1].tobytes(), numbers[2]),
        generator and (generator.initial_seed(), generator.get_state()[:32].tolist()),
    ]


def read_json(path: str) -> "dict[str, Any]":
    try:
        with open(path) as file:
            stored = json.load(file)
    except (OSError, ValueError):
        return {}
    kinds = {
        "imports": dict,
        "left_out": dict,
        "files": list,
        "shadowed": list,
        "asked_for": list,
        "lines": int,
        "packages": int,
    }
    is_usable = isinstance(stored, dict) and stored.get("version") == VERSION
    return stored if is_usable and all(isinstance(stored.get(key), kind) for key, kind in kinds.items()) else {}


def write_json(path: str, content: object) -> None:
    """The list is only a help, so a folder that takes no file is no error."""
    draft = f"{path}.{os.urandom(4).hex()}"
    try:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with open(draft, "w") as file:
            json.dump(content, file, indent=1)
        os.replace(draft, path)
    except OSError:
        return


class Chooser:
    """Its list is the program's opening imports, and then those that a worker has reported in `folder`."""

    def __init__(self, folder: str, main: str, preloaded: Preloaded, tell: "Callable[[str, str], None]") -> None:
        self.folder, self.preloaded, self.tell = folder, preloaded, tell
        is_module = sys.argv[0] == "-m"
        self.program = source.Program(main, is_module)
        self.at_start = {name: file_of(module) for name, module in sys.modules.items() if "." not in name}
        self.packages_at_top = {source.with_parents(name)[0] for name in self.program.opening}
        self.tried: set[str] = set()
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        key = digest([sys.executable, os.getcwd() if is_module else "", main])
        self.paths = [f"{folder}/list.json", f"{cache}/ddplaunch/preload/{os.path.basename(main)}-{key:08x}.json"]
        self.recall(read_json(self.paths[0]) or read_json(self.paths[1]))

    def recall(self, stored: "dict[str, Any]") -> None:
        self.files: list[str] = sorted({*self.program.files, *stored.get("files", ())} - {""})
        self.note_state()
        is_same_code = stored.get("lines") == self.lines and stored.get("packages") == self.packages
        # Each with its reason, and then those of SLOWEST that it imports, which are preloaded in its place.
        self.left_out: dict[str, list[str]] = stored["left_out"] if is_same_code else {}
        self.shadowed: list[str] = stored["shadowed"] if is_same_code else []
        # Other arguments or other code may no longer lead to an import that is not at the top of a file.
        is_same_run = is_same_code and stored.get("arguments") == digest(sys.argv)
        self.learned: dict[str, dict[str, int]] = {
            name: changed
            for name, changed in stored.get("imports", {}).items()
            if is_same_run or name.partition(".")[0] in self.packages_at_top
        }
        self.asked_for: list[str] = [name for name in stored.get("asked_for", ()) if name in self.learned]

    def note_state(self) -> None:
        self.times = [changed_at(path) for path in self.files]
        self.lines = digest([source.telling_lines(path) for path in self.files])
        self.packages = installed_packages()

    def remember(self) -> None:
        state = {"version": VERSION, "arguments": digest(sys.argv), "lines": self.lines, "packages": self.packages}
        lists = {
            "files": self.files,
            "shadowed": self.shadowed,
            "left_out": self.left_out,
            "imports": self.learned,
            "asked_for": self.asked_for,
        }
        for path in self.paths:
            write_json(path, {**state, **lists})

    def wanted(self) -> "list[str]":
        names = list(self.program.opening)
        text = "\n".join(self.program.files.values())
        has_own_settings = any("TORCH" in line and source.SETTING.search(line) for line in text.split("\n"))
        if "torch" in self.packages_at_top and NEEDS_COMPILER.search(text) and not has_own_settings:
            names.append(COMPILER)
        names += self.learned
        packages = [source.with_parents(name)[0] for name in names]
        return names[: min([len(names), *(packages.index(each) for each in COME_FIRST if each in packages)])]

    def import_all(self) -> None:
        """Raises StartOver. A package comes before its parts, so that it is found unsafe only once."""
        for wanted in self.wanted():
            for name in source.with_parents(wanted):
                if name in READ_THE_RANK:
                    self.left_out.setdefault(name, ["it reads the rank when it is imported", "torch", COMPILER])
                if name not in self.left_out:
                    self.try_import(name, wanted)
                    continue
                for instead in self.left_out[name][1:]:
                    if not self.left_out.keys() & source.with_parents(instead):
                        self.try_import(instead, wanted)
                break
        for name, (reason, *_) in self.left_out.items():
            self.tell("left_out", f"{name.replace(':', '.')}: {reason}")

    def try_import(self, name: str, wanted: str) -> None:
        if name in self.tried:
            return
        self.tried.add(name)
        self.tell("importing", name.partition(":")[0])
        lacking = [each for each in SLOWEST if each not in sys.modules]
        try:
            self.import_one(name, wanted)
        except hazards.Hazard as hazard:
            self.left_out[name] = [str(hazard), *(each for each in lacking if each in sys.modules)]
            self.remember()
            raise StartOver from None

    def import_one(self, name: str, wanted: str) -> None:
        """With the variables that the program has set when it comes to `wanted`."""
        changed = self.learned.get(wanted, {})
        is_set = {
            each: value
            for each, value in self.program.variables.items()
            if wanted not in self.learned or changed.get(each) == digest(value)
        }
        variables = self.program.opening.get(wanted, is_set)
        self.preloaded.foreseen.update(variables)
        states = random_states()
        done = self.preloaded.add(name, variables)
        if own := done.own_file():
            raise hazards.Hazard(f"it imports {own}, which is your own code")
        if wanted in self.program.opening:
            return
        for variable, seen in done.values_seen(changed).items():
            if digest(seen) != changed[variable]:
                raise hazards.Hazard(f"it reads {variable}, which the script sets")
        for module in done.found.keys() & self.shadowed:
            raise hazards.Hazard(f"it looks for {module}, and the script has its own")
        if any(before not in (None, after) for before, after in zip(states, random_states())):
            raise hazards.Hazard("it draws random numbers, perhaps after the script has set a seed")

    def names(self) -> "list[str]":
        """The libraries, for people."""
        modules = (each.module.partition(".")[0] for each in self.preloaded.imports)
        return list(dict.fromkeys(name for name in modules if not is_standard(file_of(sys.modules.get(name)))))

    def why_outdated(self) -> "str | None":
        if installed_packages() != self.packages:
            return "the environment's packages have changed"
        times = [changed_at(path) for path in self.files]
        if times != self.times and digest([source.telling_lines(path) for path in self.files]) != self.lines:
            return "the script's imports or settings have changed"
        changed = self.preloaded.changed_file()
        return f"{changed} has changed" if changed else self.preloaded.why_outdated(self.at_start)

    def take_reports(self) -> None:
        """Raises StartOver. learner.py and `report` write them."""
        paths = [f"{self.folder}/{name}" for name in os.listdir(self.folder) if name.endswith(".report")]
        must_start_over = self.why_outdated() is not None
        if must_start_over:
            self.learned, self.left_out, self.shadowed, self.asked_for = {}, {}, [], []
        for path in paths:
            with open(path) as file:
                report = ast.literal_eval(file.read())
            must_start_over = must_start_over or "left_out" in report or "unused" in report
            self.learned = {name: each for name, each in self.learned.items() if name not in report.get("unused", ())}
            self.asked_for = sorted({*self.asked_for, *report.get("asked_for", ())})
            self.left_out.update(report.get("left_out", {}))
            self.learned.update(report.get("imports", {}))
            self.shadowed = sorted({*self.shadowed, *report.get("shadowed", ())})
            self.files = sorted({*self.files, *report.get("files", ())})
        guarded = source.imported_only_under_if(self.files) if self.asked_for else set()
        self.learned = {
            name: each for name, each in self.learned.items() if not {name, name.partition(".")[0]} & guarded
        }
        self.note_state()
        self.remember()
        for path in paths:
            os.unlink(path)
        if must_start_over:
            raise StartOver

    def unused(self) -> "list[str]":
        """In a worker: the libraries that the user's code has imported in an earlier attempt, and not in this one."""
        doubtful = (each for each in self.preloaded.imports if each.name in self.asked_for and each.times)
        return [
            each.name
            for each in doubtful
            if each.specs and not each.is_reached and each.name not in self.program.opening
        ]

    def report(self, kind: str, content: object) -> bool:
        """In a worker."""
        path = f"{self.folder}/{kind}-{os.getpid()}"
        try:
            with open(path, "w") as file:
                file.write(ascii({kind: content}))
            os.rename(path, f"{path}.report")
        except OSError:
            return False
        return True
