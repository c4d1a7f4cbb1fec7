"""SGLang's KV managers, and vLLM's scheduler and connectors, on each of their transports. Runs in the guest."""

import pytest
from frameworks import (
    Framework,
    assert_bad_address,
    assert_error_and_no_wrong_bytes,
    assert_right_and_quiet,
    assert_stale_region_is_reported,
    assert_success_with_wrong_bytes,
)

TRANSPORTS = ["mooncake", "mori", "nixl"]


@pytest.fixture(scope="class")
def framework(request):
    started = Framework(request.cls.name)
    yield started
    started.stop()


class EveryFramework:
    @pytest.mark.parametrize("transport", TRANSPORTS)
    def test_the_whole_pool_is_right_with_the_shim(self, framework, transport):
        assert_right_and_quiet(framework.transfer(transport))


# The served model has the cases without the shim and with a planted offset.
class TestSglang(EveryFramework):
    name = "sglang"

    def test_it_deregisters_from_mooncake_before_it_sleeps(self, framework):
        assert_right_and_quiet(framework.transfer("mooncake", sleep="framework"))

    # SGLang asks its NIXL transport to register again, but that skips every address that it knows.
    @pytest.mark.parametrize("transport", ["mori", "nixl"])
    def test_a_sleep_that_keeps_the_old_keys_gives_an_error_and_is_reported(self, framework, transport):
        transfer = framework.transfer(transport, sleep="framework")
        assert_error_and_no_wrong_bytes(transfer)
        assert_stale_region_is_reported(transfer)


# vLLM does not start with both sleep mode and MoRIIO.
class TestVllm(EveryFramework):
    name = "vllm"

    @pytest.mark.parametrize("transport", TRANSPORTS)
    def test_it_fails_without_the_shim(self, framework, transport):
        assert_bad_address(framework.transfer(transport, shim="none"))

    # A CUDA export starts at the region's own page, where offset 0 is right.
    @pytest.mark.parametrize("transport", ["mooncake", "mori"])
    def test_a_planted_offset_is_caught(self, framework, transport):
        assert_success_with_wrong_bytes(framework.transfer(transport, shim="planted"))

    @pytest.mark.parametrize("transport", ["mooncake", "nixl"])
    def test_it_deregisters_before_it_sleeps(self, framework, transport):
        assert_right_and_quiet(framework.transfer(transport, sleep="framework"))

    @pytest.mark.parametrize("transport", ["mooncake", "nixl"])
    def test_a_sleep_that_skips_that_step_gives_an_error_and_is_reported(self, framework, transport):
        transfer = framework.transfer(transport, sleep="unannounced")
        assert_error_and_no_wrong_bytes(transfer)
        assert_stale_region_is_reported(transfer)
