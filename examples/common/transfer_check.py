"""Two ranks move scattered blocks between their GPU pools, and check every byte of both.

Each example gives `main` an engine for its client. The ranks take turns to write and to read. Both
compute the same plan from a fixed seed, so each knows what its pool must hold after each request.
"""

import argparse
import json
import random
import socket
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from gpu_memory import RUNTIMES, Pool

BLOCKS_PER_REGION = 2


class Block(NamedTuple):
    region: int
    local_offset: int
    remote_offset: int
    size: int


class Engine(Protocol):
    def register(self, addresses: list[int], size: int) -> Any:
        """Register these regions, and return what the peer needs, as JSON values."""

    def connect(self, peer: Any) -> None: ...

    def transfer(self, writes: bool, blocks: list[Block]) -> None: ...

    def deregister(self) -> None: ...


class Peer:
    """The side channel: one line of JSON each way."""

    def __init__(self, options: argparse.Namespace) -> None:
        if options.peer is None:
            with socket.create_server((options.host, options.port)) as server:
                connection, _ = server.accept()
        else:
            connection = self.dial(options.peer, options.port)
        self.incoming, self.outgoing = connection.makefile("r"), connection.makefile("w")

    @staticmethod
    def dial(host: str, port: int) -> socket.socket:
        deadline = time.monotonic() + 300
        while True:
            try:
                return socket.create_connection((host, port))
            except ConnectionRefusedError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def exchange(self, message: Any = None) -> Any:
        try:
            print(json.dumps(message), file=self.outgoing, flush=True)
            return json.loads(next(self.incoming))
        except (ConnectionError, StopIteration):
            sys.exit("The other rank has stopped.")


def parse_options(vendor: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--host", required=True, help="this rank's IP address")
    parser.add_argument("--peer", help="the first rank's IP address; leave it out on the first rank")
    parser.add_argument("--port", type=int, default=18500, help="the first rank's side-channel port")
    parser.add_argument("--nic", required=True, help="the RDMA device, such as mlx5_0")
    parser.add_argument("--vendor", type=str.lower, choices=RUNTIMES, default=vendor, help="whose GPU it is")
    parser.add_argument("--gpu", type=int, default=0, help="its index")
    parser.add_argument("--regions", type=int, default=4, help="how many regions to cut from the pool")
    parser.add_argument("--block", type=int, default=65536, help="the size of a block, in bytes")
    # Not a whole page, so that regions start at many different places within one.
    parser.add_argument("--guard", type=int, default=4608, help="the bytes left around each region")
    parser.add_argument("--requests", type=int, default=4, help="how many requests to make")
    parser.add_argument("--blocks", type=int, default=24, help="the most blocks in a request, one to a region")
    parser.add_argument("--pause", action="store_true", help="wait for a line of input once registered")
    options = parser.parse_args()
    if min(options.regions, options.block, options.guard, options.requests, options.blocks) < 1:
        parser.error("sizes and counts must be at least 1")
    return options


def plan_request(plan: random.Random, options: argparse.Namespace) -> list[Block]:
    regions = plan.sample(range(options.regions), min(options.regions, options.blocks))
    offsets = range(0, BLOCKS_PER_REGION * options.block, options.block)
    return [Block(region, plan.choice(offsets), plan.choice(offsets), options.block) for region in regions]


def main(make_engine: Callable[[argparse.Namespace], Engine], vendor: str) -> None:
    options = parse_options(vendor)
    rank, plan = int(options.peer is not None), random.Random(options.port)
    region_size = BLOCKS_PER_REGION * options.block
    starts = [options.guard + index * (region_size + options.guard) for index in range(options.regions)]
    expected = [bytearray(plan.randbytes(starts[-1] + region_size + options.guard)) for _ in range(2)]

    peer = Peer(options)
    pool = Pool(options.vendor, options.gpu, bytes(expected[rank]))
    engine = make_engine(options)
    peer.exchange()
    began = time.monotonic()
    engine.connect(peer.exchange(engine.register([pool.address + start for start in starts], region_size)))
    if options.pause:
        input(f"Registered {options.regions} regions. Press Enter.\n")

    for request in range(options.requests):
        initiator, writes, blocks = request % 2, request % 4 < 2, plan_request(plan, options)
        peer.exchange()
        if initiator == rank:
            engine.transfer(writes, blocks)
        peer.exchange()
        for block in blocks:
            local, remote = (
                memoryview(expected[side])[starts[block.region] + offset :][: block.size]
                for side, offset in ((initiator, block.local_offset), (1 - initiator, block.remote_offset))
            )
            target, source = (remote, local) if writes else (local, remote)
            target[:] = source
        if (actual := pool.read()) != expected[rank]:
            first = next(at for at, pair in enumerate(zip(actual, expected[rank], strict=True)) if pair[0] != pair[1])
            sys.exit(f"DATA_MISMATCH after request {request}: the pool is wrong from offset {first:#x}")

    peer.exchange()
    seconds = time.monotonic() - began
    engine.deregister()
    pool.free()
    print(
        f"DATA_OK: {options.requests} requests over {options.regions} regions in {seconds:.2f} s, every byte compared"
    )
