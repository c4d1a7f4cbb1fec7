"""Starts an example's two ranks in the guest, on a released wheel."""

import contextlib
import itertools
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

TOP = Path(__file__).resolve().parents[3]
COMMAND = TOP / "target/release/dmabuf-shim"
PORTS = itertools.count(18500)
OPEN_FILES = 1024
PATIENCE = 400
# Set by VM_ROCM.
REAL_ROCM = Path(os.environ["ROCM_PATH"]) if "EMULATED_AMDGPU" in os.environ else None


@dataclass(frozen=True)
class Client:
    example: str
    wheel: str
    vendor: str
    variables: dict[str, str] = field(default_factory=dict)
    python: str = "3.10"

    def using(self, **variables: str) -> "Client":
        return replace(self, variables={**self.variables, **variables})


# On a busy machine, the guest is too slow for the time limit of MORI's control messages.
MORI = Client("mori", "amd-mori-1.2.2", "rocm", {"MORI_IO_CP_TIMEOUT_MS": "120000"})
MOONCAKE = Client("mooncake", "mooncake-transfer-engine-non-cuda-0.3.13.post1", "rocm")
NIXL = Client("nixl", "nixl-cu12-1.5.2", "cuda", {"NIXL_PACKAGE": "nixl_cu12", "UCX_TLS": "rc,cuda_copy"})


class Rank:
    def __init__(self, command: list[str], variables: dict[str, str]) -> None:
        self.folder = Path(tempfile.mkdtemp())
        with (self.folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                ["prlimit", f"--nofile={OPEN_FILES}", "--core=0", *command],
                env={**os.environ, **variables, "DMABUF_SHIM_TRACE": str(self.folder / "trace")},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )

    def output(self) -> str:
        return (self.folder / "output").read_text(errors="replace")

    def trace(self) -> list[dict[str, Any]]:
        path = self.folder / "trace"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def succeeded(self) -> bool:
        return self.process.returncode == 0 and "DATA_OK" in self.output()


def with_shim(*options: str) -> list[str]:
    return [str(COMMAND), "run", *options, "--"]


def start(client: Client, shim: list[str], *arguments: str, libraries: str = "clients") -> list[Rank]:
    """`libraries` is one more folder of target/mocks for the library path."""
    mocks = TOP / "target/mocks/clients" / client.wheel
    packages = [TOP / ".cache/wheels" / client.wheel, TOP / ".cache/wheels/numpy-2.2.6", mocks]
    folders = [*([REAL_ROCM / "lib"] if REAL_ROCM else []), mocks, TOP / "target/mocks" / libraries]
    variables = {
        "PYTHONPATH": ":".join(map(str, packages)),
        "LD_LIBRARY_PATH": ":".join(map(str, folders)),
        **client.variables,
    }
    program = [
        f"{TOP}/.cache/python{client.python}/bin/python",
        f"{TOP}/examples/{client.example}/{client.example}_transfer.py",
    ]
    command = [*shim, *program, "--vendor", client.vendor, "--port", str(next(PORTS))]
    places = ["--host 192.0.2.1 --nic rxe0", "--host 192.0.2.2 --nic rxe1 --peer 192.0.2.1"]
    # UCCL takes its address from an interface.
    return [
        Rank([*command, *place.split(), *arguments], {**variables, "UCCL_SOCKET_IFNAME": f"net{side}"})
        for side, place in enumerate(places)
    ]


def wait_until_registered(ranks: list[Rank]) -> None:
    """For ranks that were started with --pause."""
    deadline = time.monotonic() + PATIENCE
    for rank in ranks:
        while "Press Enter" not in rank.output():
            if rank.process.poll() is not None or time.monotonic() > deadline:
                stop(ranks)
                raise RuntimeError(f"A rank did not register its regions:\n{rank.output()}")
            time.sleep(0.5)


def finish(ranks: list[Rank]) -> list[Rank]:
    try:
        for rank in ranks:
            if rank.process.stdin:
                with contextlib.suppress(BrokenPipeError):
                    os.write(rank.process.stdin.fileno(), b"\n")
        for rank in ranks:
            rank.process.wait(PATIENCE)
    except subprocess.TimeoutExpired as timeout:
        outputs = (f"Rank {index}, status {rank.process.poll()}:\n{rank.output()}" for index, rank in enumerate(ranks))
        raise RuntimeError("\n".join(["A rank did not finish.", *outputs])) from timeout
    finally:
        stop(ranks)
    return ranks


def stop(ranks: list[Rank]) -> None:
    for rank in ranks:
        rank.process.kill()
        rank.process.communicate()


def packets_sent() -> list[int]:
    return [int(Path(f"/sys/class/infiniband/rxe{n}/ports/1/hw_counters/sent_pkts").read_text()) for n in range(2)]


def dmabufs_in_the_kernel() -> int:
    return Path("/sys/kernel/debug/dma_buf/bufinfo").read_text().count("udmabuf")
