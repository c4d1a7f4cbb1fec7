"""The command's diagnostics on AMD's own HIP and ROCr, real libibverbs and soft-RoCE."""

import json
import subprocess

from ranks import COMMAND

pytest_plugins = ["real_rocm"]


def test_loopback_gives_every_expected_row():
    command = [COMMAND, "loopback", "--gpu", "rocm:0", "--timeout", "120", "--json"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout
    (pair,) = json.loads(finished.stdout)["pairs"]
    results = {row["case"]: row["result"] for row in pair["cases"]}
    assert (pair["verdict"], results.pop("plain"), results.pop("offset_zero")) == (
        "cured",
        "REG_FAILED",
        "DATA_MISMATCH",
    )
    # Before ROCm 6.4 it registers, on pages that the GPU never sees.
    assert results.pop("plain_vmm") in ("REG_FAILED", "DATA_MISMATCH")
    assert set(results.values()) == {"DATA_OK"}, pair


def test_check_passes_every_trial():
    command = [COMMAND, "check", "--gpu", "rocm:0", "--size", "128M", "--timeout", "120", "--json"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout
    (pair,) = json.loads(finished.stdout)["pairs"]
    assert [trial["result"] for trial in pair["trials"]] == ["DATA_OK"] * 5, pair
