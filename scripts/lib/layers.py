"""Checks that every include goes down the layers that docs/architecture.md describes, and never up.

Usage: layers.py FILE...   with paths from the source root
"""

import re
import sys
from pathlib import Path

# Each layer may include itself, the layers before it in its own row, and what the row names after them.
LAUNCHER = """spec python process scheduler plan output scratch metrics diagnosis pace events checkpoints
    context.hpp monitor preload status history page agent doctor ssh"""
ROWS = [
    (["base"], []),
    (["gpu/discovery"], ["base"]),
    (["gpu/runtime"], ["base"]),
    (["rendezvous/include", "rendezvous/store", "rendezvous/protocol", "rendezvous/transport"], ["base"]),
    (
        [
            f"collectives/{name}"
            for name in [
                "include",
                "core",
                "bootstrap",
                "shm",
                "tcp",
                "multi_node",
                "nccl",
                "group",
                "data_parallel",
                "c",
            ]
        ],
        ["base", "gpu/runtime", "rendezvous/include", "rendezvous/store"],
    ),
    ([f"launcher/{name}" for name in LAUNCHER.split()], ["base", "gpu/discovery", "rendezvous"]),
    (["apps"], ["base", "collectives", "gpu", "launcher", "rendezvous"]),
]
ALLOWED = {layer: row[: index + 1] + below for row, below in ROWS for index, layer in enumerate(row)}


def layer_of(path: Path) -> str | None:
    return next((layer for layer in ALLOWED if path.is_relative_to(layer)), None)


def locate(name: str, includer: Path) -> Path | None:
    """None for a header that is not ours."""
    folders = (includer.parent, Path(), Path("rendezvous/include"), Path("collectives/include"))
    found = next((folder / name for folder in folders if (folder / name).is_file()), None)
    return found.resolve().relative_to(Path.cwd()) if found else None


def violations(path: Path) -> list[str]:
    layer = layer_of(path)
    if layer is None:
        return [f"{path}: its folder has no layer; add one to {Path(__file__).name}"]
    names = re.findall(r'^#\s*include [<"](.+?)[>"]', path.read_text(), re.MULTILINE)
    headers = [header for name in names if (header := locate(name, path))]
    return [
        f"{path}: {layer} may not include {header}; move what both need into a lower layer"
        for header in headers
        if not any(header.is_relative_to(allowed) for allowed in ALLOWED[layer])
    ]


def main() -> int:
    found = [line for name in sys.argv[1:] for line in violations(Path(name))]
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
