"""Puts the installed files into the wheel, building them first unless DMABUF_SHIM_PREBUILT names them."""

import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeFiles(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        prefix = Path(self.root, os.environ.get("DMABUF_SHIM_PREBUILT") or self.build())
        build_data["pure_python"] = False
        # Only `make dist` builds for the old glibc, and it checks the result.
        build_data["tag"] = "py3-none-" + os.environ.get("DMABUF_SHIM_PLATFORM", f"linux_{platform.machine()}")
        build_data["shared_scripts"] = {str(prefix / "bin/dmabuf-shim"): "dmabuf-shim"}
        # File by file, since `bypass-selection` filters out all that is in a named folder.
        files = [path for folder in ("lib", "share") for path in (prefix / folder).rglob("*") if path.is_file()]
        build_data["shared_data"] = {str(path): str(path.relative_to(prefix)) for path in files}

    def build(self) -> str:
        if status := subprocess.call(["bash", "scripts/check-build-tools.sh"], cwd=self.root):
            raise SystemExit(status)
        prefix = "target/wheel"
        shutil.rmtree(Path(self.root, prefix), ignore_errors=True)
        subprocess.check_call(["cargo", "build-product", "--target-dir", "target"], cwd=self.root)
        subprocess.check_call(["bash", "scripts/install.sh", "target/release", prefix], cwd=self.root)
        return prefix
