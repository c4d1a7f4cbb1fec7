//! Where devices sit on the PCI bus, from sysfs.

use serde::{Deserialize, Serialize};
use std::fs;

const EXTENDED_CAPABILITIES: usize = 0x100;
const ACS_CAPABILITY: u32 = 0x000d;
/// The ACS bits that send peer traffic through the CPU: request redirect, completion redirect and
/// egress control.
const ACS_REDIRECTS: u32 = 0x2c;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PciPath {
    /// The root complex, each bridge, and then the device.
    pub chain: Vec<String>,
}

fn device_file(address: &str, name: &str) -> String {
    format!("/sys/bus/pci/devices/{address}/{name}")
}

/// The PCI addresses among the names in a folder.
pub(crate) fn addresses_in(folder: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.contains(':'))
}

fn shared_length(ours: &[String], theirs: &[String]) -> usize {
    ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count()
}

impl PciPath {
    pub fn of_gpu(address: Option<&str>) -> Self {
        let Some(address) = address else { return Self { chain: Vec::new() } };
        let place = Self::behind(&format!("/sys/bus/pci/devices/{address}"));
        match address.rsplit_once('.') {
            // A partition of an AMD GPU has its number as the PCI function, and sysfs has only
            // function 0.
            Some((device, function)) if place.chain.is_empty() && function != "0" => {
                Self::of_gpu(Some(&format!("{device}.0")))
            }
            _ => place,
        }
    }

    pub fn of_nic(name: &str) -> Self {
        Self::behind(&format!("/sys/class/infiniband/{name}"))
    }

    fn behind(link: &str) -> Self {
        let target = fs::read_link(link).unwrap_or_default();
        let parts = target.iter().map(|part| part.to_string_lossy().into_owned());
        let mut chain: Vec<_> = parts.filter(|part| part.contains(':')).collect();
        // Hyper-V puts ACPI devices above the root complex, and their names have a colon too.
        let root = chain.iter().rposition(|part| part.starts_with("pci"));
        chain.drain(..root.unwrap_or(0));
        Self { chain }
    }

    pub fn read(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(device_file(self.chain.last()?, name)).ok()?.trim().into())
    }

    /// The vendor and device ids.
    pub fn id(&self) -> Option<(u32, u32)> {
        let number = |name| u32::from_str_radix(self.read(name)?.trim_start_matches("0x"), 16).ok();
        Some((number("vendor")?, number("device")?))
    }

    /// The kernel knows a host bridge by the first device on its root bus.
    pub fn host_bridge_id(&self) -> Option<(u32, u32)> {
        let root_bus = self.chain.first()?.strip_prefix("pci")?;
        let first = addresses_in("/sys/bus/pci/devices")
            .filter(|address| address.starts_with(root_bus))
            .min()?;
        Self { chain: vec![first] }.id()
    }

    pub fn iommu_translates(&self) -> bool {
        self.read("iommu_group/type").is_some_and(|domain| domain.starts_with("DMA"))
    }

    pub fn has_iommu_group(&self) -> bool {
        self.chain
            .last()
            .is_some_and(|address| fs::read_link(device_file(address, "iommu_group")).is_ok())
    }

    /// NVIDIA's driver compares the groups' pointers, so with no IOMMU any two devices match.
    pub fn shares_iommu_group(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (self.chain.last(), other.chain.last()) else {
            return false;
        };
        let group = |address| {
            let link = fs::read_link(device_file(address, "iommu_group")).ok()?;
            link.file_name().map(ToOwned::to_owned)
        };
        group(ours) == group(theirs)
    }

    /// Whether the two lie under one root port, so that their traffic need not cross the CPU.
    pub fn shares_a_bridge(&self, other: &Self) -> bool {
        shared_length(self.bridges(), other.bridges()) > 0
    }

    /// How many of the root complex and the bridges the two have in common.
    pub fn shared_depth(&self, other: &Self) -> usize {
        shared_length(&self.chain, &other.chain)
    }

    /// The bridges that traffic between the two crosses: each side's own, and the one where they meet.
    pub fn bridges_to<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let shared = shared_length(self.bridges(), other.bridges());
        let ours = &self.bridges()[shared.saturating_sub(1)..];
        ours.iter().chain(&other.bridges()[shared..]).map(String::as_str).collect()
    }

    pub fn bridges(&self) -> &[String] {
        self.chain.get(1..self.chain.len().saturating_sub(1)).unwrap_or_default()
    }

    /// The size of the largest BAR, through which a NIC reaches VRAM: BAR1 on NVIDIA, BAR0 on AMD.
    pub fn largest_bar(&self) -> Option<u64> {
        let length = |line: &str| {
            let mut bounds = line
                .split_whitespace()
                .map(|number| u64::from_str_radix(number.trim_start_matches("0x"), 16).ok());
            let start = bounds.next()??;
            let end = bounds.next()??;
            end.checked_sub(start).filter(|&span| span > 0)?.checked_add(1)
        };
        self.read("resource")?.lines().take(6).filter_map(length).max()
    }
}

/// Whether ACS on this bridge sends peer traffic through the CPU. The answer is `None` if the
/// extended configuration space cannot be read, which takes root.
pub fn redirects_peer_traffic(bridge: &str) -> Option<bool> {
    let config = fs::read(device_file(bridge, "config")).ok()?;
    let word = |at: usize| Some(u32::from_le_bytes(*config.get(at..)?.first_chunk()?));
    let mut at = EXTENDED_CAPABILITIES;
    // The walk is bounded, because a broken device's list of capabilities may loop.
    for _ in 0..1024 {
        let header = word(at)?;
        if header & 0xffff == ACS_CAPABILITY {
            return Some(word(at + 4)? >> 16 & ACS_REDIRECTS != 0);
        }
        at = (header >> 20) as usize;
        if at < EXTENDED_CAPABILITIES {
            break;
        }
    }
    Some(false)
}
