"""The released MORI on AMD's own HIP 7 and ROCr, real libibverbs and soft-RoCE."""

import signal

from expectations import assert_a_planted_offset_is_caught, assert_fails_without_the_shim, assert_the_shim_cures
from ranks import MORI

pytest_plugins = ["real_rocm"]


def test_it_aborts_without_the_shim():
    ranks = assert_fails_without_the_shim(MORI, "Bad address")
    assert -signal.SIGABRT in [rank.process.returncode for rank in ranks]


def test_it_delivers_the_right_bytes_with_the_shim():
    assert_the_shim_cures(MORI)


def test_a_planted_offset_is_caught():
    assert_a_planted_offset_is_caught(MORI)
