"""Measures the first node of a cluster, and then `replay` of the record that it saves.

The peers are simulated. Each sends the record of a real check of a mock node with eight rails, and answers every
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
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

SIZES = [100, 300, 1024]
RUNS = 3
RAILS = 8
KEY = b"benchmark"
MOCKS = Path(__file__).resolve().parents[3] / "target/mocks"
STEPS = {"exchange": 7, "bandwidth": 22}
RATES = dict.fromkeys(["gpu_write", "gpu_read", "host_write", "host_read"], 390.0) | {"is_near_the_nic": True}
MOST_REPLAY_SECONDS, MOST_REPLAY_MEBIBYTES, MOST_GROWTH = 2, 512, 1.25

Cost = tuple[float, float]


def record_of_one_node(command: str, file: Path) -> Any:
    nics = ",".join(f"mlx5_{rail}" for rail in range(RAILS))
    mocks = {"LD_LIBRARY_PATH": f"{MOCKS}/verbs:{MOCKS}/cuda", "MOCK_GPUS": str(RAILS), "MOCK_NICS": nics}
    subprocess.run([command, "check", "--save", file], env=mocks, check=True, capture_output=True)
    return json.loads(file.read_text())["record"]["ranks"][0]["node"]


def passed_trial(node: Any, assignment: Any) -> Any:
    usual = node["pairs"][0]["trials"][0]
    measurement = usual["first"] | {"bandwidth": RATES if assignment["trial"] == "bandwidth" else None}
    own = {key: assignment[key] for key in ["trial", "gpu", "nic"]}
    return usual | own | {"nics": [assignment["nic"]], "first": measurement}


async def peer(port: int, rank: int, nodes: int, node: Any) -> None:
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
    order = await swap({"checked": node})
    while assignment := order.get("test"):
        for _ in range(STEPS[assignment["trial"]]):
            await swap({"turn": {"step": "ready"}})
        await swap({"turn": "end"})
        order = await swap({"tested": {"record": passed_trial(node, assignment), "was_interrupted": False}})
    writer.close()


async def peers(port: int, nodes: int, node: Any) -> None:
    await asyncio.gather(*(peer(port, rank, nodes, node) for rank in range(1, nodes)))


def lead(command: str, count: int, node: Any, file: Path) -> Cost:
    """Gives rank 0's CPU time and peak memory."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--rank 0 --nodes {count + 1} --first-node 127.0.0.1:{port} --job-id {KEY.decode()}"
    arguments = [command, "check", "--cluster", "--bandwidth", "--json", "--save", str(file), *options.split()]
    first = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert first.stdout and first.stderr and first.stderr.readline().startswith(b"waiting at")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read_report, first.pid, first.stdout, count)
        asyncio.run(peers(port, count + 1, node))
    usage = os.wait4(first.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, reading.result()


def replay(command: str, count: int, file: Path) -> Cost:
    """Gives the time until the whole report has been read, and the peak memory."""
    start = time.monotonic()
    with subprocess.Popen([command, "replay", "--json", file], stdout=subprocess.PIPE) as process:
        assert process.stdout
        mebibytes = read_report(process.pid, process.stdout, count)
    return time.monotonic() - start, mebibytes


def read_report(pid: int, report: IO[bytes], count: int) -> float:
    """Gives the peak memory. The report is too long for the pipe, so its writer still runs.

    The peak that wait4 gives would include the memory of this Python, from before the exec.
    """
    report.readline()
    kibibytes = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
    passed = report.read().count(b'\n      "verdict": "pass",\n')
    assert passed == count + RAILS * count, f"only {passed} nodes and routes passed"
    return int(kibibytes) / 1024


def summarise(title: str, rounds: list[list[Cost]]) -> tuple[Cost, float]:
    """Prints the medians. Gives the cost of the largest cluster, and the most that a cost for each peer has grown."""
    costs = []
    for count, runs in zip(SIZES, zip(*rounds, strict=True), strict=True):
        seconds, mebibytes = (statistics.median(values) for values in zip(*runs, strict=True))
        print(f"{title}, {count:5} peers: {seconds:5.2f} s, {mebibytes:4.0f} MiB")
        costs.append((seconds, mebibytes))
    growth = [large / small * SIZES[0] / SIZES[-1] for small, large in zip(costs[0], costs[-1], strict=True)]
    print(f"For each peer, {SIZES[-1]} against {SIZES[0]}: {growth[0]:.2f}x the time, {growth[1]:.2f}x the memory")
    return costs[-1], max(growth)


def main(command: str) -> int:
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with tempfile.TemporaryDirectory() as folder:
        node = record_of_one_node(command, Path(folder, "node"))
        files = {count: Path(folder, str(count)) for count in SIZES}
        live = [[lead(command, count, node, file) for count, file in files.items()] for _ in range(RUNS)]
        replayed = [[replay(command, count, file) for count, file in files.items()] for _ in range(RUNS)]
        print(f"The record of {SIZES[-1]} peers has {files[SIZES[-1]].stat().st_size / 2**20:.0f} MiB.")
    _, live_growth = summarise("Rank 0's CPU time", live)
    (seconds, mebibytes), replay_growth = summarise("replay", replayed)
    is_within_limits = seconds < MOST_REPLAY_SECONDS and mebibytes < MOST_REPLAY_MEBIBYTES
    return 0 if is_within_limits and max(live_growth, replay_growth) < MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
