"""Real PyTorch and `dmabuf-shim doctor`, on a machine with an NVIDIA GPU. run.sh runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
KIT = HERE.parents[2] / "target/gpu-kit"
COMMAND = KIT / "dmabuf-shim"
ALLOCATORS = ["", "expandable_segments:True", "backend:cudaMallocAsync"]


def run_script(shim, allocator, script, *arguments, **settings):
    libraries = f"{KIT}/verbs:{os.environ['TEST_REAL_CUDA']}"
    variables = {**os.environ, "LD_LIBRARY_PATH": libraries, "PYTORCH_CUDA_ALLOC_CONF": allocator, **settings}
    # This supplies the mock NIC's device, through which the shim ends a region.
    variables["LD_PRELOAD"] = f"{KIT}/libmock_host.so"
    command = [*shim, sys.executable, HERE / script, *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def register_tensors(shim, allocator):
    return run_script(shim, allocator, "register_tensors.py")


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_every_tensor_is_rewritten_and_the_vram_comes_back(allocator, tmp_path):
    finished = register_tensors([COMMAND, "run", "--trace", tmp_path / "trace", "--"], allocator)
    assert finished.returncode == 0, finished.stderr
    report = json.loads(subprocess.check_output([COMMAND, "report", "--json", tmp_path / "trace"]))
    assert report["total"] == {"rewritten": 2001, "plain": 0, "repaired": 0, "failed": 0}


def test_the_same_program_fails_without_the_shim():
    assert "registration failed" in register_tensors([], "").stderr


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize(("setting", "state"), [("revoke", "ended"), ("off", "alive")])
def test_empty_cache_ends_the_region_and_frees_its_vram(allocator, setting, state):
    settings = {"DMABUF_SHIM_STALE": setting, "MOCK_NICS": "mock0:holds_dmabufs=1"}
    finished = run_script([COMMAND, "run", "--"], allocator, "shrink_and_grow.py", "keep", **settings)
    vram = "free" if state == "ended" else "held"
    assert finished.stdout == f"the region is {state}, and its VRAM is {vram}\n", finished
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    ("allocator", "region", "setting", "alarms", "wakes"),
    [
        ("expandable_segments:True", "keep", "revoke", 1, True),
        ("", "keep", "revoke", 0, True),
        ("expandable_segments:True", "keep", "warn", 1, True),
        ("expandable_segments:True", "keep", "fail", 1, False),
        ("expandable_segments:True", "deregister", "fail", 0, True),
        ("", "keep", "fail", 0, True),
    ],
)
def test_empty_cache_reports_a_stale_region_only_on_expandable_segments(
    allocator, region, setting, alarms, wakes, tmp_path
):
    shim = [COMMAND, "run", "--trace", tmp_path / "trace", "--"]
    finished = run_script(shim, allocator, "shrink_and_grow.py", region, DMABUF_SHIM_STALE=setting)
    before, after = finished.stderr.split("asleep\n")
    assert "stale" not in before and after.count("stale region: 200 MiB") == alarms, finished.stderr
    assert (finished.returncode == 0) == wakes, finished.stderr
    report = subprocess.run([COMMAND, "report", "--json", tmp_path / "trace"], capture_output=True)
    assert (json.loads(report.stdout)["total"]["failed"], report.returncode) == (alarms, alarms)


def test_pytorch_computes_as_usual_under_both_libraries():
    script = """
import torch
torch.manual_seed(1)
torch.backends.cudnn.deterministic = True
model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(8 * 30 * 30, 10)).cuda()
loss = model(torch.randn(16, 3, 32, 32, device="cuda")).square().sum()
loss.backward()
print(loss.item().hex(), model[0].weight.grad.sum().item().hex())
"""
    shims = [[], [COMMAND, "run", "--"], [COMMAND, "run", "--hook-dlsym", "--mode", "always", "--"]]
    plain, *preloaded = (subprocess.check_output([*shim, sys.executable, "-c", script]) for shim in shims)
    assert plain.startswith(b"0x") and preloaded == [plain, plain]


def test_nccl_computes_and_allocates_as_usual():
    program = [sys.executable, HERE / "collectives.py"]
    variables = {**os.environ, "NCCL_SOCKET_IFNAME": "lo", "NCCL_DEBUG": "NONE"}
    plain, preloaded = (subprocess.check_output([*shim, *program], env=variables) for shim in ([], [COMMAND, "run"]))
    assert b"result " in plain and preloaded == plain


def test_check_registers_each_kind_of_real_memory():
    # The mock NIC cannot reach real VRAM, so it stands for one that has no RC queue pairs.
    libraries = f"{KIT}/verbs:{os.environ['TEST_REAL_CUDA']}"
    variables = {**os.environ, "LD_LIBRARY_PATH": libraries, "MOCK_NICS": "a:transport=4,b:transport=4"}
    finished = subprocess.run(
        [COMMAND, "check", "--gpu", "0", "--size", "40G", "--json"], env=variables, capture_output=True
    )
    pair, _with_the_other_nic = json.loads(finished.stdout)["pairs"]
    assert (pair["verdict"], finished.returncode) == ("unverified", 1), pair
    assert [(trial["result"], trial["placement"]) for trial in pair["trials"]] == [("REGISTERED", "stayed")] * 5


def test_doctor_agrees_with_the_machine():
    finished = subprocess.run([COMMAND, "doctor", "--json"], capture_output=True)
    checks = {check["name"]: check for check in json.loads(finished.stdout)["checks"]}
    query = ["nvidia-smi", "--query-gpu=pci.bus_id", "--format=csv,noheader"]
    addresses = [address[-12:].lower() for address in subprocess.check_output(query, text=True).split()]
    gpus = [check for name, check in checks.items() if name.startswith("GPU cuda")]
    assert sorted(gpu["detail"] for gpu in gpus) == [f"at {at}; a test export of a dma-buf worked" for at in addresses]

    nics = {f"NIC {nic.name}" for nic in Path("/sys/class/infiniband").glob("*")}
    if not list(Path("/dev/infiniband").glob("uverbs*")):
        assert (checks["NICs"]["status"], finished.returncode) == ("failure", 1)
    else:
        assert nics & set(checks)
    assert not any(word in finished.stdout.lower() for word in (b"rocm", b"amdgpu", b"p2pdma"))
    has_channel = any(Path("/dev/nvidia-caps-imex-channels").glob("channel*"))
    assert has_channel or "could be made" not in checks["IMEX channels"]["detail"]
    assert ("nvidia_peermem" in checks["peer memory"]["detail"]) == Path("/sys/module/nvidia_peermem").exists()
