//! Whether the kernel lets a NIC reach a GPU directly. The rules are read from `drivers/pci/p2pdma.c`.

use crate::kernel;
use crate::pci::{self, PciPath};

const AMD: u32 = 0x1022;
const INTEL: u32 = 0x8086;
/// The host bridges of Xeons from Skylake on, as the kernel lists them.
const LISTED_INTEL_BRIDGES: [u32; 6] = [0x2020, 0x2030, 0x2031, 0x2032, 0x2033, 0x09a2];

/// Whether the path may cross a host bridge that the kernel does not trust with peer traffic. Each
/// release lists more bridges, so this is a reason to warn and never to refuse. It is false if
/// sysfs does not show the devices.
pub fn may_be_forbidden(gpu: &PciPath, nic: &PciPath) -> bool {
    let is_unlisted = |place: &PciPath| match place.host_bridge_id() {
        None | Some((AMD, _)) => false,
        Some((vendor, device)) => vendor != INTEL || !LISTED_INTEL_BRIDGES.contains(&device),
    };
    let may_redirect = |bridge: &&str| pci::redirects_peer_traffic(bridge) != Some(false);
    let may_cross_the_cpu =
        || !gpu.shares_a_bridge(nic) || gpu.bridges_to(nic).iter().any(may_redirect);
    let are_visible = !gpu.chain.is_empty() && !nic.chain.is_empty();
    are_visible
        && (is_unlisted(gpu) || is_unlisted(nic))
        && !kernel::cpu_is_amds()
        && may_cross_the_cpu()
}
