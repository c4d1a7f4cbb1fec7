"""Prints the time and memory that `check` takes on a mock node. `make bench-check` runs this.

Usage: check_cost.py COMMAND [BASELINE_COMMAND]
"""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

MOCKS = Path(__file__).resolve().parents[3] / "target/mocks"
RUNS = 5


def resident_mebibytes(pid: int) -> float:
    """The resident memory of a process and its children. Shared pages count in each."""
    total = 0.0
    with contextlib.suppress(OSError):
        total = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                total += sum(resident_mebibytes(int(child)) for child in (thread / "children").read_text().split())
    return total


def measure(command: str, gpus: int) -> tuple[float, float]:
    """One run's seconds, and its peak memory."""
    nics = ",".join(f"nic{index}" for index in range(8))
    variables = {"LD_LIBRARY_PATH": f"{MOCKS}/verbs:{MOCKS}/cuda", "MOCK_GPUS": str(gpus), "MOCK_NICS": nics}
    start, peak = time.monotonic(), 0.0
    process = subprocess.Popen([command, "check"], env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, resident_mebibytes(process.pid))
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"{command} check ended with status {process.returncode}.")
    return time.monotonic() - start, peak


def main(commands: list[str]) -> None:
    cases = [(command, gpus) for command in commands for gpus in (8, 64)]
    rounds = [[measure(*case) for case in cases] for _ in range(RUNS)]
    for (command, gpus), runs in zip(cases, zip(*rounds, strict=True), strict=True):
        seconds, peak = statistics.median(run[0] for run in runs), max(run[1] for run in runs)
        print(f"{command}: {gpus} GPUs with 8 NICs take {seconds:.2f} s, and at most {peak:.0f} MiB")


if __name__ == "__main__":
    main(sys.argv[1:])
