"""Prints what the shim costs on this machine, from the programs in target/gpu-kit.

Each figure stands beside its baseline from the same process. Rows that call CUDA use the real
driver if there is one, and say so if they use the mock instead.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

TOP = Path(__file__).resolve().parents[3]
KIT = TOP / "target/gpu-kit"
SHIM, DLSYM_SHIM = KIT / "libdmabuf_shim.so", KIT / "libdmabuf_shim_dlsym.so"
HAS_GPU = Path("/dev/nvidiactl").exists()


def measure(*arguments: str | Path, mode: str = "auto", shim: Path = SHIM) -> tuple[float, float]:
    cuda = os.environ.get("LD_LIBRARY_PATH", "/usr/lib") if HAS_GPU else TOP / "target/mocks/cuda"
    variables = {"LD_LIBRARY_PATH": f"{KIT}/null:{KIT}:{cuda}", "LD_PRELOAD": shim.name}
    variables |= {"DMABUF_SHIM_MODE": mode, "DMABUF_SHIM_LOG": "off"}
    baseline, with_shim = map(float, subprocess.check_output([KIT / "cost", *arguments], env=variables).split())
    return baseline, with_shim


def row(what: str, times: tuple[float, float]) -> None:
    baseline, measured = times
    print(f"{what:<52}{baseline:>11.1f}{measured:>11.1f}{measured - baseline:>+10.1f}{measured / baseline:>7.2f}x")


def main() -> None:
    driver = "real driver" if HAS_GPU else "MOCK driver"
    print(f"{'Median nanoseconds':<52}{'baseline':>11}{'shim':>11}{'added':>10}{'ratio':>8}")
    for mode in ("auto", "always"):
        row(f"Host registration, {mode}, {driver}", measure("host", mode=mode))
        row(f"GPU rewrite, {mode}, {driver}", measure("gpu", "0", mode=mode))
    row("The cheapest ioctl", measure("ioctl"))
    row(f"VMM map and unmap, 976 regions, {driver}", measure("map", "976"))
    for regions in ("2000", "20000"):
        row(f"Allocate and free, {regions} regions, {driver}", measure("allocate", regions))
    row("dlvsym of another name", measure("dlvsym"))
    row("dlsym of another name", measure("dlsym", shim=DLSYM_SHIM))
    with tempfile.TemporaryDirectory() as scratch:
        preloads = [f"LD_PRELOAD={shutil.copy(library, scratch)}" for library in (KIT / "libempty.so", SHIM)]
        row("Start of /bin/true, against an empty preload", measure("start", *preloads))
        libraries = [shutil.copy(KIT / "libempty.so", f"{scratch}/lib{number}.so") for number in range(500)]
        small, large = measure("gpu", "2000", *libraries[:50]), measure("gpu", "20000", *libraries)
    # The hand-written loop in each process cancels any drift between the two.
    row(f"10x the regions and libraries, {driver}", (small[1], large[1] * small[0] / large[0]))
    print(f"Library size: {SHIM.stat().st_size / 1024:.0f} KiB")


if __name__ == "__main__":
    main()
