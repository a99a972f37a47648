"""Collecting garbage takes a third of the time of a short PyTorch worker, and the tests start hundreds."""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
