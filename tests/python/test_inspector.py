"""What the hook tells the launcher about a thread, with stand-ins for PyTorch's modules."""

import gc
import json
import sys
import threading
import types

import pytest

from support.worker_python import load

inspector = load("inspector")


@pytest.fixture
def parked():
    """Runs a function on a thread until the test ends, and returns the thread's id once it has called `park`."""
    there, end = threading.Event(), threading.Lock()
    threads = []

    def park():
        there.set()
        with end:
            pass

    def start(function):
        threads.append(threading.Thread(target=function, args=[park]))
        threads[-1].start()
        there.wait()
        return threads[-1].ident

    with end:
        yield start
    for thread in threads:
        thread.join()


def answer(thread, deep=False):
    pieces = []
    inspector.answer(thread, deep, pieces.append)
    return "".join(pieces).splitlines()


def pretend_recorder(monkeypatch, dump, backend="nccl"):
    group = types.SimpleNamespace(_get_sequence_number_for_group=lambda: 7, name=lambda: backend)
    monkeypatch.setitem(sys.modules, "torch.distributed.distributed_c10d", types.SimpleNamespace(_pg_map=[group]))
    c10d = types.SimpleNamespace(_dump_nccl_trace_json=dump)
    monkeypatch.setitem(sys.modules, "torch._C", types.SimpleNamespace(_distributed_c10d=c10d))


def entry(number, name, finished, group=("0", "default_pg")):
    return {
        "process_group": group,
        "collective_seq_id": number,
        "is_p2p": False,
        "profiling_name": f"gloo:{name}",
        "input_sizes": [[3]],
        "retired": finished,
        "state": "scheduled",
    }


def test_a_value_cannot_break_the_lines_of_an_answer():
    assert inspector.line("key", "a\tb\nc", "x" * 1000) == f"key\ta b c\t{'x' * 300}\n"


def test_a_waiting_thread_is_shown_innermost_first_and_does_not_move(parked):
    def train(park):
        park()

    lines = answer(parked(train))
    functions = [line.rpartition(" in ")[2] for line in lines if line.startswith("  File")]
    assert functions.index("park") + 1 == functions.index("train")
    assert lines[-4:] == ["moving\t0", "raised\t0", "stack_done", "done"]


@pytest.mark.parametrize("collecting", [True, False])
def test_a_look_leaves_the_garbage_collector_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        inspector.stack_of(threading.get_ident())
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


def test_only_pytorchs_own_join_tells_its_arguments(parked):
    source = "def init_process_group(park, world_size=4, rank=1): park()"
    namespace = {}
    exec(compile(source, "/site/torch/distributed/distributed_c10d.py", "exec"), namespace)

    def init_process_group(park, world_size=9, rank=8):
        namespace["init_process_group"](park)

    told = [line for line in answer(parked(init_process_group)) if line.startswith("joining")]
    assert told == ["joining\tworld_size\t4", "joining\trank\t1"]


def test_each_group_shows_its_oldest_unfinished_call_or_else_its_last(parked, monkeypatch):
    other = ("1", "undefined")
    entries = [entry(1, "broadcast", True), entry(2, "all_reduce", False), entry(3, "barrier", False)]
    entries += [entry(1, "reduce", True, other), entry(2, "gather", True, other)]
    pretend_recorder(monkeypatch, lambda with_entries: json.dumps({"entries": entries}))
    assert answer(parked(lambda park: park()), deep=True)[-6:] == [
        "recorder\tgroup 1\tafter #2 gather [3]",
        "position\tgroup 1\t4",
        "recorder\tdefault_pg\tin #2 all_reduce [3]",
        "position\tdefault_pg\t3",
        "unfinished\tall_reduce #2",
        "done",
    ]


def test_the_parts_of_a_batch_that_has_finished_are_no_wait(parked, monkeypatch):
    entries = [entry(1, "send 0->1", False), entry(1, "recv 0<-1", False), entry(1, "coalesced", True)]
    pretend_recorder(monkeypatch, lambda with_entries: json.dumps({"entries": entries}))
    lines = answer(parked(lambda park: park()), deep=True)
    assert "recorder\tdefault_pg\tafter #1 coalesced [3]" in lines and "unfinished" not in "".join(lines)


def test_a_shallow_look_reads_only_the_totals_and_only_of_a_rank_that_stands_still(parked, monkeypatch):
    calls = []

    def dump(with_entries):
        calls.append(with_entries)
        return json.dumps({"pg_status": {"0": {"last_enqueued_collective": "7", "last_completed_collective": "6"}}})

    pretend_recorder(monkeypatch, dump)
    monkeypatch.setattr(inspector, "started_at_last_look", "")
    thread = parked(lambda park: park())
    assert answer(thread)[-5:] == ["in_group", "collectives\t7", "position\tdefault_pg\t14", "stack_done", "done"]
    assert "unfinished\ta collective" in answer(thread)
    assert calls == [False]


def test_a_recorder_of_another_shape_costs_only_its_own_lines(parked, monkeypatch):
    pretend_recorder(monkeypatch, lambda with_entries: '{"entries": [{}]}')
    assert answer(parked(lambda park: park()), deep=True)[-3:] == ["position\tdefault_pg\t14", "stack_done", "done"]


def test_gloos_count_of_calls_is_no_position_since_it_includes_sends(parked, monkeypatch):
    pretend_recorder(monkeypatch, lambda with_entries: '{"pg_status": {}}', backend="gloo")
    assert answer(parked(lambda park: park()))[-3:] == ["collectives\t7", "stack_done", "done"]
