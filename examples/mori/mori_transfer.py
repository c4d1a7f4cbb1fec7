"""Moves GPU memory between two ranks with MORI-IO. See README.md in this folder."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "common"))

from mori.io import BackendType, EngineDesc, IOEngine, IOEngineConfig, MemoryDesc, MemoryLocationType
from transfer_check import Block, main


class Mori:
    def __init__(self, options: argparse.Namespace) -> None:
        os.environ["MORI_RDMA_DEVICES"] = options.nic
        self.gpu = options.gpu
        self.engine = IOEngine(f"{options.host}-{os.getpid()}", IOEngineConfig(host=options.host, port=0))
        self.engine.create_backend(BackendType.RDMA)

    def register(self, addresses: list[int], size: int) -> Any:
        self.local = [self.engine.register_memory(at, size, self.gpu, MemoryLocationType.GPU) for at in addresses]
        return [descriptor.pack().hex() for descriptor in (self.engine.get_engine_desc(), *self.local)]

    def connect(self, peer: Any) -> None:
        engine, *regions = map(bytes.fromhex, peer)
        self.engine.register_remote_engine(EngineDesc.unpack(engine))
        self.remote = [MemoryDesc.unpack(region) for region in regions]

    def transfer(self, writes: bool, blocks: list[Block]) -> None:
        start = self.engine.write if writes else self.engine.read
        for region, local_offset, remote_offset, size in blocks:
            uid = self.engine.allocate_transfer_uid()
            status = start(self.local[region], local_offset, self.remote[region], remote_offset, size, uid)
            status.Wait()
            if not status.Succeeded():
                sys.exit(f"The transfer failed: {status.Message()}")

    def deregister(self) -> None:
        for region in self.local:
            self.engine.deregister_memory(region)


if __name__ == "__main__":
    main(Mori, "rocm")
