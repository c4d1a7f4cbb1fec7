"""The released torch_memory_saver beside the shim, on the mock CUDA. Runs in the guest."""

import os
import subprocess

import pytest
from frameworks import PROGRAMS, PYTHON, WHEELS
from ranks import COMMAND, TOP, with_shim

OLD, NEW = "torch-memory-saver-0.0.9.post1", "torch-memory-saver-0.0.10"
WAYS = ["option", "preloaded"]


def launch(saver, way, shim):
    libraries = TOP / "target/mocks/clients/cp312" / saver
    variables = {**os.environ, "PYTHONPATH": str(WHEELS / saver), "LD_LIBRARY_PATH": str(libraries)}
    command = [*shim, PYTHON, PROGRAMS / "memory_saver_driver.py"]
    if way == "option":
        command.append("--enable-memory-saver")
    else:
        variables["LD_PRELOAD"] = str(WHEELS / saver / "torch_memory_saver_hook_mode_preload_cu12.abi3.so")
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600)


def assert_right_and_quiet(finished):
    assert finished.stdout == "DATA_OK\n" and "dmabuf-shim: " not in finished.stderr, finished


def test_the_old_saver_takes_the_shim_from_its_workers_and_run_warns():
    finished = launch(OLD, "option", with_shim())
    assert finished.stdout == "REG_FAILED\n" and "Version 0.0.9.post1 is installed" in finished.stderr, finished


def test_the_old_saver_loads_only_if_it_is_alone_in_ld_preload_and_run_warns():
    assert launch(OLD, "preloaded", []).stdout == "REG_FAILED\n"
    finished = launch(OLD, "preloaded", with_shim())
    assert finished.returncode != 0 and "cannot open shared object file" in finished.stderr, finished
    assert "Version 0.0.9.post1 is installed" in finished.stderr


@pytest.mark.parametrize("way", WAYS)
def test_an_upgrade_cures_it(way):
    assert_right_and_quiet(launch(NEW, way, with_shim()))


@pytest.mark.parametrize("way", WAYS)
def test_enable_cures_it(way):
    assert os.path.exists("/rig"), "This test changes /etc/ld.so.preload, so it runs only in the guest."
    subprocess.run([COMMAND, "enable"], check=True)
    try:
        assert_right_and_quiet(launch(OLD, way, with_shim()))
    finally:
        subprocess.run([COMMAND, "disable"], check=True)
