import sys
import types

from support.worker_python import load

imports = load("imports")


def test_an_action_runs_once_after_its_import_has_finished_and_may_fail(monkeypatch):
    ran = []
    watcher = imports.ImportWatcher([("late", lambda _: 1 / 0), ("late", ran.append)])
    watcher.find_spec("other", path=None)
    module = types.SimpleNamespace(__spec__=types.SimpleNamespace(_initializing=True))
    monkeypatch.setitem(sys.modules, "late", module)
    watcher.find_spec("other")
    assert ran == []
    module.__spec__._initializing = False
    assert [watcher.find_spec("other") for _ in range(2)] == [None, None]
    assert ran == [module]
