"""Runs a function once the program has imported a module, without importing it or changing how it is imported."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class ImportWatcher:
    """A finder that finds nothing. Each import lets it see which earlier ones have finished."""

    def __init__(self, actions: "list[tuple[str, Callable[[Any], object]]]") -> None:
        self.actions = actions

    def find_spec(self, *_: object, **__: object) -> None:
        for entry in self.actions:
            module = sys.modules.get(entry[0])
            if module is None or getattr(getattr(module, "__spec__", None), "_initializing", False):
                continue
            self.actions = [other for other in self.actions if other is not entry]
            try:  # noqa: SIM105
                entry[1](module)
            except Exception:  # PyTorch's insides change, which must cost no more than this one feature.
                pass
            return self.find_spec()  # The action may have imported something, and so have run others.
        return None

    def invalidate_caches(self) -> None:
        return


def after_imports(actions: "list[tuple[str, Callable[[Any], object]]]") -> None:
    watcher = ImportWatcher(actions)
    watcher.find_spec()
    sys.meta_path.insert(0, watcher)
