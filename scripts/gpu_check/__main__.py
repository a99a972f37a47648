"""Checks ddplaunch and its C++ library on this machine's GPUs. Run it with a Python that has PyTorch for CUDA."""

import argparse
import os
import resource
import signal
import sys
import tarfile
import tempfile
import time
import traceback
from pathlib import Path

import launcher_checks
import library_checks
from machine import Check, Failed, Machine, Skipped

# In order of worth, since the time may run out.
CHECKS = launcher_checks.CHECKS | library_checks.CHECKS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__, epilog=f"Checks: {', '.join(CHECKS)}.")
    parser.add_argument("--only", metavar="NAMES", help="checks to run, or the starts of their names, with commas")
    parser.add_argument("--out", type=Path, default="gpu-check-results", help="folder for the summary and the logs")
    parser.add_argument("--quick", action="store_true", help="fewer rounds and smaller buffers")
    each = os.environ.get("GPU_CHECK_SECONDS", "100")
    parser.add_argument("--check-seconds", type=float, default=each, help="limit for each check (%(default)s)")
    parser.add_argument("--total-seconds", type=float, default=510, help="limit for all checks (%(default)s)")
    options = parser.parse_args()
    starts = tuple((options.only or "").split(","))
    for start in starts:
        if not any(name.startswith(start) for name in CHECKS):
            parser.error(f"no check is called '{start}'; choose from {', '.join(CHECKS)}")
    options.names = [name for name in CHECKS if name.startswith(starts)]
    return options


class Runner:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.machine = Machine(scratch, options.quick)
        self.deadline = time.monotonic() + options.total_seconds
        self.summary = options.out / "summary.txt"
        self.summary.write_text("")

    def say(self, text: str) -> None:
        print(text, flush=True)
        with self.summary.open("a") as summary:
            print(text, file=summary)

    def run(self, name: str, check: Check) -> str:
        """Returns ok, skipped or FAILED."""
        start = time.monotonic()
        try:
            if start >= self.deadline:
                raise Failed("not run, since the time was up")
            with self.machine.checking(name, min(self.options.check_seconds, self.deadline - start)):
                result, detail = "ok", check(self.machine)
        except Skipped as reason:
            result, detail = "skipped", str(reason)
        except Failed as reason:
            result, detail = "FAILED", str(reason)
        except Exception:  # A fault in one check must not cost the others.
            result, detail = "FAILED", traceback.format_exc()
        text = f"{result:8}{name:18}{time.monotonic() - start:4.0f} s  {detail}"
        self.say(text.rstrip().replace("\n", "\n" + " " * 10))
        return result

    def run_all(self) -> bool:
        if self.run("machine", Machine.survey) != "ok":
            self.say("No GPU can be used, so nothing was checked.")
            return False
        results = [self.run(name, CHECKS[name]) for name in self.options.names]
        self.say(f"{results.count('ok')} passed, {results.count('FAILED')} failed, {results.count('skipped')} skipped.")
        return "FAILED" not in results


def main() -> int:
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Several checks make a worker abort.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        runner = Runner(options, Path(scratch))
        try:
            return 0 if runner.run_all() else 1
        finally:
            with tarfile.open(options.out / "logs.tar.gz", "w:gz") as archive:
                archive.add(runner.machine.logs, "logs", filter=lambda each: None if each.issym() else each)
            print(f"The summary and the logs are in {options.out}.")


if __name__ == "__main__":
    sys.exit(main())
