"""Mooncake's non-cuda wheel on AMD's own HIP and ROCr, real libibverbs and soft-RoCE."""

from expectations import assert_a_planted_offset_is_caught, assert_fails_without_the_shim, assert_the_shim_cures
from ranks import MOONCAKE

pytest_plugins = ["real_rocm"]


def test_it_fails_without_the_shim():
    assert_fails_without_the_shim(MOONCAKE, "Bad address")


def test_it_delivers_the_right_bytes_with_the_shim():
    assert_the_shim_cures(MOONCAKE)


def test_a_planted_offset_is_caught():
    assert_a_planted_offset_is_caught(MOONCAKE)
