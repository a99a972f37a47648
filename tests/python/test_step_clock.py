"""The step clock and its timers, without PyTorch."""

import dataclasses
import types
import weakref

import pytest

from support.worker_python import load

timers = load("timers")


@pytest.fixture
def part():
    notes = []
    others = {"timers": timers, "notes": types.SimpleNamespace(tell=notes.append)}
    module = load("step_clock", load=others.get, loaded=others)
    module.notes = notes
    return module


def optimizer_of(*parameters):
    return types.SimpleNamespace(param_groups=[{"params": list(parameters)}])


class Cuda:
    """Its events are passed when the test says so, a millisecond apart."""

    def __init__(self):
        self.events, self.passed, self.capturing = [], 0, False

    def is_current_stream_capturing(self):
        return self.capturing

    def Event(self, enable_timing):
        number = len(self.events)
        self.events.append(
            types.SimpleNamespace(
                number=number,
                record=lambda: None,
                query=lambda: number < self.passed,
                elapsed_time=lambda later: later.number - number,
            )
        )
        return self.events[-1]


def test_a_step_ends_when_the_same_parameters_are_updated_again(part):
    first, second = optimizer_of(object()), optimizer_of(object())
    for optimizer in (first, second, first, second, first, first, None):
        part.clock.count(optimizer)
    assert part.clock.page[part.STEPS] == 4
    assert part.notes == [("stepped",)]


def test_the_history_goes_round_within_its_page(part):
    for _ in range(2 * part.HISTORY_STEPS + 1):
        part.clock.count(None)
    assert part.clock.page[part.HISTORY] == part.clock.page[part.LAST_STEP_AT]


@pytest.mark.parametrize(("seconds", "share"), [(0.01, 1 / 8), (0.03, 1)])
def test_short_steps_are_timed_only_in_some_blocks_once_the_job_is_under_way(part, seconds, share):
    timed = []
    for step in range(8 * part.CYCLE_STEPS):
        part.now = lambda step=step: 100 + step * seconds
        part.clock.count(None)
        timed.append(part.clock.page[part.HISTORY + step % part.HISTORY_STEPS * part.PER_STEP + 1] != timers.UNKNOWN)
    assert all(timed[: part.FIRST_STEPS])
    assert sum(timed[-part.CYCLE_STEPS :]) == share * part.CYCLE_STEPS


def test_a_timed_call_shows_as_a_wait_and_keeps_its_error(part):
    def wait():
        assert part.clock.page[part.WAITING_SINCE] > 0
        raise TimeoutError

    with pytest.raises(TimeoutError) as raised:
        part.clock.timed(part.clock.timed(wait))()
    assert [entry.name for entry in raised.traceback][1:] == ["wait"]
    assert part.clock.page[part.WAITING_SINCE] == 0 and part.clock.waits_for is None


def test_an_error_that_cannot_be_changed_passes_through(part):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        pass

    def fetch():
        raise Frozen

    with pytest.raises(Frozen):
        part.clock.timed(fetch, part.LOADER)()


def test_a_forked_child_never_frees_its_parents_events(part):
    part.clock.timer = timers.DeviceTimer(Cuda())
    parents = weakref.ref(part.clock.timer)
    part.clock.forget_the_parent()
    assert parents() not in (None, part.clock.timer)


def test_a_step_that_a_cuda_graph_captures_hides_all_later_ones(part):
    part.clock.timer = timers.DeviceTimer(Cuda())
    part.clock.timer.cuda.capturing = True
    part.clock.count(None)
    assert part.notes == [("hidden",)] and part.clock.page is None


def test_a_loader_claims_no_page(part):
    assert part.clock.timed(lambda: 7, part.LOADER)() == 7
    assert part.clock.page is None and part.clock.timer.sums[part.LOADER] > 0


def test_a_gpus_step_is_written_only_once_its_events_have_passed():
    cuda, page = Cuda(), [0.0] * 4
    timer = timers.DeviceTimer(cuda)
    timer.add(0, timer.mark(False))
    timer.end_step(page, 0, True)
    assert page[0] == timers.UNKNOWN
    cuda.passed = 2
    timer.end_step(page, 2, True)
    assert page == [0.001, 0, 0, 0]


def test_events_are_few_and_never_part_of_a_graph():
    cuda = Cuda()
    timer = timers.DeviceTimer(cuda)
    for _ in range(1000):
        timer.add(0, timer.mark(True))
    assert len(cuda.events) == 2 * timers.MOST_COLLECTIVES
    cuda.capturing = True
    timer.add(0, timer.mark(False))
    assert len(cuda.events) == 2 * timers.MOST_COLLECTIVES


def test_micro_batches_leave_room_for_collectives_until_a_step_cannot_be_measured():
    cuda, page = Cuda(), [0.0] * 4
    cuda.passed = 10_000
    timer = timers.DeviceTimer(cuda)
    for slot, batches in ((0, 20), (2, timers.MOST_SPANS)):
        for _ in range(batches):
            timer.add(1, timer.mark(False))
        timer.add(0, timer.mark(True))
        timer.end_step(page, slot, True)
    assert page == pytest.approx([0.001, 0.02, timers.UNKNOWN, timers.UNKNOWN])


def test_no_event_is_made_for_parameters_on_another_gpu():
    cuda = types.SimpleNamespace(is_initialized=lambda: True, current_device=lambda: 0)
    elsewhere = types.SimpleNamespace(is_cuda=True, get_device=lambda: 1)
    assert timers.device_timer(cuda, elsewhere).cuda is None
