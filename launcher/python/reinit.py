"""Lets a program destroy its process group and make a new one.

PyTorch gives the new group the old one's keys in the store, so a rank that is early reads its peers' old addresses and
fails. Here each rank counts in the store how often it has joined, and every later group gets a prefix of its own.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def install(c10d: "Any") -> None:
    real_rendezvous, real_update = c10d.rendezvous, c10d._update_default_pg
    joining = []  # type: list[tuple[Any, str]]

    def with_prefix(url: str, store: "Any", rank: int, world_size: int) -> "Any":
        # Any other store is new for each group, or is the program's own business.
        is_launchers = url.startswith(("env:", "tcp:")) and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        if not is_launchers or world_size == 1:
            return store
        counter = f"ddplaunch/joined/{world_size}/{rank}"
        joining[:] = [(store, counter)]
        earlier = store.add(counter, 0)
        return c10d.PrefixStore(f"group_{earlier}", store) if earlier else store

    def rendezvous(url: str, *arguments: object, **options: object) -> "Iterator[Any]":
        del joining[:]
        return ((with_prefix(url, *found), *found[1:]) for found in real_rendezvous(url, *arguments, **options))

    def update_default_pg(group: object) -> None:
        """Only a join that has succeeded counts, since the other ranks may not try again as often."""
        real_update(group)
        while joining and group is not None:
            store, counter = joining.pop()
            store.add(counter, 1)

    c10d.rendezvous, c10d._update_default_pg = rendezvous, update_default_pg
