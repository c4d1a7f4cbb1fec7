//! Findings about the PCIe path between the GPUs and the NICs.

use super::Status::{Unknown, Warning};
use super::{Code, Finding, Subject, Symptom, TRUST_CHECK, about};
use crate::judge::cures;
use crate::plan::Pair;
use crate::record::{Gpu, Host, Inventory};
use diagnosis::mapping::{Mapping, NicPosition};
use diagnosis::settings::Settings;
use diagnosis::{Cause, Size, kernel};
use std::collections::BTreeSet;

const NO_ROOM: Symptom = Symptom::RefusedFor(Cause::MappingExhausted);

pub fn findings(Inventory { host, gpus, .. }: &Inventory, pairs: &[Pair]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !pairs.is_empty() {
        findings.extend([acs(host, pairs), iommu(host, pairs)]);
        findings.extend(large_regions(host, pairs));
    }
    // A coherent GPU's memory is not reached through its BAR.
    findings.extend(gpus.iter().filter(|gpu| !gpu.probe.is_coherent).map(|gpu| bar(host, gpu)));
    findings.extend(
        pairs
            .iter()
            .filter(|pair| pair.gpu.probe.is_coherent)
            .map(|pair| mapping(pair, &host.settings())),
    );
    findings
}

fn acs(host: &Host, pairs: &[Pair]) -> Finding {
    let bridges: BTreeSet<&str> = pairs
        .iter()
        .flat_map(|pair| pair.gpu.place.path.bridges_to(&pair.nic.place.path))
        .collect();
    let those = |state| {
        Vec::from_iter(
            bridges.iter().copied().filter(|bridge| host.acs.get(*bridge).copied() == state),
        )
    };
    match (those(Some(true)), those(None)) {
        (redirecting, _) if redirecting.is_empty() && host.is_virtual_machine => {
            about(Code::Acs, "ACS").is(Unknown, "a VM cannot see the host's bridges", TRUST_CHECK)
        }
        (redirecting, _) if !redirecting.is_empty() => {
            about(Code::Acs, "ACS").explaining(&[Symptom::Unreachable]).is(
                Warning,
                format!(
                    "on at {}: GPU transfers will likely be slow, end with status 4, or hang",
                    redirecting.join(", ")
                ),
                cures::for_acs(host),
            )
        }
        (_, unreadable) if !unreadable.is_empty() => about(Code::Acs, "ACS").is(
            Unknown,
            "the bridges' settings cannot be read",
            "Run this as root on the host",
        ),
        _ if bridges.is_empty() => about(Code::Acs, "ACS").is(
            Unknown,
            "no bridge is visible between a GPU and its NIC",
            TRUST_CHECK,
        ),
        _ => about(Code::Acs, "ACS")
            .ok(format!("off on the {} bridges between the GPUs and their NICs", bridges.len())),
    }
}

fn iommu(host: &Host, pairs: &[Pair]) -> Finding {
    let places: Vec<_> = pairs.iter().flat_map(|pair| [&pair.gpu.place, &pair.nic.place]).collect();
    if places.iter().any(|place| place.iommu_translates()) {
        let detail =
            "it translates DMA: large registrations can use up its mappings and fail with ENOMEM";
        about(Code::Iommu, "IOMMU").explaining(&[NO_ROOM, Symptom::Unreachable]).is(
            Warning,
            detail,
            cures::for_translating_iommu(host),
        )
    } else if places.iter().any(|place| place.iommu_domain.is_some()) {
        about(Code::Iommu, "IOMMU").ok("in pass-through")
    } else if places.iter().any(|place| place.address().is_some()) && !host.has_iommu_groups {
        about(Code::Iommu, "IOMMU").ok("none is in use")
    } else {
        about(Code::Iommu, "IOMMU").is(
            Unknown,
            "sysfs does not show how it treats these devices",
            TRUST_CHECK,
        )
    }
}

fn large_regions(host: &Host, pairs: &[Pair]) -> Option<Finding> {
    let mut translated = pairs.iter().filter(|pair| pair.nic.place.iommu_translates()).peekable();
    translated.peek()?;
    let subject = about(Code::IommuBug, "regions above 4 GiB")
        .explaining(&[Symptom::WrongBytes, Symptom::RefusedFor(Cause::LargeBehindIommu)]);
    let release = &host.kernel_release;
    if !translated.any(|pair| pair.nic.may_use_large_blocks) {
        return Some(subject.ok("these NICs use no page large enough to be mapped wrongly"));
    }
    Some(match kernel::maps_large_blocks_rightly(release) {
        true => subject.ok(format!("Linux {release} maps them correctly")),
        false if host.settings().kernel_has_iommu_fix => {
            subject.ok(format!("Linux {release} maps them correctly, by DMABUF_SHIM_KERNEL_HAS_IOMMU_FIX"))
        }
        false => subject.is(
            Warning,
            format!(
                "behind a translating IOMMU, Linux {release} can give them wrong addresses, so the shim refuses the \
                 few that start at a multiple of 4 GiB"
            ),
            Cause::LargeBehindIommu.cure(),
        ),
    })
}

fn mapping(pair: &Pair, settings: &Settings) -> Finding {
    let subject = about(Code::CudaMapping, format!("mapping of {}", pair.gpu.name()))
        .on(Subject::of_pair(*pair));
    let subject = subject.explaining(&[Symptom::Unreachable, Symptom::WrongBytes]);
    let position = NicPosition::of(&pair.nic.place.path, &pair.gpu.place.path);
    let place = match position {
        NicPosition::UnderItsSwitch => "is under its switch",
        NicPosition::ThroughTheCpu => "reaches it through the CPU",
        NicPosition::Unknown => "is at an unknown place",
    };
    let choice = match (settings.cuda_mapping, position.first_choice()) {
        (Some(Mapping::Pcie), _) => "PCIe, by DMABUF_SHIM_CUDA_MAPPING",
        (Some(Mapping::Default), _) => "the default, by DMABUF_SHIM_CUDA_MAPPING",
        (None, Mapping::Pcie) => {
            "PCIe, or the default if the driver says that the NIC is elsewhere"
        }
        (None, Mapping::Default) => "the default",
    };
    let detail = format!("{choice}; {} {place}", pair.nic.name);
    match (position, settings.cuda_mapping) {
        (NicPosition::Unknown, _) => subject.is(Unknown, detail, TRUST_CHECK),
        (_, Some(forced)) if forced != position.first_choice() => {
            subject.is(Warning, detail, TRUST_CHECK)
        }
        _ => subject.ok(detail),
    }
}

fn bar(host: &Host, gpu: &Gpu) -> Finding {
    let subject = about(Code::Bar1, format!("BAR1 of {}", gpu.name()))
        .on(Subject::of_gpu(gpu))
        .explaining(&[NO_ROOM]);
    match (gpu.largest_bar, gpu.probe.capacity) {
        (Some(bar), Some(vram)) if bar < vram => subject.is(
            Warning,
            format!(
                "{} for {} of VRAM: registering more than that likely fails with ENOMEM",
                Size(bar),
                Size(vram)
            ),
            cures::for_small_bar(host),
        ),
        (Some(bar), Some(vram)) => subject.ok(format!("{} for {} of VRAM", Size(bar), Size(vram))),
        _ => subject.is(
            Unknown,
            "sysfs does not show its size",
            "Measure it with `dmabuf-shim loopback --sweep`",
        ),
    }
}
