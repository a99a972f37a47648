"""Log folders made by hand, for runs that would take a night or a cluster."""

import json

START = 1_800_000_000  # 2027-01-15 08:00:00 UTC.
LEDGER = {"start_up": 60, "training": 3000, "stalled": 300, "recovery": 240, "waiting": 0, "other": 0}


def finding(rule, cause, evidence="it was seen", remedy="mend it"):
    return {"rule": rule, "cause": cause, "evidence": evidence, "remedy": remedy, "likely": False}


def cause(error, **fields):
    return {"rank": 1, "host": "n1", "error": error, "exit_code": 1, "signal": None, "findings": []} | fields


def metrics_row(at, step, attempt=0, **metrics):
    figures = {name: dict.fromkeys(["max", "mean", "min", "sum"], value) for name, value in metrics.items()}
    row = {"attempt": attempt, "metrics": figures, "ranks": 1, "step": step, "time": START + at, "version": 1}
    return json.dumps(row, separators=",:") + "\n"


def rank_columns(rank, columns=60, step_time=0.5, waiting=0.4, loading=0.05):
    values = {"step_time": step_time, "waiting": waiting, "loading": loading}
    return {"rank": rank, "host": f"n{rank // 8}"} | {name: [value] * columns for name, value in values.items()}


class RunFolder:
    """Times are in seconds from START. Each method returns the folder, so that calls can be chained."""

    def __init__(self, path, job="night", command=("python3", "-u", "train.py"), at=0, **first_attempt):
        self.path = path
        path.mkdir(parents=True)
        self.event(at, "job_started", f"job {job}", job=job, host="n0", pid=0, command=command)
        self.attempt(at, 0, **first_attempt)

    def append(self, file, text):
        with (self.path / file).open("a") as out:
            out.write(text)
        return self

    def event(self, at, event, text, **fields):
        line = json.dumps({"version": 1, "time": START + at, "event": event, "text": text} | fields)
        return self.append("events.jsonl", line + "\n")

    def attempt(self, at, number, **fields):
        usual = {"attempt": number, "restarts": number, "node_rank": 0, "nodes": 1, "world_size": 4, "master_port": 1}
        return self.event(at, "attempt_started", "starting", **usual | fields)

    def restart(self, at, number, failure):
        self.event(at, "restarting", f"rank 1 failed; restart {number}", restarts=number, cause=failure)
        return self.attempt(at + 1, number)

    def end(self, at, result="succeeded", text="the end", **fields):
        return self.event(at, "job_ended", text, **{"result": result, "duration": at} | fields)

    def report(self, at, step, attempt=0, **metrics):
        return self.append("metrics.jsonl", metrics_row(at, step, attempt, **metrics))

    def timeline(self, at, ranks=(), **fields):
        usual = {"version": 1, "time": START + at, "started": START, "period": 60, "step": None, "ranks": list(ranks)}
        (self.path / "timeline.json").write_text(json.dumps(usual | fields))
        return self
