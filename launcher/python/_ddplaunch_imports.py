"""Notes what each preloaded import has depended on, and checks that in a worker when the program comes to it."""

import os
import sys
import time
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder

import _ddplaunch_hazards as hazards
from _ddplaunch_source import STANDARD_LIBRARY, is_library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

# Native code reads variables unseen, and those with such names as it is loaded.
NATIVE_SETTINGS = ("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "GOTO", "BLIS_", "NUMEXPR_", "NPY_", "TORCH_")
NATIVE_SETTINGS += ("PYTORCH_", "ATEN_", "DNNL_", "ONEDNN_", "GLOG_", "TF_", "XLA_", "ARROW_", "OPENCV_")
READ_LATER = "TORCH_NCCL_"
TIME_TO_CHECK_FILES = 0.1  # A shared file system may need far longer for all of them.


def file_of(module: object) -> "str | None":
    """Asks no lazy module for an attribute."""
    try:
        path = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return path if isinstance(path, str) and os.path.isabs(path) else None


def is_standard(path: "str | None") -> bool:
    return path is None or (path.startswith(STANDARD_LIBRARY) and "-packages/" not in path)


def changed_at(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def names_in(folders: "Iterable[str]") -> "set[str]":
    names: set[str] = set()
    for folder in folders:
        try:
            names.update(entry.partition(".")[0] for entry in os.listdir(folder or "."))
        except (OSError, TypeError):
            continue
    return names


def shadowing_file(modules: "Mapping[str, object]", folders: "Iterable[str]") -> "str | None":
    """A file in those folders that an import would now find, in place of one of these modules or of nothing."""
    for name in names_in(folders).intersection(modules).difference(sys.builtin_module_names):
        PathFinder.invalidate_caches()
        spec, known = PathFinder.find_spec(name), modules[name]
        is_frozen = getattr(getattr(known, "__spec__", None), "origin", None) == "frozen"
        if (
            spec
            and spec.origin
            and not is_frozen
            and os.path.realpath(spec.origin) != os.path.realpath(file_of(known) or "/")
        ):
            return spec.origin
    return None


class Asked:
    """A finder that only notes the top-level names that are looked for."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if path is None:
            self.names.add(name)


class Import:
    """One import of the warm process, which is "module" or "module:name". Raises Hazard."""

    def __init__(self, name: str, withheld: "list[str]") -> None:
        self.name, self.module = name, name.partition(":")[0]
        self.environment = dict(os.environ)
        self.needs: set[Import] = set()
        self.is_reached = False
        before, asked = set(sys.modules), Asked()
        sys.meta_path.insert(0, asked)
        try:
            self.reads = hazards.import_safely(name, withheld)
        finally:
            sys.meta_path.remove(asked)
        self.files = {each: file_of(sys.modules[each]) for each in sys.modules.keys() - before}
        self.found = {each: sys.modules.get(each) for each in asked.names}
        libraries = [path for path in self.files.values() if path and not is_standard(path)]
        self.is_native = any(path.endswith(tuple(EXTENSION_SUFFIXES)) for path in libraries)
        self.times = {path: changed_at(path) for path in libraries}

    def own_file(self) -> "str | None":
        return next((path for path in self.files.values() if not is_library(path)), None)

    def values_seen(self, variables: "Iterable[str]") -> "dict[str, str | None]":
        """Of those among them that it has read, or may have."""
        seen = {name: self.reads[name] for name in variables if name in self.reads}
        for name in variables if self.is_native else ():
            if name.startswith(NATIVE_SETTINGS) and not name.startswith(READ_LATER):
                seen.setdefault(name, self.environment.get(name))
        return seen

    def watch(self, on_import: "Callable[[Import], None]") -> None:
        """Python asks a module's spec for `_initializing` at every import of it, even if it is loaded already."""

        def initializing(_: object) -> bool:
            if not sys._getframe(1).f_code.co_filename.startswith("<ddplaunch"):
                on_import(self)
            return False

        self.spec_class: Any = type(
            "ModuleSpec", (ModuleSpec,), {"_initializing": property(initializing, lambda *_: None)}
        )
        package = self.module.partition(".")[0]
        for name, path in self.files.items():
            spec = vars(sys.modules[name]).get("__spec__") if path and name.partition(".")[0] == package else None
            if type(spec) is ModuleSpec:
                spec.__class__ = self.spec_class


class Preloaded:
    """All imports of the warm process."""

    def __init__(self, withheld: "list[str]") -> None:
        self.withheld = withheld
        self.imports: list[Import] = []
        self.touched: set[Import] = set()
        self.foreseen: set[str] = set()  # The variables that were set as the program is expected to.
        self.on_conflict: Callable[[Import, str], None] | None = None
        self.environment: dict[str, str] = {}
        self.path: list[str] = []

    def add(self, name: str, variables: "dict[str, str]") -> Import:
        before = {each: os.environ.get(each) for each in variables}
        os.environ.update(variables)
        self.touched = set()
        try:
            done = Import(name, self.withheld)
        finally:
            for each, value in before.items():
                if os.environ.get(each) == variables[each]:
                    del os.environ[each]
                    os.environ.update({} if value is None else {each: value})
        if done.files:
            done.needs = self.touched
            done.watch(self.reach)
            self.imports.append(done)
        self.path = list(sys.path)
        return done

    def why_outdated(self, also: "Mapping[str, object]") -> "str | None":
        """`also` has modules that were loaded before the first import."""
        found = {name: module for each in self.imports for name, module in each.found.items()}
        shadowing = shadowing_file({**also, **found}, [folder for folder in sys.path if not is_library(f"{folder}/")])
        return shadowing and f"{shadowing} takes the place of a preloaded module"

    def changed_file(self) -> "str | None":
        deadline = time.monotonic() + TIME_TO_CHECK_FILES
        for each in sorted(self.imports, key=lambda each: len(each.times)):
            for path, then in each.times.items():
                if changed_at(path) != then:
                    return path
                if time.monotonic() > deadline:
                    return None
        return None

    def start_checking(self, on_conflict: "Callable[[Import, str], None]") -> None:
        """In a worker, just before the program runs."""
        self.on_conflict, self.environment = on_conflict, dict(os.environ)

    def reach(self, done: Import) -> None:
        if self.on_conflict is None:
            self.touched.add(done)
        if self.on_conflict is None or done.is_reached:
            return
        done.is_reached = True
        del done.spec_class._initializing
        for needed in done.needs:
            self.reach(needed)
        try:
            conflict = self.conflict(done)
        except Exception:  # The program may have put anything in the path.
            return
        if conflict:
            self.on_conflict(done, conflict)

    def conflict(self, done: Import) -> "str | None":
        now = dict(os.environ)
        changed = {name for name, _ in now.items() ^ self.environment.items()} | self.foreseen
        for name, seen in sorted(done.values_seen(changed).items()):
            if seen != now.get(name):
                return f"sets {name}"
        for name, module in done.found.items():
            if name in sys.modules and module is not sys.modules[name] and file_of(sys.modules[name]) is None:
                return f"replaces the module {name}"
        shadowing = shadowing_file(done.found, [folder for folder in sys.path if folder not in self.path])
        return shadowing and f"puts {shadowing} on sys.path"
