//! Reads where a device sits on the PCI bus, and how the links on its way have trained.

use crate::record::{Lanes, PcieLink, Place};
use crate::sysfs;
use diagnosis::pci::PciPath;

pub fn read(path: PciPath) -> Place {
    let physical_function = path
        .chain
        .last()
        .and_then(|address| sysfs::link_target(format!("/sys/bus/pci/devices/{address}/physfn")));
    // A virtual function has no link of its own.
    let mut physical = path.clone();
    if let Some((last, function)) = physical.chain.last_mut().zip(physical_function.as_ref()) {
        last.clone_from(function);
    }
    // Below the root complex, a port and the device at the other end of its link take turns.
    let ends = physical.chain.get(1..).unwrap_or_default().rchunks_exact(2);
    Place {
        model: path.id(),
        numa_node: path.read("numa_node"),
        iommu_domain: path.read("iommu_group/type"),
        physical_model: physical_function.as_ref().and_then(|_| physical.id()),
        best_link: physical.chain.last().and_then(|address| lanes(address, "max")),
        physical_function,
        links: ends.filter_map(|ends| link(&ends[0], &ends[1])).collect(),
        path,
    }
}

fn link(port: &str, device: &str) -> Option<PcieLink> {
    let ours = lanes(device, "max")?;
    let ports = lanes(port, "max")?;
    let capable = Lanes { width: ours.width.min(ports.width), speed: ours.speed.min(ports.speed) };
    Some(PcieLink { device: device.into(), trained: lanes(device, "current")?, capable })
}

fn lanes(address: &str, kind: &str) -> Option<Lanes> {
    let read = |what| sysfs::read(format!("/sys/bus/pci/devices/{address}/{kind}_link_{what}"));
    let speed = read("speed")?.split_whitespace().next()?.parse().ok()?;
    Some(Lanes { width: read("width")?.parse().ok()?, speed })
}
