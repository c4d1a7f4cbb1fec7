"""Moves GPU memory between two ranks with NIXL over UCX. See README.md in this folder."""

import argparse
import importlib
import os
import sys
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "common"))

from transfer_check import Block, main

nixl = importlib.import_module(os.environ.get("NIXL_PACKAGE", "nixl") + "._api")
# A build of UCX that does not know the GPU's vendor takes its memory only as DRAM.
SEGMENT = os.environ.get("NIXL_SEGMENT", "VRAM")


class Nixl:
    def __init__(self, options: argparse.Namespace) -> None:
        os.environ["UCX_NET_DEVICES"] = f"{options.nic}:1"
        self.gpu = options.gpu
        self.agent = nixl.nixl_agent(f"{options.host}-{os.getpid()}", nixl.nixl_agent_config(backends=["UCX"]))

    def register(self, addresses: list[int], size: int) -> Any:
        self.local = addresses
        self.registered = self.agent.register_memory([(at, size, self.gpu, "") for at in addresses], SEGMENT)
        return self.agent.get_agent_metadata().hex(), addresses, self.gpu

    def connect(self, peer: Any) -> None:
        metadata, self.remote, self.remote_gpu = peer
        self.peer = self.agent.add_remote_agent(bytes.fromhex(metadata))

    def transfer(self, writes: bool, blocks: list[Block]) -> None:
        local = [(self.local[block.region] + block.local_offset, block.size, self.gpu) for block in blocks]
        remote = [(self.remote[block.region] + block.remote_offset, block.size, self.remote_gpu) for block in blocks]
        sides = (self.agent.get_xfer_descs(side, SEGMENT) for side in (local, remote))
        request = self.agent.initialize_xfer("WRITE" if writes else "READ", *sides, self.peer)
        state = self.agent.transfer(request)
        while state == "PROC":
            time.sleep(0.001)
            state = self.agent.check_xfer_state(request)
        if state != "DONE":
            sys.exit(f"The transfer ended as {state}")
        self.agent.release_xfer_handle(request)

    def deregister(self) -> None:
        self.agent.deregister_memory(self.registered)


if __name__ == "__main__":
    main(Nixl, "rocm")
