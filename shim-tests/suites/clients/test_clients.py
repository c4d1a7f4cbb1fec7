"""Released wheels, unmodified, as two processes on two soft-RoCE NICs. Runs in the guest."""

import subprocess
import time
from dataclasses import replace

import pytest
from expectations import (
    assert_a_planted_offset_is_caught,
    assert_all_succeeded,
    assert_fails_without_the_shim,
    assert_the_shim_cures,
    rewrites,
)
from ranks import MOONCAKE, MORI, NIXL, Client, dmabufs_in_the_kernel, finish, start, wait_until_registered, with_shim

# No ROCm build of NIXL is on PyPI. This hands mock ROCm memory to the CUDA build's plain path,
# and keeps UCX from copying it with the CPU, which a ROCm build knows not to do.
NIXL_PLAIN_PATH = replace(NIXL, vendor="rocm").using(NIXL_SEGMENT="DRAM", UCX_TLS="rc", UCX_ZCOPY_THRESH="1")
UCCL = Client("uccl", "uccl-0.1.1", "cuda", {"UCCL_P2P_RDMA_GID_INDEX": "1"}, python="3.12")

# Each client, and what it prints without the shim. None means that it works by itself.
MATRIX = {
    "mori-1.2.0": (replace(MORI, wheel="amd-mori-1.2.0"), "Bad address"),
    "mori-1.2.2": (MORI, "Bad address"),
    "mori-1.2.4": (replace(MORI, wheel="amd-mori-1.2.4"), None),
    "mooncake-0.3.5": (Client("mooncake", "mooncake-transfer-engine-0.3.5", "cuda"), "Bad address"),
    "mooncake-non-cuda": (MOONCAKE, "Bad address"),
    "mooncake-cuda": (
        Client("mooncake", "mooncake-transfer-engine-0.3.14", "cuda", {"WITH_NVIDIA_PEERMEM": "1"}),
        "Bad address",
    ),
    "mooncake-rocm": (
        Client("mooncake", "mooncake-transfer-engine-rocm-0.3.14", "rocm", {"MC_DISABLE_HIP": "1"}),
        "Bad address",
    ),
    "uccl-p2p": (UCCL, "ibv_reg_mr"),
    "nixl-plain-path-on-rocm-memory": (NIXL_PLAIN_PATH, "Bad address"),
    "nixl-cuda-with-broken-peermem": (NIXL.using(UCX_CUDA_COPY_DMABUF="no"), "Bad address"),
}


@pytest.fixture(autouse=True)
def peermem_that_does_not_work(request):
    if "broken-peermem" not in request.node.name:
        yield
        return
    pretend = "mount -t tmpfs tmpfs /sys/kernel/mm && install -D /dev/null /sys/kernel/mm/memory_peers/nv_mem/version"
    subprocess.run(pretend, shell=True, check=True)
    yield
    subprocess.run(["umount", "/sys/kernel/mm"], check=True)


@pytest.mark.parametrize("name", MATRIX)
def test_with_the_shim(name):
    assert_the_shim_cures(MATRIX[name][0])


@pytest.mark.parametrize("name", MATRIX)
def test_without_the_shim(name):
    client, error = MATRIX[name]
    if error is None:
        assert_all_succeeded(finish(start(client, [])))
    else:
        assert_fails_without_the_shim(client, error)


# All on ROCm memory: a CUDA export starts at the region's own page, where offset 0 is right.
@pytest.mark.parametrize(
    "client", [MORI, MOONCAKE, NIXL_PLAIN_PATH, replace(UCCL, vendor="rocm")], ids=lambda client: client.example
)
def test_a_planted_offset_is_caught(client):
    assert_a_planted_offset_is_caught(client)


def test_nixl_on_nvidia_uses_dmabuf_by_itself_and_the_shim_stays_out():
    ranks = start(NIXL, with_shim(), "--pause")
    wait_until_registered(ranks)
    assert dmabufs_in_the_kernel() >= 2
    assert_all_succeeded(finish(ranks))
    assert [rank.trace() for rank in ranks] == [[], []]


def test_eight_ranks_a_side_with_1952_live_regions():
    shape = ["--regions", "122", "--block", "2048", "--requests", "16", "--pause"]
    client = MOONCAKE.using(MOCK_GPUS="8")
    ranks = [rank for gpu in range(8) for rank in start(client, with_shim(), "--gpu", str(gpu), *shape)]
    wait_until_registered(ranks)
    assert sum(map(rewrites, ranks)) == 1952
    assert len({(line["nic"], line["gpu"]) for rank in ranks for line in rank.trace()}) == 16
    assert_all_succeeded(finish(ranks))


def test_1952_regions_in_one_batch_with_fewer_open_files():
    # On CUDA, each region is a dma-buf of its own.
    client = replace(MOONCAKE, vendor="cuda")
    ranks = start(client, with_shim(), "--regions", "1952", "--block", "2048", "--requests", "16", "--pause")
    wait_until_registered(ranks)
    assert ([rewrites(rank) for rank in ranks], dmabufs_in_the_kernel()) == ([1952, 1952], 2 * 1952)
    assert_all_succeeded(finish(ranks))


def test_mooncake_on_two_nics_shares_one_dmabuf_for_a_large_region():
    shape = ["--nic", "rxe0,rxe1", "--regions", "1", "--block", str(32 << 20), "--requests", "1", "--pause"]
    ranks = start(replace(MOONCAKE, vendor="cuda"), with_shim(), *shape)
    wait_until_registered(ranks)
    assert [sorted(line["nic"] for line in rank.trace()) for rank in ranks] == [["rxe0", "rxe1"]] * 2
    assert dmabufs_in_the_kernel() == len(ranks)
    assert_all_succeeded(finish(ranks))


TOOLS = {
    "ib_write_bw": ("ib_write_bw -x 1 -s 65536 -n 50 -F -d rxe{side}", " 65536      50 "),
    "ibv_rc_pingpong": ("ibv_rc_pingpong -g 1 -c -n 50 -d rxe{side}", "409600 bytes in"),
    # The connection manager reaches a local address only through that address's own NIC.
    "fi_pingpong": ("fi_pingpong -p verbs -e msg -c -I 20 -S 4096 -d rxe0", "4k      20      =20"),
}


@pytest.mark.parametrize("shim", [[], with_shim(), with_shim("--mode", "always", "--hook-dlsym")], ids=len)
@pytest.mark.parametrize("tool", TOOLS)
def test_debians_tools_on_host_memory(tool, shim):
    command, summary = TOOLS[tool]
    captured = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*shim, *command.format(side=0).split()], **captured) as server:
        try:
            while not subprocess.check_output(["ss", "--no-header", "--listening", "--tcp"]):
                assert server.poll() is None, server.stdout.read()
                time.sleep(0.1)
            client = subprocess.run([*shim, *command.format(side=1).split(), "192.0.2.1"], timeout=120, **captured)
            outputs = [client.stdout, server.communicate(timeout=60)[0]]
        finally:
            server.kill()
    assert (client.returncode, server.returncode) == (0, 0), outputs
    assert all(summary in output and "dmabuf-shim" not in output and "invalid" not in output for output in outputs)
