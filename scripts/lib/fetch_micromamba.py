"""Installs conda-forge's micromamba into the folder that is named, for a machine that has pip but no conda client."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def fetch(folder: str) -> None:
    packages = await solve(["conda-forge"], ["micromamba>=2"], virtual_packages=VirtualPackage.detect())
    await install(packages, folder)


if __name__ == "__main__":
    try:
        asyncio.run(fetch(sys.argv[1]))
    except Exception as error:  # Its errors have no common base.
        sys.exit(f"conda-forge did not deliver micromamba: {error}")
