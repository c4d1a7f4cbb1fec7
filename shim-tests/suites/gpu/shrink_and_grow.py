"""Empties PyTorch's cache under a registered tensor, and allocates it again.

Usage: shrink_and_grow.py keep|deregister, which says what becomes of the region meanwhile.
"""

import sys

import torch
from register_tensors import MIB, Nic, free_vram

SIZE = 200 * MIB


def main(what: str) -> None:
    torch.empty(1, device="cuda")
    nic, before = Nic(), free_vram()
    cache = torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
    address = cache.data_ptr()
    region = nic.register(address, SIZE)
    key = nic.key_of(region)
    if what == "deregister":
        nic.dereg_mr(region)
    del cache
    vram = "free" if free_vram() > before - SIZE // 2 else "held"
    print(f"the region is {'alive' if nic.has_key(key) else 'ended'}, and its VRAM is {vram}")
    print("asleep", file=sys.stderr, flush=True)
    cache = torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
    assert cache.data_ptr() == address, "the new tensor lies elsewhere"


if __name__ == "__main__":
    main(sys.argv[1])
