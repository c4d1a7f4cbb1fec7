"""Serves a real model with the released SGLang, alone or as a prefill and a decode server behind its router."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ranks import COMMAND, TOP, with_shim

PYTHON = str(TOP / ".cache/frameworks/bin/python")
FIXTURES, MOCKS, WHEELS = TOP / "shim-tests/fixtures/serving", TOP / "target/mocks", TOP / ".cache/wheels/cp312"
MODEL = str(Path(os.environ.get("SERVING_MODEL", "").strip() or TOP / ".cache/model").resolve())
ROLES = ["prefill", "decode"]
PORTS = {"front": 30000, "prefill": 30100, "decode": 30200, "bootstrap": 30300}
TOPICS = (
    "the moon/glaciers/coffee/a violin/Rome/earthquakes/ants/football/a kite/rice/dolphins/the Alps/paper/bats/iron"
)
QUESTIONS = [f"Tell me one fact about {topic}." for topic in [*TOPICS.split("/"), "clocks"]]

# With SGLang's one spare slot, 4,095 tokens make each KV buffer whole pages, as a planted offset of 0 needs.
# The answers of a batch can differ in their last bits from those of one request, so each is computed alone.
SERVER = """-m sglang.launch_server --device cpu --dtype bfloat16 --attention-backend torch_native --sleep-on-idle
    --grammar-backend none --context-length 512 --max-total-tokens 4095 --max-running-requests 1
    --disable-overlap-schedule --disable-radix-cache"""
QUIET = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "SGLANG_HOST_IP": "127.0.0.1"}


@dataclass(frozen=True)
class Transport:
    vendor: str
    wheels: list[str]
    libraries: list[Path]
    nic_quirks: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    # This module must be imported before PyTorch.
    first_import: str = "os"
    needs_newer_glibc: bool = False


MOONCAKE, MORI, NIXL = "mooncake-transfer-engine-non-cuda-0.3.13.post1", "amd-mori-1.2.2", "nixl-cu12-1.5.2"
CLIENTS = MOCKS / "clients/cp312"
TRANSPORTS = {
    "mooncake": Transport("rocm", [MOONCAKE], [MOCKS / "verbs", CLIENTS / MOONCAKE]),
    "mori": Transport(
        "rocm", [MORI], [MOCKS / "verbs", CLIENTS / MORI, TOP / ".cache/grpc/for-mori"], needs_newer_glibc=True
    ),
    "nixl": Transport(
        "cuda",
        [NIXL, "nixl-1.5.2"],
        [MOCKS / "verbs-bundled", MOCKS / "verbs", CLIENTS / NIXL],
        nic_quirks=":infiniband=1",
        variables={
            # The mock NIC has no datagrams, so UCX sets its connections up over TCP.
            "UCX_TLS": "rc_verbs,tcp,cuda_copy",
            "UCX_NET_DEVICES": "mock0:1,lo",
            # UCX needs the shim only if its own dma-buf path is off.
            "UCX_CUDA_COPY_DMABUF": "no",
        },
        first_import="nixl_cu12._api",
    ),
}


@dataclass(frozen=True)
class Served:
    folder: Path
    answers: list[str]
    error: str | None

    def __str__(self) -> str:
        logs = (f"== {log}\n{log.read_text(errors='replace')[-3000:]}" for log in sorted(self.folder.glob("*.log")))
        return "\n".join([f"Error: {self.error}", f"Answers: {self.answers}", *logs])

    def log(self) -> str:
        return "".join(log.read_text(errors="replace") for log in sorted(self.folder.glob("*.log")))

    def kv_buffers(self, role: str) -> list[range]:
        numbers = (map(int, line.split()) for line in (self.folder / f"{role}.buffers").read_text().splitlines())
        return [range(start, start + length) for start, length in numbers]

    def trace(self, role: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.folder / f"{role}.trace").read_text().splitlines()]


def server(name: str, command: list[str], ready_at: str, variables: dict[str, str]) -> dict[str, Any]:
    return {"name": name, "command": command, "ready_at": ready_at, "variables": QUIET | variables}


def url(name: str, path: str = "") -> str:
    return f"http://127.0.0.1:{PORTS[name]}{path}"


def deploy(folder: Path, plan: dict[str, Any], questions: list[str], host_variables: dict[str, str]) -> Served:
    if not Path(MODEL, "config.json").is_file():
        raise FileNotFoundError(f"{MODEL} holds no model. SERVING_MODEL must name a folder with a config.json.")
    greedy = {"model": MODEL, "temperature": 0, "max_tokens": 24}
    requests = [{**greedy, "messages": [{"role": "user", "content": question}]} for question in questions]
    common = {"url": url("front", "/v1/chat/completions"), "requests": requests, "at_once": 1, "prepare": None}
    (folder / "plan.json").write_text(json.dumps(common | {"status": None} | plan))
    command: list[str | Path] = [FIXTURES / "private-host.sh", PYTHON, FIXTURES / "deploy.py", folder]
    subprocess.run(command, env=os.environ | host_variables, check=True)
    return Served(folder, **json.loads((folder / "result.json").read_text()))


def serve_alone(folder: Path, questions: list[str] = QUESTIONS) -> Served:
    """One server with no shim, no mock and no transfer, whose answers are the right ones."""
    command = [PYTHON, *SERVER.split(), "--model-path", MODEL, "--port", str(PORTS["front"])]
    return deploy(folder, {"stages": [[server("server", command, url("front", "/health"), {})]]}, questions, {})


def install_plugin(folder: Path, transport: Transport) -> None:
    """SGLang finds its plugins by their entry points, on the path of modules."""
    package = folder / "kv_in_vram-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: kv-in-vram\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[sglang.srt.plugins]\nkv_in_vram = kv_in_vram:register\n")
    (folder / "sitecustomize.py").write_text(f"import {transport.first_import}\n")


def serve_disaggregated(
    folder: Path, name: str, shim: str, at_once: int = 1, questions: list[str] = QUESTIONS
) -> Served:
    """`shim` is `none`, `run`, `enable`, or `planted` for a fault that sends the KV cache to the wrong bytes."""
    transport = TRANSPORTS[name]
    install_plugin(folder, transport)
    launcher, quirks = with_shim() if shim == "run" else [], transport.nic_quirks
    if shim == "planted" and transport.vendor == "rocm":
        launcher = ["env", "LD_PRELOAD=libdmabuf_shim.so"]
    elif shim == "planted":
        # A CUDA export starts at the buffer's own page, where offset 0 is right. So the fault is the NIC's.
        launcher, quirks = with_shim(), f"{quirks}:wraps_at=4096"

    modules = [folder, FIXTURES, TOP / "examples/common", *(WHEELS / wheel for wheel in transport.wheels)]
    variables = transport.variables | {
        "PYTHONPATH": os.pathsep.join(map(str, modules)),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, [*transport.libraries, MOCKS / "planted"])),
        "MOCK_LARGE_BAR": "1",
        "MOCK_NICS": f"mock0:idle_us=500{quirks}",
        "KV_VENDOR": transport.vendor,
    }
    # The default place for retracted requests is pinned memory, which needs a CUDA build of PyTorch.
    options = f"""--disaggregation-transfer-backend {name} --disaggregation-ib-device mock0
        --disaggregation-bootstrap-port {PORTS["bootstrap"]} --disaggregation-decode-retraction-backup cpu_tensor"""
    servers = []
    for role in ROLES:
        command = [*launcher, PYTHON, *SERVER.split(), "--model-path", MODEL, *options.split()]
        command += ["--disaggregation-mode", role, "--port", str(PORTS[role])]
        files = {"DMABUF_SHIM_TRACE": f"{folder}/{role}.trace", "KV_BUFFERS": f"{folder}/{role}.buffers"}
        servers.append(server(role, command, url(role, "/health"), variables | files))
    router = f"""-m sglang_router.launch_router --pd-disaggregation --disable-retries --host 127.0.0.1
        --prometheus-host 127.0.0.1 --port {PORTS["front"]}
        --prefill {url("prefill")} {PORTS["bootstrap"]} --decode {url("decode")}"""
    plan = {
        "prepare": [str(COMMAND), "enable"] if shim == "enable" else None,
        "stages": [servers, [server("router", [PYTHON, *router.split()], url("front", "/readiness"), {})]],
        "at_once": at_once,
        "status": [str(COMMAND), "status", "--json"],
    }
    glibc = {"NEWER_GLIBC": str(TOP / ".cache/glibc-trixie/lib")} if transport.needs_newer_glibc else {}
    return deploy(folder, plan, questions, glibc)
