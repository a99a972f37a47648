"""Forks the warm process's workers, ahead of time where it can. launcher/process/warm_process.cpp orders them.

An order is a worker's descriptors, of which the first is its gate to the keeper.
"""

import _socket
import os
import select
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

DESCRIPTORS_PER_ORDER = 5
INT_SIZE = 4
LONGEST_TEXT = 4096
REFRESH = b"r"
SIGKILL = 9
TIME_FOR_WORKERS_TO_START = 1.0  # Forks would take their CPUs.


def receive(connection: "_socket.socket", size: int) -> "tuple[bytes, list[int]]":
    data, attached, _, _ = connection.recvmsg(size, _socket.CMSG_SPACE(DESCRIPTORS_PER_ORDER * INT_SIZE))
    return data, list(memoryview(attached[0][2]).cast("i")) if attached else []


def receive_batch(control: "_socket.socket") -> "list[list[int]]":
    """Each order comes with one byte, which says whether more follow. There is none if the launcher wants a refresh."""
    orders: list[list[int]] = []
    mark = b"+"
    while mark == b"+":
        mark, order = receive(control, 1)
        if mark == REFRESH:
            break
        if not order:
            raise EOFError("the launcher has gone")
        orders.append(order)
    return orders


def close_all(orders: "list[list[int]]") -> None:
    for order in orders:
        for descriptor in order:
            os.close(descriptor)


def reap(pid: int) -> bool:
    try:
        os.waitpid(pid, 0)
    except ChildProcessError:  # Also if a module has chosen to ignore SIGCHLD.
        return False
    return True


class Ordered(BaseException):
    """Takes a new worker out of the warm process's loop."""

    def __init__(self, order: "list[int]", outdated: str) -> None:
        self.order, self.outdated = order, outdated


class Forks:
    """Processes that wait for their orders, below a go-between whose death makes the keeper adopt them."""

    def __init__(self, count: int, control: "_socket.socket", orders: "list[list[int]]") -> None:
        pairs = [_socket.socketpair() for _ in range(count)]
        for pair in pairs:
            pair[0].setblocking(True)  # A module may have set a default timeout.
            pair[1].setblocking(True)
        self.ours, theirs = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        self.go_between = os.fork()
        if self.go_between == 0:
            close_all(orders)
            for connection in (control, *self.ours):
                connection.close()
            self.fork_each(theirs)
        for connection in theirs:
            connection.close()
        self.pids = [connection.recv(LONGEST_TEXT) for connection in self.ours]

    @staticmethod
    def fork_each(connections: "list[_socket.socket]") -> None:
        for connection in connections:
            pid = os.fork()
            if pid == 0:
                for other in connections:
                    if other is not connection:
                        other.close()
                text, order = receive(connection, LONGEST_TEXT)
                connection.close()
                if not order:
                    os._exit(0)
                raise Ordered(order, text[1:].decode(errors="replace"))
            connection.send(b"%d" % pid)
            connection.close()
        while reap(-1):
            continue
        os._exit(0)

    def can_take(self, count: int) -> bool:
        """Somebody may have killed one."""
        return count == len(self.ours) and not select.select(self.ours, [], [], 0)[0]

    def start(self, orders: "list[list[int]]", why_outdated: "Callable[[], str | None]") -> None:
        os.kill(self.go_between, SIGKILL)
        text = f".{why_outdated() or ''}".encode(errors="replace")[:LONGEST_TEXT]  # While the go-between dies.
        for connection, order in zip(self.ours, orders):
            descriptors = b"".join(each.to_bytes(INT_SIZE, sys.byteorder) for each in order)
            connection.sendmsg([text], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
        self.close()
        for pid, order in zip(self.pids, orders):
            os.write(order[0], pid + b"\n")
        close_all(orders)

    def close(self) -> None:
        for connection in self.ours:
            connection.close()
        reap(self.go_between)


def serve(launcher: int, refresh: "Callable[[], None]", why_outdated: "Callable[[], str | None]") -> None:
    """Raises Ordered in each worker."""
    control = _socket.socket(fileno=launcher)
    control.setblocking(True)
    count = 0
    while True:
        is_idle = count > 0 and not select.select([control], [], [], TIME_FOR_WORKERS_TO_START)[0]
        forks = Forks(count, control, []) if is_idle else None
        orders = receive_batch(control)
        if forks and not forks.can_take(len(orders)):
            forks.close()
            forks = None
        if orders:
            count = len(orders)
            (forks or Forks(count, control, orders)).start(orders, why_outdated)
        else:
            refresh()
