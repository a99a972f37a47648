"""A folder that stalls as NFS does when its server is gone: a FUSE mount whose daemon is stopped."""

import os
import signal
from pathlib import Path

from support.jobs import process_status, until


class FrozenFolder:
    """`path` is the folder for programs on `host`, whose mount namespace alone has it. They must name it in full,
    since their working folder is the test's. `backing` shows the test the same files, and never stalls."""

    def __init__(self, host, name):
        self.path = host.folder / name
        self.backing = host.folder / f"{name}.backing"
        self.path.mkdir(exist_ok=True)
        self.backing.mkdir(exist_ok=True)
        # At a program's exit, LeakSanitizer would wait for the threads that are stuck here.
        host.environment["ASAN_OPTIONS"] = "detect_leaks=0"
        options = "attr_timeout=0,entry_timeout=0,hard_remove"
        self._daemon = host.spawn("bindfs", "-f", "-o", options, self.backing, self.path)
        self._proc = Path(f"/proc/{self._daemon.pid}")
        until(lambda: f" {self.path} " in (self._proc / "mounts").read_text(), f"the mount of {self.path}")

    def freeze(self):
        """From its return on, every call on the folder blocks."""
        until(self._stop_between_requests, "bindfs to be idle")

    def thaw(self):
        self._daemon.signal(signal.SIGCONT)

    def close(self):
        self._daemon.process.kill()
        self._daemon.process.wait()

    def _stop_between_requests(self):
        """Whoever waits for a request that the daemon has taken cannot even be killed, which is not how NFS is."""
        before = self._bytes_moved()
        if process_status(self._daemon.pid, "State") != "S":
            return False
        os.kill(self._daemon.pid, signal.SIGSTOP)
        until(lambda: process_status(self._daemon.pid, "State") == "T", "bindfs to stop")
        if self._bytes_moved() == before:
            return True
        self.thaw()
        return False

    def _bytes_moved(self):
        return (self._proc / "io").read_text().splitlines()[:2]
