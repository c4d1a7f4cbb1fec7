"""Times 1,952 GPU registrations in the guest: each client's own dma-buf path, and the shim's."""

import re
import statistics
from dataclasses import replace

from ranks import MORI, Client, finish, start, with_shim

ROUNDS = 5
# One request touches every region, because MORI registers a region only when it is first used.
SHAPE = ["--regions", "976", "--blocks", "976", "--block", "512", "--requests", "1"]


def seconds(client: Client, shim: list[str]) -> float:
    ranks = finish(start(client, shim, *SHAPE))
    timings = [re.search(r"DATA_OK.* in ([\d.]+) s", rank.output()) for rank in ranks]
    if not all(rank.succeeded() and len(rank.trace()) == (976 if shim else 0) for rank in ranks):
        raise RuntimeError(ranks[0].output())
    return max(float(timing[1]) for timing in timings if timing)


def compare(name: str, own: Client, plain: Client, mode: str) -> None:
    rounds = [(seconds(own, []), seconds(plain, with_shim("--mode", mode))) for _ in range(ROUNDS)]
    baseline, shim = (sorted(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(shim) / statistics.median(baseline)
    print(f"{name}, in seconds: its own path {baseline}, shim in {mode} {shim}; {ratio:.2f}x", flush=True)


if __name__ == "__main__":
    mori = replace(MORI, wheel="amd-mori-1.2.4")
    compare("MORI 1.2.4", mori, mori, "auto")
    mooncake = Client("mooncake", "mooncake-transfer-engine-0.3.14", "cuda")
    own, plain = mooncake.using(WITH_NVIDIA_PEERMEM="0"), mooncake.using(WITH_NVIDIA_PEERMEM="1")
    # Mooncake's own dma-buf path takes a batch in turn, but its plain path starts a thread a region.
    compare("Mooncake 0.3.14, one thread", own, plain.using(MC_MAX_CONCURRENT_REG_MR="1"), "always")
    compare("Mooncake 0.3.14, a thread a region", own, plain, "always")
