"""Reads a program's own files, without running them, for the libraries that --preload auto can import at once."""

import ast
import importlib.util
import os
import re
from importlib.machinery import PathFinder

STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
MOST_FILES = 500

# What can change the outcome of a later import.
SETTING = re.compile(
    r"environ\s*(\[.*\]\s*[+|]?=(?!=)|\|=|\.\s*(setdefault|update|pop|clear))|del\s.*environ|putenv|load_dotenv"
    r"|sys\s*\.\s*(path|modules|meta_path)|addsitedir|seed\w*\s*\("
)
IMPORT = re.compile(r"\bimport[\s_]|__import__")


def is_library(path: "str | None") -> bool:
    """An editable install lies elsewhere, and so counts as the user's own."""
    if not path or not path.startswith("/"):
        return True
    return path.startswith(STANDARD_LIBRARY) or "/site-packages/" in path or "/dist-packages/" in path


def text_of(path: str) -> str:
    """Nothing for a file that cannot be read, whose error the worker will show."""
    try:
        with open(path, "rb") as file:
            return importlib.util.decode_source(file.read())
    except (OSError, SyntaxError, ValueError):
        return ""


def telling_lines(path: str) -> "list[str]":
    """An edit that leaves these as they are leaves the preloaded modules right."""
    return [line for line in text_of(path).splitlines() if SETTING.search(line) or IMPORT.search(line)]


def constant(node: ast.AST) -> "str | None":
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def is_environ(node: ast.AST) -> bool:
    return getattr(node, "attr", getattr(node, "id", "")) == "environ"


def constant_setting(statement: ast.stmt, variables: "dict[str, str]") -> "dict[str, str] | None":
    """For `os.environ["A"] = "b"` and `os.environ.setdefault("A", "b")`."""
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        target = statement.targets[0]
        if isinstance(target, ast.Subscript) and is_environ(target.value):
            name = constant(getattr(target.slice, "value") if type(target.slice).__name__ == "Index" else target.slice)  # noqa: B009
            value = constant(statement.value)
            return {name: value} if name and value is not None else None
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and is_environ(call.func.value):
        texts = [text for text in map(constant, call.args) if text is not None]
        if call.func.attr == "setdefault" and len(texts) == 2:
            return {} if texts[0] in variables or texts[0] in os.environ else {texts[0]: texts[1]}
    return None


def is_main_guard(statement: ast.If) -> bool:
    return [getattr(node, "id", constant(node)) for node in ast.walk(statement.test)][1:4:2] == ["__name__", "__main__"]


def imported_only_under_if(paths: "list[str]") -> "set[str]":
    """Another run may not import these, and merely loading a library can change what others do."""
    modules: dict[bool, set[str]] = {True: set(), False: set()}
    for path in paths:
        try:
            nodes: list[tuple[ast.AST, bool]] = [(ast.parse(text_of(path)), False)]
        except (SyntaxError, ValueError, RecursionError):
            continue
        for node, is_guarded in nodes:
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                names = [".".join(filter(None, [getattr(node, "module", ""), each.name])) for each in node.names]
                modules[is_guarded].update(*map(with_parents, names))
            is_guard = isinstance(node, ast.If) and not is_main_guard(node)
            nodes += [
                (child, is_guarded or is_guard)
                for child in ast.iter_child_nodes(node)
                if not isinstance(child, ast.expr)
            ]
    return modules[True] - modules[False]


def with_parents(name: str) -> "list[str]":
    """Gives a, a.b and a.b:c for a.b:c."""
    return [name[: cut.start()] for cut in re.finditer("[.:]|$", name)]


class Program:
    """Follows the top-level statements of the main file and of the user's modules, in the order that they would run.

    An import is "module" or "module:name". `opening` has those that come before any setting that cannot be foreseen,
    each with the variables that are set by then.
    """

    def __init__(self, main: str, is_module: bool) -> None:
        self.opening: dict[str, dict[str, str]] = {}
        self.variables: dict[str, str] = {}
        self.files: dict[str, str] = {}
        self.setters: set[str] = set()  # The functions and classes that have a setting.
        self.is_open = True
        if not is_module:
            self.read(os.path.join(main, "__main__.py") if os.path.isdir(main) else main, "", True)
            return
        self.follow(main, [], is_main=True)
        self.follow(f"{main}.__main__", [], is_main=True)

    def read(self, path: str, package: str, is_main: bool) -> None:
        if path in self.files or len(self.files) >= MOST_FILES:
            return
        text = self.files[path] = text_of(path)
        try:
            statements = ast.parse(text).body
        except (SyntaxError, ValueError, RecursionError):
            self.is_open = False
            return
        lines = text.split("\n")
        while statements:
            statement, *statements = statements
            if isinstance(statement, ast.Try) or (
                is_main and isinstance(statement, ast.If) and is_main_guard(statement)
            ):
                statements[:0] = statement.body
            else:
                self.take(statement, "\n".join(lines[statement.lineno - 1 : statement.end_lineno]), package)

    def take(self, statement: ast.stmt, text: str, package: str) -> None:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                self.follow(alias.name, [])
        elif isinstance(statement, ast.ImportFrom):
            parents = package.rsplit(".", statement.level - 1)[:1] if statement.level else []
            module = ".".join(filter(None, [*parents, statement.module]))
            self.follow(module, [alias.name for alias in statement.names if alias.name != "*"])
        elif (variables := constant_setting(statement, self.variables)) is not None:
            self.variables.update(variables)
        elif SETTING.search(text) or self.setters.intersection(re.findall(r"\w+", text) if self.setters else ()):
            if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
                self.setters.add(statement.name)
            else:
                self.is_open = False

    def follow(self, module: str, names: "list[str]", is_main: bool = False) -> None:
        top, *rest = module.split(".")
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            return
        if spec is None:
            return
        if not is_main and is_library(spec.origin or next(iter(spec.submodule_search_locations or ()), None)):
            for each in [module, *(f"{module}:{name}" for name in names)] if self.is_open else ():
                self.opening.setdefault(each, dict(self.variables))
            return
        name, folders = top, list(spec.submodule_search_locations or ())
        self.read(spec.origin or "", name if folders else "", is_main and not rest and not folders)
        for part in rest:
            name, folders = f"{name}.{part}", self.read_submodule(name, part, folders, is_main)
        for part in names:
            self.read_submodule(name, part, folders, False)

    def read_submodule(self, package: str, name: str, folders: "list[str]", is_main: bool) -> "list[str]":
        """Gives its own folders, if it is a package."""
        spec = PathFinder.find_spec(name, folders) if folders else None
        if spec is None or spec.origin is None:
            return [f"{folder}/{name}" for folder in folders if spec]
        inner = list(spec.submodule_search_locations or ())
        self.read(spec.origin, f"{package}.{name}" if inner else package, is_main and not inner)
        return inner
