//! Checks of the PCIe path between the GPUs and the NICs.

use super::Status::{Unknown, Warning};
use super::{Check, TRUST_LOOPBACK, about, host};
use diagnosis::Size;
use diagnosis::pci::{self, Place};
use jobs::GpuFacts;
use jobs::NicFacts;
use std::collections::BTreeSet;

pub fn check(gpus: &[GpuFacts], nics: &[NicFacts]) -> Vec<Check> {
    let of_gpu = |gpu: &GpuFacts| Place::of_gpu(gpu.pci_address.as_deref());
    let places: Vec<_> =
        gpus.iter().map(of_gpu).chain(nics.iter().map(|nic| Place::of_nic(&nic.name))).collect();
    [acs(&places), iommu(&places)]
        .into_iter()
        .chain(gpus.iter().map(|gpu| bar(gpu, &of_gpu(gpu))))
        .collect()
}

fn acs(places: &[Place]) -> Check {
    let bridges: BTreeSet<&str> =
        places.iter().flat_map(Place::bridges).map(String::as_str).collect();
    let those = |state| {
        bridges
            .iter()
            .copied()
            .filter(|bridge| pci::redirects_peer_traffic(bridge) == state)
            .collect::<Vec<_>>()
    };
    match (those(Some(true)), those(None)) {
        (redirecting, _) if !redirecting.is_empty() => about("ACS").is(
            Warning,
            format!(
                "on at {}: GPU transfers will likely be slow, end with status 4, or hang",
                redirecting.join(", ")
            ),
            "On bare metal, turn it off in the firmware, or with `setpci -s BRIDGE ECAP_ACS+6.w=0`",
        ),
        (_, unreadable) if !unreadable.is_empty() => about("ACS").is(
            Unknown,
            "the bridges' settings cannot be read",
            "Run this as root on the host",
        ),
        _ if bridges.is_empty() => {
            about("ACS").is(Unknown, "no bridge is visible above a GPU or NIC", TRUST_LOOPBACK)
        }
        _ => {
            about("ACS").ok(format!("off on the {} bridges above the GPUs and NICs", bridges.len()))
        }
    }
}

fn iommu(places: &[Place]) -> Check {
    let domains: Vec<_> =
        places.iter().filter_map(|place| place.read("iommu_group/type")).collect();
    if domains.iter().any(|domain| domain.starts_with("DMA")) {
        let detail =
            "it translates DMA: large registrations can use up its mappings and fail with ENOMEM";
        about("IOMMU").is(Warning, detail, "Boot with iommu=pt")
    } else if !domains.is_empty() {
        about("IOMMU").ok("in pass-through")
    } else if places.iter().any(|place| !place.chain.is_empty())
        && host::names_in("/sys/kernel/iommu_groups").is_empty()
    {
        about("IOMMU").ok("none is in use")
    } else {
        about("IOMMU").is(
            Unknown,
            "sysfs does not show how it treats these devices",
            TRUST_LOOPBACK,
        )
    }
}

fn bar(gpu: &GpuFacts, place: &Place) -> Check {
    let subject = about(format!("BAR1 of {}", gpu.id));
    match (place.largest_bar(), gpu.capacity) {
        (Some(bar), Some(vram)) if bar < vram => subject.is(
            Warning,
            format!(
                "{} for {} of VRAM: registering more than that likely fails with ENOMEM",
                Size(bar),
                Size(vram)
            ),
            "Turn on Resizable BAR and Above 4G Decoding in the firmware",
        ),
        (Some(bar), Some(vram)) => subject.ok(format!("{} for {} of VRAM", Size(bar), Size(vram))),
        _ => subject.is(
            Unknown,
            "sysfs does not show its size",
            "Measure it with `dmabuf-shim loopback --sweep`",
        ),
    }
}
