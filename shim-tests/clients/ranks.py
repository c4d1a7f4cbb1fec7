"""Starts an example's two ranks in the guest, on a released wheel."""

import itertools
import json
import os
import resource
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TOP = Path(__file__).resolve().parents[2]
COMMAND = TOP / "target/release/dmabuf-shim"
PORTS = itertools.count(18500)
OPEN_FILES = 1024


@dataclass(frozen=True)
class Client:
    example: str
    wheel: str
    vendor: str
    variables: dict[str, str] = field(default_factory=dict)

    def environment(self) -> dict[str, str]:
        packages = [TOP / ".cache/wheels" / self.wheel, TOP / ".cache/wheels/numpy-2.2.6"]
        return {
            **os.environ,
            "PYTHONPATH": ":".join(map(str, [*packages, Path(__file__).parent / "stand_ins"])),
            "LD_LIBRARY_PATH": str(TOP / "target/mocks/clients" / self.wheel),
            **self.variables,
        }


class Rank:
    def __init__(self, client: Client, side: int, port: int, shim: list[str], arguments: tuple[str, ...]) -> None:
        self.folder = Path(tempfile.mkdtemp())
        program = [TOP / ".cache/python3.10/bin/python", TOP / "examples" / client.example / "transfer.py"]
        place = ["--host", f"192.0.2.{side + 1}", "--nic", f"rxe{side}", "--port", str(port)]
        place += ["--peer", "192.0.2.1"] if side else []
        with (self.folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                [*shim, *program, *place, "--vendor", client.vendor, *arguments],
                env={**client.environment(), "DMABUF_SHIM_TRACE": str(self.folder / "trace")},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES)),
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


def start(client: Client, shim: list[str], *arguments: str) -> list[Rank]:
    port = next(PORTS)
    return [Rank(client, side, port, shim, arguments) for side in range(2)]


def finish(ranks: list[Rank], seconds: int = 240) -> list[Rank]:
    try:
        for rank in ranks:
            rank.process.communicate(timeout=seconds)
    finally:
        for rank in ranks:
            rank.process.kill()
    return ranks


def packets_sent() -> list[int]:
    return [int(Path(f"/sys/class/infiniband/rxe{n}/ports/1/hw_counters/sent_pkts").read_text()) for n in range(2)]


def dmabufs_in_the_kernel() -> int:
    return Path("/sys/kernel/debug/dma_buf/bufinfo").read_text().count("udmabuf")
