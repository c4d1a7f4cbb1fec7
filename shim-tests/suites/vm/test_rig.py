"""scripts/vm.sh, as users run it."""

import os
import subprocess
from pathlib import Path

VM = Path(__file__).resolve().parents[3] / "scripts/vm.sh"


def test_arguments_output_status_and_the_writable_folder(tmp_path):
    shared = tmp_path / "a, b"
    shared.mkdir()
    script = 'echo "$1 $MOCK_GPUS"; echo problem >&2; touch lost "a, b/kept"; exit 7'
    variables = {**os.environ, "VM_WRITABLE": str(shared), "MOCK_GPUS": "3"}
    command = [VM, "sh", "-c", script, "sh", "it's $HOME"]
    finished = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout, finished.stderr) == (7, "it's $HOME 3\n", "problem\n")
    assert [path.name for path in tmp_path.rglob("*")] == ["a, b", "kept"]


def test_the_time_limit():
    variables = {**os.environ, "VM_TIMEOUT": "3"}
    finished = subprocess.run([VM, "sleep", "1000"], env=variables, capture_output=True, text=True, timeout=60)
    assert finished.returncode == 124 and "after 3 s" in finished.stderr


def test_a_program_that_brings_its_own_rdma_core():
    command = [VM, VM.parents[1] / ".cache/rdma-core-65/bin/ibv_devinfo", "--ib-dev", "rxe1"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0 and "PORT_ACTIVE" in finished.stdout, finished.stderr


def test_an_unknown_rocm_is_named_before_anything_starts():
    finished = subprocess.run([VM, "true"], env={**os.environ, "VM_ROCM": "9"}, capture_output=True, text=True)
    assert finished.returncode == 2 and "VM_ROCM must be 6.3.3" in finished.stderr
