"""Moves GPU memory between two ranks with Mooncake's transfer engine. See README.md in this folder."""

import argparse
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "common"))

from mooncake.engine import TransferEngine
from transfer_check import Block, main

# Mooncake starts a thread for each region of a batch, and a thousand at once take minutes on few cores.
DEREGISTERED_AT_ONCE = 16


def check(call: str, status: int) -> None:
    if status != 0:
        sys.exit(f"{call} returned {status}")


class Mooncake:
    def __init__(self, options: argparse.Namespace) -> None:
        self.host = options.host
        self.engine = TransferEngine()
        check("initialize", self.engine.initialize(options.host, "P2PHANDSHAKE", "rdma", options.nic))

    def register(self, addresses: list[int], size: int) -> Any:
        self.local = addresses
        check("batch_register_memory", self.engine.batch_register_memory(addresses, [size] * len(addresses)))
        return f"{self.host}:{self.engine.get_rpc_port()}", addresses

    def connect(self, peer: Any) -> None:
        self.peer, self.remote = peer

    def transfer(self, writes: bool, blocks: list[Block]) -> None:
        move = self.engine.batch_transfer_sync_write if writes else self.engine.batch_transfer_sync_read
        local = [self.local[block.region] + block.local_offset for block in blocks]
        remote = [self.remote[block.region] + block.remote_offset for block in blocks]
        check("The transfer", move(self.peer, local, remote, [block.size for block in blocks]))

    def deregister(self) -> None:
        for first in range(0, len(self.local), DEREGISTERED_AT_ONCE):
            batch = self.local[first : first + DEREGISTERED_AT_ONCE]
            check("batch_unregister_memory", self.engine.batch_unregister_memory(batch))


if __name__ == "__main__":
    main(Mooncake, "cuda")
