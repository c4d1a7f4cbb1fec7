"""Debian 13's UCX, which is NIXL's back end, with its own ROCm module on the real ROCr and soft-RoCE."""

import subprocess

from ranks import TOP, with_shim

pytest_plugins = ["real_rocm"]


def transfer(*prefix):
    return subprocess.run([*prefix, TOP / "target/ucx_transfer"], capture_output=True, text=True, timeout=200)


def test_it_fails_without_the_shim():
    finished = transfer()
    assert finished.returncode == 1 and "Bad address" in finished.stdout, finished


def test_it_delivers_the_right_bytes_with_the_shim():
    finished = transfer(*with_shim())
    assert finished.returncode == 0 and "DATA_OK" in finished.stdout, finished
    assert "of ROCm memory" in finished.stderr


def test_a_planted_offset_is_caught():
    finished = transfer("env", "-C", TOP, "LD_PRELOAD=target/mocks/planted/libdmabuf_shim.so")
    assert "DATA_MISMATCH" in finished.stdout, finished
