//! The payload, in Gb/s, that a pair's links can carry, going by sysfs.

use super::Pair;
use crate::record::{Host, Lanes, Nic, PcieLink};

/// The bytes that RoCE v2 adds to each packet on the wire, with the preamble and the gap.
const ROCE_OVERHEAD: f64 = 82.0;
const INFINIBAND_SHARE: f64 = 0.99;

/// The lesser of the port and the PCIe path. Where the path is unknown, the port alone counts.
pub fn of_pair(host: &Host, pair: Pair) -> Option<f64> {
    Some(of_port(pair.nic)?.min(of_pcie(host, pair).unwrap_or(f64::INFINITY)))
}

/// The far end of every measured flow is host memory, which its NIC reaches through the root complex.
pub fn of_far_end(host: &Host, nic: &Nic) -> Option<f64> {
    let links = nic.place.links.iter().filter(|_| host.knows_pcie_links_of(nic));
    Some(links.map(|link| link.trained.payload()).fold(of_port(nic)?, f64::min))
}

fn of_port(nic: &Nic) -> Option<f64> {
    let port = nic.port()?;
    let mtu = f64::from(port.mtu);
    let rate = nic.wiring.port_rate.or(nic.rate)?;
    Some(rate * if port.is_ethernet { mtu / (mtu + ROCE_OVERHEAD) } else { INFINIBAND_SHARE })
}

fn of_pcie(host: &Host, Pair { gpu, nic }: Pair) -> Option<f64> {
    if !host.knows_pcie_links_of(nic) {
        return None;
    }
    let of_nic = nic.place.links_towards(&gpu.place).map(|link| link.trained);
    // A coherent GPU is not reached by its own link.
    let of_gpu = gpu.place.links_towards(&nic.place).filter(|_| !gpu.probe.is_coherent);
    let of_gpu = of_gpu.map(PcieLink::under_load);
    of_nic.chain(of_gpu).map(Lanes::payload).reduce(f64::min)
}
