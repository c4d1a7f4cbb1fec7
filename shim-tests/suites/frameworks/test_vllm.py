"""vLLM's own scheduler and connectors, on each of its transports. Runs in the guest."""

import pytest
from frameworks import (
    Framework,
    assert_bad_address,
    assert_right_and_quiet,
    assert_stale_region_is_reported,
    assert_success_with_wrong_bytes,
)

TRANSPORTS = ["mooncake", "mori", "nixl"]
# vLLM does not start with both sleep mode and MoRIIO.
TRANSPORTS_THAT_SLEEP = ["mooncake", "nixl"]


@pytest.fixture(scope="module")
def vllm():
    framework = Framework("vllm")
    yield framework
    framework.stop()


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_whole_pool_is_right_with_the_shim(vllm, transport):
    assert_right_and_quiet(vllm.transfer(transport))


@pytest.mark.parametrize("transport", TRANSPORTS_THAT_SLEEP)
def test_it_deregisters_before_it_sleeps(vllm, transport):
    assert_right_and_quiet(vllm.transfer(transport, sleep="framework"))


@pytest.mark.parametrize("transport", TRANSPORTS_THAT_SLEEP)
def test_a_sleep_that_skips_that_step_gives_wrong_bytes_and_is_reported(vllm, transport):
    transfer = vllm.transfer(transport, sleep="unannounced")
    assert_success_with_wrong_bytes(transfer)
    assert_stale_region_is_reported(transfer)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_it_fails_without_the_shim(vllm, transport):
    assert_bad_address(vllm.transfer(transport, shim="none"))


# A CUDA export starts at the region's own page, where offset 0 is right.
@pytest.mark.parametrize("transport", ["mooncake", "mori"])
def test_a_planted_offset_is_caught(vllm, transport):
    assert_success_with_wrong_bytes(vllm.transfer(transport, shim="planted"))
