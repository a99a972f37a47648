"""What is compared with what, and to which target."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import measures
import two_nodes
from measures import Figures
from training_measures import ORDINARY, TRAINER, after_an_edit, first_launch, from_a_crash

OURS = "ddplaunch"
IDLE_SECONDS = 10


@dataclass
class Row:
    title: str
    unit: str
    targets: dict[str, float] = field(default_factory=dict)  # How many times better than that peer we should be.
    more_is_better: bool = False
    limit: float | None = None  # A target for our own figure, which must not be higher.


@dataclass
class Contest:
    """Each runner returns one figure for each row."""

    name: str
    rows: list[Row]
    runners: dict[str, Callable[[], Figures]]
    quick_runners: tuple[str, ...] = ()  # Those that take milliseconds, and so run more often.


@dataclass
class Series:
    title: str
    unit: str
    sizes: list[int]
    run: Callable[[int], Figures]


class Field:
    """The programs that take part."""

    def __init__(self, build: Path, python: str, requests: int) -> None:
        self.ours = [str(build / "bin/ddplaunch")]
        self.torchrun = [python, "-m", "torch.distributed.run"]
        self.ft_launcher = [python, "-m", "nvidia_resiliency_ext.fault_tolerance.launcher"]
        self.bench = str(build / "bin/ddp-bench")
        self.build = build
        self.requests = requests

    def program(self, name: str) -> str:
        return str(self.build / "bench-bin" / name)

    def both(self, measure: Callable[..., Figures], *arguments: object) -> dict[str, Callable[[], Figures]]:
        return {OURS: partial(measure, self.ours, *arguments), "torchrun": partial(measure, self.torchrun, *arguments)}

    def launching(self) -> list[Contest]:
        def trivial(launcher: list[str]) -> Figures:
            return measures.milliseconds(measures.workers(launcher, 8, "true"))

        others = {
            "hydra": partial(measures.milliseconds, ["mpiexec.hydra", "-n", "8", "true"]),
            "posix_spawn": partial(measures.milliseconds, [self.program("bare-spawn"), "8", "true"]),
        }
        return [
            Contest(
                "start",
                [Row("8 trivial workers, start to exit", "ms", {"torchrun": 150, "hydra": 1})],
                self.both(trivial) | others,
                (OURS, *others),
            ),
            Contest(
                "restart",
                [Row("A native worker's exit to its restart", "ms", {"torchrun": 8})],
                self.both(measures.native_restart, self.program("crash-once")),
            ),
            Contest(
                "agents",
                [Row("4 agents meet, run and exit", "ms", {"torchrun": 50})],
                self.both(measures.agents, 4),
                (OURS,),
            ),
            Contest(
                "memory",
                [Row("The launcher's resident memory", "MB", {"torchrun": 20})],
                self.both(measures.resident_megabytes),
            ),
            Contest(
                "idle",
                [Row("The idle launcher's CPU", "% of a core")],
                self.both(measures.idle_cpu_percent, IDLE_SECONDS),
            ),
        ]

    def training(self) -> list[Contest]:
        warm = [*self.ours, "--preload=auto"]

        def contest(name: str, title: str, target: float, measure: Callable[..., Figures], *more: object) -> Contest:
            runners = {OURS: partial(measure, warm, *more), "torchrun": partial(measure, self.torchrun, *more)}
            return Contest(name, [Row(title, "ms", {"torchrun": target})], dict(runners))

        crash = contest("crash", "An ordinary script, from a crash", 25, from_a_crash, ORDINARY, "crash")
        crash.rows[0].targets["ft_launcher"] = 25
        crash.runners["ft_launcher"] = partial(from_a_crash, self.ft_launcher, ORDINARY, "crash")
        crash.runners["ddplaunch, cold"] = partial(from_a_crash, self.ours, ORDINARY, "crash")
        edit = contest("edit", "The same, from an edit", 20, after_an_edit)
        edit.runners[OURS] = partial(after_an_edit, warm, [*self.ours, "--restart"])
        return [
            crash,
            edit,
            contest("launch", "The same with 4 workers, at its first launch", 2.5, first_launch),
            contest("nodes", "The same on 2 nodes, from a crash", 15, from_a_crash, ORDINARY, "crash", 2),
            contest("compile", "The same with `torch.compile`, from a crash", 3, from_a_crash, ORDINARY, "compile"),
            contest("trainer", "A `Trainer` job with `datasets`, from a crash", 10, from_a_crash, TRAINER, "crash"),
        ]

    def store(self) -> list[Contest]:
        def servers(measure: Callable[..., Figures], *load: int) -> dict[str, Callable[[], Figures]]:
            return dict(zip((OURS, "libuv store"), self.both(measure, self.program("store-load"), *load).values()))

        return [
            Contest(
                "clients",
                [Row("10,000 store clients connect and meet", "ms", {"libuv store": 1.5})],
                servers(measures.store_meeting, 10_000),
            ),
            Contest(
                "requests",
                [
                    Row("Store requests, 64 clients", "thousand/s", {"libuv store": 1}, more_is_better=True),
                    Row("The server's CPU for each", "us", {"libuv store": 1}),
                ],
                servers(measures.store_requests, 64, self.requests),
            ),
        ]

    def on_one_node(self, call: str, size: int) -> dict[str, Callable[[], Figures]]:
        mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--host", "localhost:2", "-n", "2"]
        ours = measures.workers(self.ours, 2, self.program("ddp-calls"), call, str(size))
        return {
            OURS: partial(measures.first_number, ours),
            "Open MPI": partial(measures.first_number, [*mpirun, self.program("mpi-calls"), call, str(size)]),
        }

    def message(self) -> Contest:
        row = Row("Asynchronous 8 B messages both ways, 2 ranks", "us", {"Open MPI": 0.5})
        return Contest("message", [row], self.on_one_node("message", 8), (OURS, "Open MPI"))

    def across_nodes(self, ranks_each: int, label: str, size: int) -> Contest:
        rows = [
            Row(f"All-reduce on 2 nodes of {ranks_each} ranks, {label}", "us", {"Open MPI": 1}),
            Row("Its bytes on the link, one way", "for each byte", limit=1.1 if size > 4 else None),
        ]
        runners: dict[str, Callable[[], Figures]] = {
            OURS: partial(two_nodes.with_ddplaunch, self.ours, self.program("ddp-calls"), ranks_each, size),
            "Open MPI": partial(two_nodes.with_open_mpi, self.program("mpi-calls"), ranks_each, size),
        }
        return Contest("link", rows, runners)

    def all_reduce(self, label: str, size: int, target: float) -> Contest:
        runners = self.on_one_node("all-reduce", size)
        if size == 4:
            gloo = [*self.ours, "--nproc-per-node=2", str(measures.PROGRAMS / "gloo_all_reduce.py")]
            runners["PyTorch's Gloo"] = partial(measures.printed_number, gloo)
        row = Row(f"Host all-reduce, 2 ranks, {label}", "us", {"Open MPI": target})
        return Contest("all-reduce", [row], runners, (OURS, "Open MPI"))

    def step_clock(self) -> Contest:
        line = [*self.ours, "--nproc-per-node=2", str(measures.PROGRAMS / "step_cost.py")]
        return Contest(
            "steps",
            [Row("10 ms of DDP steps, with the step clock", "us", {"without it": 0.995})],
            {
                OURS: partial(measures.printed_number, [*line, "alternate"]),
                "without it": partial(measures.printed_number, [*line, "never"]),
            },
        )

    def contests(self) -> list[Contest]:
        output = Contest(
            "output",
            [Row("A worker's output, into a pipe", "MB/s", {"cat": 0.5}, more_is_better=True)],
            {OURS: partial(measures.output_rate, self.ours), "cat": partial(measures.output_rate, [])},
        )
        sizes = [("4 B", 4, 1), ("64 KiB", 64 << 10, 2), ("64 MiB", 64 << 20, 2)]
        link_sizes = [("4 B", 4), ("64 KiB", 64 << 10), ("4 MiB", 4 << 20)]
        return [
            *self.training(),
            *self.launching(),
            self.step_clock(),
            *self.store(),
            *(self.all_reduce(*each) for each in sizes),
            self.message(),
            *(self.across_nodes(ranks, *each) for ranks in (2, 8) for each in link_sizes),
            output,
        ]

    def series(self) -> list[Series]:
        def trivial(count: int) -> Figures:
            return measures.milliseconds(measures.workers(self.ours, count, "true"))

        def ranks(count: int) -> Figures:
            return measures.all_reduce(self.ours, self.bench, count, 64 << 10)

        clients = partial(measures.store_meeting, self.ours, self.program("store-load"))
        return [
            Series("Trivial workers", "ms", [8, 32, 128, 512], trivial),
            Series("Agents", "ms", [4, 16, 64, 256], partial(measures.agents, self.ours)),
            Series("Store clients", "ms", [1000, 2000, 5000, 10_000], clients),
            Series("Ranks in a 64 KiB all-reduce", "us", [4, 8, 16, 32], ranks),
        ]
