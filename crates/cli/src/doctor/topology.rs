//! Checks of the PCIe path between the GPUs and the NICs.

use super::Status::{Unknown, Warning};
use super::{Check, TRUST_CHECK, about};
use crate::pairs::Pair;
use crate::sysfs;
use diagnosis::cures::IOMMU_PASS_THROUGH;
use diagnosis::mapping::{Mapping, NicPosition};
use diagnosis::pci::{self, PciPath};
use diagnosis::settings::Settings;
use diagnosis::{NicDriver, Size, kernel};
use jobs::GpuProbe;
use std::collections::BTreeSet;

pub fn check(gpus: &[GpuProbe], pairs: &[Pair], settings: &Settings) -> Vec<Check> {
    let places: Vec<_> = pairs.iter().map(Pair::places).collect();
    let mut checks = Vec::new();
    if !pairs.is_empty() {
        checks.extend([acs(&places), iommu(&places)]);
        checks.extend(large_regions(pairs));
    }
    // A coherent GPU's memory is not reached through its BAR.
    checks.extend(gpus.iter().filter(|gpu| !gpu.is_coherent).map(bar));
    checks.extend(
        pairs.iter().filter(|pair| pair.gpu.is_coherent).map(|pair| mapping(pair, settings)),
    );
    checks
}

fn acs(places: &[(PciPath, PciPath)]) -> Check {
    let bridges: BTreeSet<&str> =
        places.iter().flat_map(|(gpu, nic)| gpu.bridges_to(nic)).collect();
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
            about("ACS").is(Unknown, "no bridge is visible between a GPU and its NIC", TRUST_CHECK)
        }
        _ => about("ACS")
            .ok(format!("off on the {} bridges between the GPUs and their NICs", bridges.len())),
    }
}

fn iommu(places: &[(PciPath, PciPath)]) -> Check {
    let places: Vec<_> = places.iter().flat_map(|(gpu, nic)| [gpu, nic]).collect();
    let domains: Vec<_> =
        places.iter().filter_map(|place| place.read("iommu_group/type")).collect();
    if domains.iter().any(|domain| domain.starts_with("DMA")) {
        let detail =
            "it translates DMA: large registrations can use up its mappings and fail with ENOMEM";
        about("IOMMU").is(Warning, detail, &format!("Boot with {IOMMU_PASS_THROUGH}"))
    } else if !domains.is_empty() {
        about("IOMMU").ok("in pass-through")
    } else if places.iter().any(|place| !place.chain.is_empty())
        && sysfs::names_in("/sys/kernel/iommu_groups").is_empty()
    {
        about("IOMMU").ok("none is in use")
    } else {
        about("IOMMU").is(Unknown, "sysfs does not show how it treats these devices", TRUST_CHECK)
    }
}

fn large_regions(pairs: &[Pair]) -> Option<Check> {
    let is_translated = |pair: &&Pair| PciPath::of_nic(&pair.nic).iommu_translates();
    let mut translated = pairs.iter().filter(is_translated).peekable();
    translated.peek()?;
    let (subject, release) = (about("regions above 4 GiB"), kernel::release().unwrap_or_default());
    if !translated.any(|pair| NicDriver::may_use_large_blocks(&pair.nic)) {
        return Some(subject.ok("these NICs use no page large enough to be mapped wrongly"));
    }
    Some(match kernel::maps_large_blocks_rightly(&release) {
        true => subject.ok(format!("Linux {release} maps them rightly")),
        false => subject.is(
            Warning,
            format!("behind a translating IOMMU, Linux {release} can give them wrong addresses, with no error"),
            &format!(
                "Use Linux 7.1, 6.12.94, 6.1.176 or another kernel with commit 15fe76e23615, boot with {IOMMU_PASS_THROUGH}, or register at most \
                 4 GiB at a time (Mooncake: MC_MAX_MR_SIZE=4294967296)"
            ),
        ),
    })
}

fn mapping(pair: &Pair, settings: &Settings) -> Check {
    let (subject, (gpu, nic)) = (about(format!("mapping of {}", pair.gpu.id)), pair.places());
    let position = NicPosition::of(&nic, &gpu);
    let place = match position {
        NicPosition::UnderItsSwitch => "is under its switch",
        NicPosition::ThroughTheCpu => "reaches it through the CPU",
        NicPosition::Unknown => "is at an unknown place",
    };
    let choice = match (settings.cuda_mapping, position.first_choice()) {
        (Some(Mapping::Pcie), _) => "PCIe, by DMABUF_SHIM_CUDA_MAPPING",
        (Some(Mapping::Default), _) => "the default, by DMABUF_SHIM_CUDA_MAPPING",
        (None, Mapping::Pcie) => "PCIe, or the default if the driver refuses that",
        (None, Mapping::Default) => "the default",
    };
    let detail = format!("{choice}; {} {place}", pair.nic);
    match (position, settings.cuda_mapping) {
        (NicPosition::Unknown, _) => subject.is(Unknown, detail, TRUST_CHECK),
        (_, Some(forced)) if forced != position.first_choice() => {
            subject.is(Warning, detail, TRUST_CHECK)
        }
        _ => subject.ok(detail),
    }
}

fn bar(gpu: &GpuProbe) -> Check {
    let place = PciPath::of_gpu(gpu.pci_address.as_deref());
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
