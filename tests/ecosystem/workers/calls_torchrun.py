"""A tool that calls torchrun in its own process, as `accelerate launch` does, once for each line of JSON on stdin.

Importing torch is slow, so one such process serves many tests. A line has attributes to set on torchrun's parsed
arguments, and variables to set.
"""

import json
import os
import signal
import sys
from unittest import mock

from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError, record


def call(attributes):
    args = torchrun.get_args_parser().parse_args(["worker.py"])
    vars(args).update(attributes)
    try:
        record(torchrun.run)(args)
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        return f"rank {rank} failed with {failure.exitcode} as pid {failure.pid}: {failure.message['message']}"
    except SignalException as error:
        return f"stopped by {error.sigval.name}"
    except RuntimeError as error:
        return f"refused: {error}"
    return "returned"


print("tool", os.getpid(), flush=True)
for line in sys.stdin:
    attributes, variables = json.loads(line)
    with mock.patch.dict(os.environ, variables):
        outcome = call(attributes)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    print("outcome:", outcome, flush=True)
