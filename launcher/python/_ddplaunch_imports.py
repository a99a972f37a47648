"""Notes what each preloaded import has depended on, and checks that in a worker when the program comes to it."""

import importlib
import os
import re
import sys
import time
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder

import _ddplaunch_hazards as hazards
from _ddplaunch_source import STANDARD_LIBRARY, is_library, with_parents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

# Native code reads variables unseen, and those with such names as it is loaded.
NATIVE_SETTING = re.compile(
    "(G?OMP|KMP|MKL|OPENBLAS|GOTO|BLIS|NUMEXPR|NPY|(PY)?TORCH(?!_NCCL)|ATEN|(ONE)?DNNL?|GLOG|TF|XLA|ARROW|OPENCV)_"
)
FILE_TIME_ERROR = 10_000_000  # In nanoseconds.
TIME_TO_CHECK_FILES = 0.1  # A shared file system may need far longer for all of them.


def own_attribute(module: object, name: str) -> object:
    """Without waking a lazy module."""
    try:
        return object.__getattribute__(module, "__dict__").get(name)
    except AttributeError:
        return None


def file_of(module: object) -> "str | None":
    path = own_attribute(module, "__file__")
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


def origin_of(name: str) -> "str | None":
    """The file that an import of that top-level name finds on sys.path."""
    return getattr(PathFinder.find_spec(name), "origin", None)


def shadowing_file(origins: "Mapping[str, str | None]", folders: "Iterable[str]") -> "str | None":
    """A file in those folders that an import would now find, in place of what it found before."""
    for name in names_in(folders).intersection(origins).difference(sys.builtin_module_names):
        PathFinder.invalidate_caches()
        origin = origin_of(name)
        is_frozen = getattr(own_attribute(sys.modules.get(name), "__spec__"), "origin", None) == "frozen"
        if origin and not is_frozen and os.path.realpath(origin) != os.path.realpath(origins[name] or "/"):
            return origin
    return None


def check_specs_in_import_module() -> None:
    """From Python 3.11 on, importlib.import_module asks for `_initializing` as an import statement does."""
    machinery: Any = sys.modules[importlib.__name__ + "._bootstrap"]
    wait_for = machinery._lock_unlock_module

    def ask_then_wait_for(name: str) -> None:
        getattr(own_attribute(sys.modules.get(name), "__spec__"), "_initializing", None)
        wait_for(name)

    if sys.version_info < (3, 11):
        machinery._lock_unlock_module = ask_then_wait_for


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
        self.specs: list[Any] = []
        began, before, asked = time.time_ns() - FILE_TIME_ERROR, set(sys.modules), Asked()
        sys.meta_path.insert(0, asked)
        try:
            self.reads = hazards.import_safely(name, withheld)
        finally:
            sys.meta_path.remove(asked)
        self.files = {each: file_of(sys.modules[each]) for each in sys.modules.keys() - before}
        # Some versions of PyTorch write a module into a temporary folder, and import that.
        self.files = {
            each: path for each, path in self.files.items() if not path or is_library(path) or changed_at(path) < began
        }
        self.found = {each: file_of(sys.modules.get(each)) or origin_of(each) for each in asked.names}
        self.wrote = dict(os.environ.items() - self.environment.items())
        libraries = [path for path in self.files.values() if path and not is_standard(path)]
        self.is_native = any(path.endswith(tuple(EXTENSION_SUFFIXES)) for path in libraries)
        self.times = {path: changed_at(path) for path in libraries}

    def own_file(self) -> "str | None":
        return next((path for path in self.files.values() if not is_library(path)), None)

    def values_seen(self, variables: "Iterable[str]") -> "dict[str, str | None]":
        """Of those among them that it has read, or may have."""
        seen = {name: self.reads[name] for name in variables if name in self.reads}
        for name in variables if self.is_native else ():
            if NATIVE_SETTING.match(name):
                seen.setdefault(name, self.environment.get(name))
        return seen

    def watch(self, on_import: "Callable[[Import], None]") -> None:
        """Python asks a module's spec for `_initializing` at every import of it, even if it is loaded already."""

        def initializing(_: object) -> bool:
            if not sys._getframe(1).f_code.co_filename.startswith("<ddplaunch"):
                on_import(self)
            return False

        watched = type("ModuleSpec", (ModuleSpec,), {"_initializing": property(initializing, lambda *_: None)})
        package = self.module.partition(".")[0]
        for name, path in self.files.items():
            spec: Any = own_attribute(sys.modules[name], "__spec__")
            if path and name.partition(".")[0] == package and type(spec) is ModuleSpec:
                spec.__class__ = watched
                self.specs.append(spec)

    def stop_watching(self) -> None:
        self.is_reached = True
        for spec in self.specs:
            spec.__class__ = ModuleSpec


class Preloaded:
    """All imports of the warm process."""

    def __init__(self, withheld: "list[str]") -> None:
        self.withheld = withheld
        self.imports: list[Import] = []
        self.touched: set[Import] = set()
        self.foreseen: set[str] = set()  # The variables that were set as the program is expected to.
        self.on_conflict: Callable[[Import, str], None] | None = None
        self.environment: dict[str, str] = {}
        self.modules: dict[str, object] = {}
        self.path: list[str] = []
        check_specs_in_import_module()

    def add(self, name: str, variables: "dict[str, str]") -> Import:
        before = {each: os.environ.get(each) for each in variables}
        os.environ.update(variables)
        self.touched = set()
        try:
            done = Import(name, self.withheld)
        finally:
            for each, value in before.items():
                os.environ.pop(each, None)
                os.environ.update({} if value is None else {each: value})
        if done.files:
            done.needs = self.touched | {each for each in self.imports if each.name in with_parents(name)}
            # Once a lazy module has such a name, importing it shows only as an import of the module.
            for earlier in self.imports:
                if earlier.name == done.module:
                    earlier.needs.add(done)
            done.watch(self.reach)
            self.imports.append(done)
        self.path = list(sys.path)
        return done

    def why_outdated(self, also: "Mapping[str, str | None]") -> "str | None":
        """`also` has the files of modules that were loaded before the first import."""
        found = {name: origin for each in self.imports for name, origin in each.found.items()}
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
        self.modules = {name: sys.modules.get(name) for each in self.imports for name in each.found}

    def reach(self, done: Import) -> None:
        if self.on_conflict is None:
            self.touched.add(done)
        if self.on_conflict is None or done.is_reached:
            return
        done.stop_watching()
        for needed in done.needs:
            self.reach(needed)
        try:
            changed = {name for name, _ in os.environ.items() ^ self.environment.items()} | self.foreseen
            if conflict := self.conflict(done, changed):
                return self.on_conflict(done, conflict)
            # As it would have done now, on top of the script's own value.
            os.environ.update({name: value for name, value in done.wrote.items() if name in changed})
        except Exception:  # No check may fail the program's import.
            return

    def conflict(self, done: Import, changed: "set[str]") -> "str | None":
        for name, seen in sorted(done.values_seen(changed).items()):
            if seen != os.environ.get(name):
                return f"sets {name}"
        for name in done.found:
            module, before = sys.modules.get(name), self.modules[name]
            is_plain_import = before is None and file_of(module) and own_attribute(module, "__name__") == name
            if module is not before and not is_plain_import:
                return f"replaces the module {name}"
        shadowing = shadowing_file(done.found, [folder for folder in sys.path if folder not in self.path])
        return shadowing and f"puts {shadowing} on sys.path"
