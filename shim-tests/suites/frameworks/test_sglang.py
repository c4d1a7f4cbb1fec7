"""SGLang's own KV-transfer code, on each of its transports. Runs in the guest."""

import pytest
from frameworks import (
    Framework,
    assert_bad_address,
    assert_right_and_quiet,
    assert_stale_region_is_reported,
    assert_success_with_wrong_bytes,
)

TRANSPORTS = ["mooncake", "mori", "nixl"]


@pytest.fixture(scope="module")
def sglang():
    framework = Framework("sglang")
    yield framework
    framework.stop()


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_whole_pool_is_right_with_the_shim(sglang, transport):
    assert_right_and_quiet(sglang.transfer(transport))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_it_fails_without_the_shim(sglang, transport):
    assert_bad_address(sglang.transfer(transport, shim="none"))


# A CUDA export starts at the region's own page, where offset 0 is right.
@pytest.mark.parametrize("transport", ["mooncake", "mori"])
def test_a_planted_offset_is_caught(sglang, transport):
    assert_success_with_wrong_bytes(sglang.transfer(transport, shim="planted"))


def test_it_deregisters_from_mooncake_before_it_sleeps(sglang):
    assert_right_and_quiet(sglang.transfer("mooncake", sleep="framework"))


def test_a_sleep_with_mori_gives_wrong_bytes_and_is_reported(sglang):
    transfer = sglang.transfer("mori", sleep="framework")
    assert_success_with_wrong_bytes(transfer)
    assert_stale_region_is_reported(transfer)


def test_a_sleep_with_nixl_leaves_stale_regions_and_is_reported(sglang):
    assert_stale_region_is_reported(sglang.transfer("nixl", sleep="framework"))
