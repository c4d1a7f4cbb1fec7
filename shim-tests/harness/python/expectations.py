"""What a client's two ranks must show, on a mock GPU or a real runtime."""

from ranks import Client, Rank, dmabufs_in_the_kernel, finish, packets_sent, start, with_shim

REGIONS = 4
# Each rank starts one write and answers one read, of a 64 KiB block a region, in 1 KiB packets.
LEAST_PACKETS = 2 * REGIONS * 64


def rewrites(rank: Rank) -> int:
    on_gpu = [line for line in rank.trace() if line["gpu"]]
    assert all((line["route"], line["outcome"]) == ("dmabuf", "ok") for line in on_gpu), on_gpu
    return len({line["address"] for line in on_gpu})


def assert_all_succeeded(ranks: list[Rank]) -> None:
    for rank in ranks:
        assert rank.succeeded(), rank.output()
    assert dmabufs_in_the_kernel() == 0


def assert_the_shim_cures(client: Client) -> None:
    before = packets_sent()
    ranks = finish(start(client, with_shim()))
    assert_all_succeeded(ranks)
    assert [rewrites(rank) for rank in ranks] == [REGIONS, REGIONS]
    assert min(now - then for now, then in zip(packets_sent(), before, strict=True)) >= LEAST_PACKETS


def assert_fails_without_the_shim(client: Client, error: str) -> list[Rank]:
    ranks = finish(start(client, []))
    assert not any(rank.succeeded() for rank in ranks)
    assert any(error in rank.output() for rank in ranks), ranks[0].output()
    return ranks


def assert_a_planted_offset_is_caught(client: Client) -> None:
    # Without the offset, the kernel accepts only a region that starts a page.
    ranks = finish(start(client, ["env", "LD_PRELOAD=libdmabuf_shim.so"], "--guard", "4096", libraries="planted"))
    assert any("DATA_MISMATCH" in rank.output() for rank in ranks), ranks[0].output()
