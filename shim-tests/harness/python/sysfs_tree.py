"""Lays out the sysfs of a node on which each GPU has its rails under a PCIe switch of its own."""

import itertools
import os
from pathlib import Path

PORT_COUNTERS = "link_downed link_error_recovery symbol_error port_rcv_errors port_xmit_discards port_xmit_data"
DRIVER_COUNTERS = "local_ack_timeout_err packet_seq_err out_of_sequence roce_adp_retrans out_of_buffer lifespan"
LINK = {f"{kind}_link_speed": "32.0 GT/s PCIe" for kind in ("current", "max")} | {
    f"{kind}_link_width": "16" for kind in ("current", "max")
}
AER = {"aer_dev_correctable": "TOTAL_ERR_COR 0", "aer_dev_fatal": "TOTAL_ERR_FATAL 0"}


def put(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def lay_out(root: Path, gpus: int, rails_for_each: int, other_functions: int = 0) -> None:
    """The rails are mlx5_0 and so on. A real server also has hundreds of functions of its CPUs'."""
    numbers, rails = itertools.count(1), itertools.count()

    def device(parent: Path, kind: str, vendor: str) -> Path:
        number = next(numbers)
        folder = parent / f"{number // 256:04x}:{number % 256:02x}:00.0"
        put(folder, {"class": kind, "vendor": vendor, "device": "0x1021", "numa_node": "0"} | LINK | AER)
        link(root / "sys/bus/pci/devices" / folder.name, folder)
        return folder

    def bridge(parent: Path) -> Path:
        return device(parent, "0x060400", "0x1000")

    root_bus = root / "sys/devices/pci0000:00"
    for _ in range(gpus):
        switch = bridge(bridge(root_bus))
        device(bridge(switch), "0x030200", "0x10de")
        for rail in itertools.islice(rails, rails_for_each):
            card = device(bridge(switch), "0x020700", "0x15b3")
            nic = card / f"infiniband/mlx5_{rail}"
            put(nic / "ports/1", {"state": "4: ACTIVE", "rate": "400 Gb/sec", "link_layer": "Ethernet"})
            put(nic / "ports/1/counters", dict.fromkeys(PORT_COUNTERS.split(), "0"))
            put(nic / "ports/1/hw_counters", dict.fromkeys(DRIVER_COUNTERS.split(), "0"))
            put(card / f"net/eth{rail}", {"speed": "400000", "carrier_down_count": "1"})
            link(nic / "device", card)
            link(root / "sys/class/infiniband" / nic.name, nic)
    for _ in range(other_functions):
        device(root_bus, "0x088000", "0x8086")
    put(root / "proc/sys/kernel", {"random/boot_id": "first", "osrelease": "7.1.0"})
