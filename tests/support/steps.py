"""Reading a job's steps from `status`."""

import json

# Ends a worker's script, so that the job can be asked.
HOLD = "\nimport os, time; os.write(1, b'held\\n'); time.sleep(1000)\n"


def steps_of(shell, job, workers):
    job.expect("held$", workers)
    view = json.loads(shell.run("status", "--json", job.pid).out)
    return [rank["step"] for node in view["nodes"] for rank in node["ranks"]]
