"""Measures the first node's CPU time and memory, with simulated peers that speak the cluster's protocol.

Each peer reports eight healthy rails, with the details that a real node would send, and answers every
trial at once. Rank 0 is the real command, on a machine with no RDMA NIC, so it takes part in no route.
"""

import asyncio
import hmac
import json
import os
import resource
import socket
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

SIZES = [100, 300, 1000]
RUNS = 3
RAILS = 8
KEY = b"benchmark"
# A trial of the bytes has this many steps, and one of bandwidth has that many.
STEPS = {False: 5, True: 18}
RATES = dict.fromkeys(["gpu_write", "gpu_read", "host_write", "host_read"], 390.0)
SPEED = {"gpu": "cuda:0", "measured": {**RATES, "is_near_the_nic": True}, "ceiling": 392.0}


def report() -> Any:
    trial = dict.fromkeys(["trial", "result", "detail", "cause", "wc_status", "registered", "placement"], "DATA_OK")
    names = [f"mlx5_{rail}" for rail in range(RAILS)]
    pairs = [{"gpu": "cuda:0", "nic": nic, "verdict": "pass", "reason": "", "trials": [trial] * 4} for nic in names]
    description = {"gpus": RAILS, "rails": [{"name": nic, "pairs": 1} for nic in names]}
    details = {"settings": {}, "pairs": pairs, "cross_checks": []}
    return {"checked": [description, {"verdict": "Pass", "findings": [], "details": details}]}


async def peer(port: int, rank: int, nodes: int) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def receive() -> Any:
        while (message := json.loads(await reader.readline())) == "wait":
            pass
        return message

    async def swap(message: Any) -> Any:
        writer.write(json.dumps(message).encode() + b"\n")
        return await receive()

    theirs, nonce = (await receive())["cluster"], os.urandom(16)
    writer.write(json.dumps({"cluster": {**theirs, "nonce": list(nonce)}}).encode() + b"\n")
    signed = nonce + bytes(theirs["nonce"]) + f"member {rank} {nodes} n{rank}".encode()
    claim = {"rank": rank, "nodes": nodes, "host": f"n{rank}"}
    await swap({"join": {"claim": claim, "proof": list(hmac.digest(KEY, signed, "sha256"))}})
    order = await swap(report())
    while "test" in order:
        measures_bandwidth = order["test"]["measures_bandwidth"]
        for _ in range(STEPS[measures_bandwidth]):
            await swap({"turn": {"step": "ready"}})
        await swap({"turn": {"end": None}})
        order = await swap({"outcome": {"passed": SPEED if measures_bandwidth else None}})
    writer.close()


async def peers(port: int, nodes: int) -> None:
    await asyncio.gather(*(peer(port, rank, nodes) for rank in range(1, nodes)))


def measure(command: str, count: int) -> tuple[float, float]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--rank 0 --nodes {count + 1} --first-node 127.0.0.1:{port} --job-id {KEY.decode()}"
    arguments = [command, "check", "--cluster", "--bandwidth", "--json", *options.split()]
    first = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert first.stdout and first.stderr and first.stderr.readline().startswith(b"waiting at")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read_report, first.pid, first.stdout)
        asyncio.run(peers(port, count + 1))
    passed, mebibytes = reading.result()
    assert passed == count + RAILS * count, f"only {passed} nodes and routes passed"
    usage = os.wait4(first.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, mebibytes


def read_report(pid: int, report: IO[bytes]) -> tuple[int, float]:
    """Gives the number of passes, and the peak memory. The report is too long for the pipe, so its writer still runs.

    The peak that wait4 gives would include the memory of this Python, from before the exec.
    """
    report.readline()
    kibibytes = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return sum(line == b'      "verdict": "pass",\n' for line in report), int(kibibytes) / 1024


def cost_for_each_peer(count: int, runs: tuple[tuple[float, float], ...]) -> tuple[float, float]:
    seconds, mebibytes = (statistics.median(values) for values in zip(*runs, strict=True))
    print(f"{count:5} peers: {seconds:5.2f} s of CPU, {mebibytes:4.0f} MiB")
    return seconds / count, mebibytes / count


def main(command: str) -> int:
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    rounds = [[measure(command, count) for count in SIZES] for _ in range(RUNS)]
    smallest, *_, largest = map(cost_for_each_peer, SIZES, zip(*rounds, strict=True))
    time_ratio, memory_ratio = (large / small for small, large in zip(smallest, largest, strict=True))
    print(f"For each peer, {SIZES[-1]} against {SIZES[0]}: {time_ratio:.2f}x the time, {memory_ratio:.2f}x the memory")
    return 0 if time_ratio < 1.25 and memory_ratio < 1.25 else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
