"""Empties PyTorch's cache under a registered tensor, and allocates it again.

Usage: shrink_and_grow.py keep|deregister, which says what becomes of the region meanwhile.
"""

import sys

import torch
from register_tensors import MIB, Nic

SIZE = 200 * MIB


def main(what: str) -> None:
    nic = Nic()
    cache = torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
    address = cache.data_ptr()
    region = nic.register(address, SIZE)
    if what == "deregister":
        nic.dereg_mr(region)
    del cache
    torch.cuda.empty_cache()
    print("asleep", file=sys.stderr, flush=True)
    cache = torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
    assert cache.data_ptr() == address, "the new tensor lies elsewhere"


if __name__ == "__main__":
    main(sys.argv[1])
