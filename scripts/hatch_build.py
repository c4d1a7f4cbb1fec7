"""Puts the built files into the wheel, building them first unless DMABUF_SHIM_PREBUILT names them."""

import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PRIVATE_FILES = ["libdmabuf_shim.so", "libdmabuf_shim_dlsym.so", "dmabuf-shim-loopback"]


class NativeFiles(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        built = os.environ.get("DMABUF_SHIM_PREBUILT")
        # Only `make dist` builds for the old glibc, and it checks the result.
        system = "manylinux_2_28" if built else "linux"
        folder = Path(self.root, built or self.build())
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{system}_{platform.machine()}"
        build_data["shared_scripts"] = {str(folder / "dmabuf-shim"): "dmabuf-shim"}
        build_data["shared_data"] = {str(folder / name): f"lib/dmabuf-shim/{name}" for name in PRIVATE_FILES}

    def build(self) -> str:
        if status := subprocess.call(["bash", "scripts/check-build-tools.sh"], cwd=self.root):
            raise SystemExit(status)
        subprocess.check_call(["cargo", "build-product", "--target-dir", "target"], cwd=self.root)
        return "target/release"
