"""Holds the command's table of clients to what the released wheels really do. Runs in the guest."""

import json
import os
import subprocess
import time

import pytest
from ranks import COMMAND, MOONCAKE, MORI, NIXL, PATIENCE, TOP, start, stop, with_shim

SETTINGS = {"port", "pkey_index", "gid_index", "traffic_class", "service_level", "mtu"}
CLIENTS = {
    "mooncake-defaults": MOONCAKE,
    "mori-defaults": MORI,
    "nixl-defaults": NIXL,
    "mooncake-variables": MOONCAKE.using(
        NCCL_IB_GID_INDEX="2", MC_IB_TC="96.5", MC_IB_SL="3", MC_MTU="512", MC_IB_PCI_RELAXED_ORDERING="0"
    ),
    "mori-variables": MORI.using(
        MORI_IB_GID_INDEX="2", MORI_RDMA_TC="104", MORI_IO_TC="96", MORI_RDMA_SL="3", MORI_IB_PATH_MTU="512"
    ),
    "nixl-variables": NIXL.using(
        UCX_IB_GID_INDEX="2",
        UCX_IB_TRAFFIC_CLASS="96",
        UCX_IB_SL="3",
        UCX_IB_PATH_MTU="512",
        UCX_IB_PCI_RELAXED_ORDERING="no",
    ),
}


def ip(*commands):
    for n in 0, 1:
        for command in commands:
            subprocess.run(["/usr/sbin/ip", *command.format(n=n, host=n + 1).split()], check=True)


@pytest.fixture(scope="module")
def spy(tmp_path_factory):
    """Each NIC gets two private IPv4 addresses and a global IPv6 one, among which the clients choose differently."""
    library = tmp_path_factory.mktemp("spy") / "spy.so"
    source = TOP / "shim-tests/fixtures/programs/queue_pair_spy.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    others = ["10.0.0.{host}/24 dev net{n}", "10.0.1.{host}/24 dev net{n}", "2001:db8::{host}/64 dev net{n}"]
    ip("address del 192.0.2.{host}/24 dev net{n}", "address add 192.0.2.{host}/32 dev lo")
    time.sleep(1)
    ip(*(f"address add {address}" for address in others))
    yield library
    ip(*(f"address del {address}" for address in others), "address del 192.0.2.{host}/32 dev lo")
    time.sleep(1)
    ip("address add 192.0.2.{host}/24 dev net{n}")


def used_by(client):
    """The settings of the first rank's first connection."""
    ranks = start(client, with_shim())
    deadline = time.monotonic() + PATIENCE
    try:
        while True:
            used = {"relaxed_ordering": False}
            for line in ranks[0].output().splitlines():
                if line.startswith("spied ") and line.endswith("}"):
                    used |= json.loads(line.removeprefix("spied "))
            if used.keys() > SETTINGS:
                return used
            assert ranks[0].process.poll() is None and time.monotonic() < deadline, ranks[0].output()
            time.sleep(0.5)
    finally:
        stop(ranks)


@pytest.mark.parametrize("name", CLIENTS)
def test_check_predicts_what_the_wheel_uses(name, spy):
    client = CLIENTS[name]
    command = [COMMAND, "check", "--json", "--gpu", "cuda:0", "--nic", "rxe0", "--client", client.example]
    report = json.loads(subprocess.run(command, env=os.environ | client.variables, capture_output=True).stdout)
    assert report["pairs"][0]["clients"][client.example] == used_by(client.using(LD_PRELOAD=str(spy)))
