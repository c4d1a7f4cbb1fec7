"""Install conda-forge packages into a folder.

Usage: conda_install.py FOLDER SPEC...
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def main(folder: str, *specs: str) -> None:
    print(f"Installing from conda-forge into {folder}: {' '.join(specs)}", file=sys.stderr)
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    prefix = Path(folder).resolve()
    await install(records, target_prefix=prefix, cache_dir=prefix.parent / "conda", show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # rattler's threads cannot be stopped, and now and then they crash an interpreter that is shutting down.
    os._exit(0)
