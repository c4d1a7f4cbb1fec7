"""Moves GPU memory between two ranks with UCCL P2P. See README.md in this folder."""

import argparse
import atexit
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "common"))

from transfer_check import Block, main
from uccl.p2p import Endpoint


def checked(call: str, result: tuple[bool, Any]) -> Any:
    succeeded, value = result
    if not succeeded:
        sys.exit(f"{call} failed")
    return value


def exit_without_destructors(status: int) -> NoReturn:
    """UCCL 0.1.1's endpoint walks its connections as its own thread erases them, and can hang or crash."""
    sys.stdout.flush()
    os._exit(status)


class Bytes(NamedTuple):
    """As much of a tensor as UCCL looks at."""

    address: int
    size: int

    def data_ptr(self) -> int:
        return self.address

    def numel(self) -> int:
        return self.size

    def element_size(self) -> int:
        return 1


class Uccl:
    def __init__(self, options: argparse.Namespace) -> None:
        os.environ["UCCL_P2P_RDMA_DEV"] = options.nic
        self.endpoint = Endpoint(options.gpu)
        # Keeps the endpoint alive to the end. Only a run that fails gets as far as this handler.
        atexit.register(lambda _endpoint: exit_without_destructors(1), self.endpoint)
        self.endpoint.start_passive_accept()

    def register(self, addresses: list[int], size: int) -> Any:
        self.local = self.endpoint.register_memory([Bytes(address, size) for address in addresses])
        return self.endpoint.get_metadata().hex(), self.endpoint.get_serialized_descs(self.local).hex()

    def connect(self, peer: Any) -> None:
        metadata, regions = map(bytes.fromhex, peer)
        self.connection = checked("Connecting", self.endpoint.add_remote_endpoint(metadata))
        self.remote = self.endpoint.deserialize_descs(regions)

    def part(self, region: Any, offset: int, size: int) -> Any:
        (copy,) = self.endpoint.deserialize_descs(self.endpoint.get_serialized_descs([region]))
        copy.addr, copy.size, copy.mr_id = region.addr + offset, size, region.mr_id
        return copy

    def transfer(self, writes: bool, blocks: list[Block]) -> None:
        local = [self.part(self.local[block.region], block.local_offset, block.size) for block in blocks]
        remote = [self.part(self.remote[block.region], block.remote_offset, block.size) for block in blocks]
        started = self.endpoint.transfer(self.connection, "write" if writes else "read", local, remote)
        while not checked("The transfer", self.endpoint.poll_async(checked("The transfer", started))):
            time.sleep(0.001)

    def deregister(self) -> None:
        self.endpoint.deregister_memory(self.local)


if __name__ == "__main__":
    main(Uccl, "cuda")
    exit_without_destructors(0)
