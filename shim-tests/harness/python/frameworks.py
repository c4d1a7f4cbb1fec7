"""Starts SGLang's and vLLM's drivers in the guest, and says what their two processes must show."""

import itertools
import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ranks import REAL_ROCM, TOP, dmabufs_in_the_kernel, packets_sent, with_shim

PYTHON = TOP / ".cache/frameworks/bin/python"
PROGRAMS = TOP / "shim-tests/fixtures/frameworks"
WHEELS = TOP / ".cache/wheels/cp312"
NIXL = "nixl-cu12-1.5.2"
# PyPI has NIXL only for CUDA. The other two run on the real HIP.
VENDORS = {"mooncake": "rocm", "mori": "rocm", "nixl": "cuda"}
SHIMS = {"shim": with_shim(), "none": [], "planted": ["env", "LD_PRELOAD=libdmabuf_shim.so"]}
PORTS = itertools.count(19000, 10)
# Four blocks of 8 KiB in each of four layers travel from the prefill process, in packets of 1 KiB.
LEAST_PACKETS = 4 * 8 * 4
OFFLINE = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "RAY_USAGE_STATS_ENABLED": "0", "VLLM_NO_USAGE_STATS": "1"}


@dataclass(frozen=True)
class Process:
    status: int
    output: str
    trace: list[dict[str, Any]]


@dataclass(frozen=True)
class Transfer:
    prefill: Process
    decode: Process
    packets: int

    def __str__(self) -> str:
        return "\n".join(f"Status {process.status}:\n{process.output}" for process in self.both())

    def both(self) -> list[Process]:
        return [self.prefill, self.decode]


def variables_for(vendor: str) -> dict[str, str]:
    packages, libraries, variables = [TOP / "examples/common"], [TOP / "target/mocks/planted"], dict(OFFLINE)
    if vendor == "rocm":
        assert REAL_ROCM, "The ROCm cases need VM_ROCM."
        packages += [WHEELS / "mooncake-transfer-engine-non-cuda-0.3.13.post1", WHEELS / "amd-mori-1.2.2"]
        # The real runtime comes first, so the mocks' folder supplies only ROCm SMI.
        libraries += [
            REAL_ROCM / "lib",
            TOP / ".cache/grpc/for-mori",
            TOP / "target/mocks/clients/cp312/amd-mori-1.2.2",
        ]
        # On a busy machine, the guest is too slow for MORI's own time limit.
        variables["MORI_IO_CP_TIMEOUT_MS"] = "120000"
    else:
        packages += [WHEELS / NIXL, WHEELS / "nixl-1.5.2"]
        libraries.append(TOP / "target/mocks/clients/cp312" / NIXL)
        # UCX needs the shim only if its own dma-buf path is off.
        variables.update(NIXL_PACKAGE="nixl_cu12", UCX_TLS="rc,cuda_copy", UCX_CUDA_COPY_DMABUF="no")
        # The mock cannot tell UCX that memory is VMM, so UCX takes it for a pool's, and would never register it.
        variables["UCX_CUDA_COPY_ASYNC_MEM_TYPE"] = "cuda"
    return {
        **variables,
        "PYTHONPATH": os.pathsep.join(map(str, packages)),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
    }


class Driver:
    """A process that has imported a framework, and forks a prefill and a decode process for each case."""

    def __init__(self, framework: str, vendor: str, shim: str) -> None:
        self.traces = Path(tempfile.mkdtemp())
        self.process = subprocess.Popen(
            ["prlimit", "--core=0", *SHIMS[shim], PYTHON, PROGRAMS / f"{framework}_driver.py"],
            env={**os.environ, **variables_for(vendor), "DMABUF_SHIM_TRACE": f"{self.traces}/%p"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def transfer(self, transport: str, guard: int, sleep: str | None) -> Transfer:
        assert self.process.stdin and self.process.stdout
        folder, packets_before = tempfile.mkdtemp(), packets_sent()[0]
        case = {"transport": transport, "vendor": VENDORS[transport], "guard": guard, "sleep": sleep}
        print(json.dumps({**case, "port": next(PORTS), "folder": folder}), file=self.process.stdin, flush=True)
        answer = next((line for line in self.process.stdout if line.startswith("ended ")), None)
        assert answer, f"The driver stopped with status {self.process.wait()}."
        processes = {}
        for role, ended in json.loads(answer.removeprefix("ended ")).items():
            trace = self.traces / str(ended["pid"])
            lines = [json.loads(line) for line in trace.read_text().splitlines()] if trace.exists() else []
            processes[role] = Process(ended["status"], Path(folder, f"{role}.log").read_text(errors="replace"), lines)
        return Transfer(processes["prefill"], processes["decode"], packets_sent()[0] - packets_before)


class Framework:
    """LD_PRELOAD and the library path are fixed when a process starts, so each choice of them has a driver."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.drivers: dict[tuple[str, str], Driver] = {}

    def transfer(self, transport: str, shim: str = "shim", sleep: str | None = None) -> Transfer:
        key = (VENDORS[transport], shim)
        if key not in self.drivers:
            self.drivers[key] = Driver(self.name, *key)
        # PyTorch aligns a tensor to 512 bytes. Without the offset, the kernel accepts only a region that starts a page.
        return self.drivers[key].transfer(transport, 4096 if shim == "planted" else 512, sleep)

    def stop(self) -> None:
        for driver in self.drivers.values():
            driver.process.kill()
            driver.process.communicate()


def assert_right(transfer: Transfer) -> None:
    for process in transfer.both():
        assert process.status == 0 and "DATA_OK" in process.output, str(transfer)


def assert_right_and_quiet(transfer: Transfer) -> None:
    assert_right(transfer)
    for process in transfer.both():
        said = re.findall(r"dmabuf-shim\[\d+\]: (\w+)", process.output)
        assert said == ["registered"], str(transfer)
        assert {(line["route"], line["outcome"]) for line in process.trace if line["gpu"]} == {("dmabuf", "ok")}
    assert transfer.packets >= LEAST_PACKETS
    assert dmabufs_in_the_kernel() == 0


def assert_bad_address(transfer: Transfer) -> None:
    assert "Bad address" in str(transfer) and "DATA_OK" not in transfer.decode.output, str(transfer)


def assert_success_with_wrong_bytes(transfer: Transfer) -> None:
    assert transfer.decode.status == 0 and "DATA_MISMATCH" in transfer.decode.output, str(transfer)


def assert_error_and_no_wrong_bytes(transfer: Transfer) -> None:
    """The decode process compares its cache only after its transport has reported success."""
    assert transfer.decode.status != 0 and "DATA_" not in transfer.decode.output, str(transfer)
    assert "Traceback" in str(transfer) and "TimeoutError" not in str(transfer), str(transfer)


def assert_stale_region_is_reported(transfer: Transfer) -> None:
    for process in transfer.both():
        assert "stale region" in process.output, str(transfer)
        assert "stale_region" in [line["cause"] for line in process.trace]
