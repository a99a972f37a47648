"""Runs each job under ddplaunch and its peers in turn. scripts/bench installs the peers and calls this."""

import argparse
import json
import os
import platform
import re
import resource
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import report
from contests import Contest, Field, Series
from measures import output_of
from report import Json

QUICK_REPEATS = 5


def hold(contest: Contest, rounds: int) -> list[Json]:
    """Taking turns spreads the machine's moods over all. The first round only warms the caches."""
    figures = defaultdict(list)
    for round_number in range(rounds + 1):
        for name in [*contest.runners, *contest.quick_runners * (QUICK_REPEATS - 1)]:
            result = contest.runners[name]()
            if round_number > 0:
                figures[name].append(result)
    return [
        report.compare(row, {name: [each[index] for each in results] for name, results in figures.items()})
        for index, row in enumerate(contest.rows)
    ]


def scale(series: Series, rounds: int) -> Json:
    table = [[series.run(size)[0] for size in series.sizes] for _ in range(rounds + 1)][1:]
    return report.growth(series, {size: list(column) for size, column in zip(series.sizes, zip(*table))})


def describe_machine(field: Field) -> Json:
    def version(*command: str) -> str:
        return str(re.findall(r"\d+\.\d+\.\d+", output_of(command))[0])

    processors = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "processor": processors[0] if processors else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "ddplaunch": version(*field.ours, "--version"),
        "PyTorch": version(field.torchrun[0], "-c", "import importlib.metadata as m; print(m.version('torch'))"),
        "hydra": version("mpiexec.hydra", "--version"),
        "Open MPI": version("mpirun.openmpi", "--version"),
    }


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description="Measures ddplaunch beside its peers.")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--python", required=True, help=argparse.SUPPRESS)
    parser.add_argument("names", nargs="*", metavar="NAME", help="run only these; a wrong one lists them")
    parser.add_argument("--rounds", type=int, default=7, help="after one to warm up (default: 7)")
    parser.add_argument("--requests", type=int, default=2000, help="from each of the store's clients (default: 2000)")
    parser.add_argument("--out", type=Path, help="for results.json and scaling.svg (default: build/bench)")
    flags = parser.parse_args()
    field = Field(flags.build.resolve(), flags.python, flags.requests)
    known = list(dict.fromkeys([*(contest.name for contest in field.contests()), "scaling"]))
    names = flags.names or known
    if not set(names) <= set(known):
        parser.error(f"the names are {', '.join(known)}")
    if flags.rounds < 1:
        parser.error("--rounds must be 1 or more")
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if descriptors < 16384 and {"clients", "scaling"} & set(names):
        parser.error(f"10,000 clients need `ulimit -Hn` at 16384, and it is {descriptors}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    out = flags.out or flags.build / "bench"
    out.mkdir(parents=True, exist_ok=True)

    results: Json = {"version": 1, "machine": describe_machine(field), "rounds": flags.rounds, "comparisons": []}
    with tempfile.TemporaryDirectory() as folder:  # torchrun never removes its log folders.
        os.environ.update(TMPDIR=folder, XDG_CACHE_HOME=folder, PYTHON_EXEC=flags.python)
        for contest in field.contests():
            if contest.name in names:
                print(f"bench: {contest.rows[0].title}", file=sys.stderr)
                results["comparisons"] += hold(contest, flags.rounds)
        results["scaling"] = [scale(series, flags.rounds) for series in field.series() if "scaling" in names]

    (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    print(", ".join(f"{name} {value}" for name, value in results["machine"].items()), end="\n\n")
    if results["comparisons"]:
        print(report.comparison_table(results["comparisons"]))
    if results["scaling"]:
        print(report.growth_table(results["scaling"]))
        report.draw_growth(results["scaling"], out / "scaling.svg")
    print(f"bench: the results are in {out}", file=sys.stderr)


if __name__ == "__main__":
    main()
