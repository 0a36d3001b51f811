"""Install conda-forge packages into a directory: conda_install.py PREFIX SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def create_environment(prefix: Path, specs: list[str]) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, cache_dir=prefix.parent / ".packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(create_environment(Path(sys.argv[1]), sys.argv[2:]))
    os._exit(0)  # rattler's worker threads can abort the interpreter while it shuts down
