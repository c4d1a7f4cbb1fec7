"""Times 1,952 GPU registrations by released clients in the guest, with the shim and with a baseline."""

import re
import statistics
from dataclasses import replace

from ranks import COMMAND, MORI, Client, finish, start

ROUNDS = 5
# One request touches every region, because MORI registers a region only when it is first used.
SHAPE = ["--regions", "976", "--blocks", "976", "--block", "512", "--requests", "1"]


def seconds(client: Client, prefix: list[str]) -> float:
    ranks = finish(start(client, prefix, *SHAPE, libraries="interposer"))
    timings = [re.search(r"DATA_OK.* in ([\d.]+) s", rank.output()) for rank in ranks]
    was_served = all(("through dma-buf" in rank.output()) == (str(COMMAND) in prefix) for rank in ranks)
    if not (was_served and all(rank.succeeded() for rank in ranks)):
        raise RuntimeError(ranks[0].output())
    return max(float(timing[1]) for timing in timings if timing)


def compare(name: str, client: Client, baseline: list[str], mode: str) -> None:
    shim = ["env", "-u", "DMABUF_SHIM_TRACE", str(COMMAND), "run", "--mode", mode, "--"]
    rounds = [(seconds(client, baseline), seconds(client, shim)) for _ in range(ROUNDS)]
    without, with_shim = (sorted(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(with_shim) / statistics.median(without)
    print(f"{name}: {without} s; with the shim in {mode}: {with_shim} s; {ratio:.2f}x", flush=True)


if __name__ == "__main__":
    mooncake = Client("mooncake", "mooncake-transfer-engine-0.3.14", "cuda", {"WITH_NVIDIA_PEERMEM": "1"})
    interposed = ["env", "LD_PRELOAD=libminimal_interposer.so"]
    compare("Mooncake 0.3.14, a thread a region, under a minimal interposer", mooncake, interposed, "always")
    compare("MORI 1.2.4 on its own dma-buf path", replace(MORI, wheel="amd-mori-1.2.4"), [], "auto")
