"""Install conda-forge packages into a folder.

Usage: conda_install.py FOLDER SPEC...

CONDA_SUBDIR, such as linux-aarch64, asks for another machine's packages.
"""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

from rattler import VirtualPackage, install, solve


async def main(folder: str, *specs: str) -> None:
    print(f"Installing from conda-forge into {folder}: {' '.join(specs)}", file=sys.stderr)
    platforms: Any = [os.environ["CONDA_SUBDIR"], "noarch"] if "CONDA_SUBDIR" in os.environ else None
    records = await solve(["conda-forge"], specs, platforms=platforms, virtual_packages=VirtualPackage.detect())
    prefix = Path(folder).resolve()
    await install(records, target_prefix=prefix, cache_dir=prefix.parent / "conda", show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
