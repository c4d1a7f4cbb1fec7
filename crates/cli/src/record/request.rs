//! What the user asked of one node.

use super::{Baseline, Gpu, Nic};
use jobs::GpuId;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Request {
    pub selection: Selection,
    pub expected: Expectations,
    /// The size of the large region to try.
    pub size: Option<usize>,
    pub measures_bandwidth: bool,
    pub minimum: Minimum,
    #[serde(default)]
    pub baseline: Option<Box<Baseline>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Client {
    Mooncake,
    Mori,
    /// NIXL on UCX.
    Nixl,
    /// NCCL or RCCL.
    Nccl,
}

impl Client {
    pub const ALL: [Self; 4] = [Self::Mooncake, Self::Mori, Self::Nixl, Self::Nccl];

    /// The name in options and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mooncake => "mooncake",
            Self::Mori => "mori",
            Self::Nixl => "nixl",
            Self::Nccl => "nccl",
        }
    }
}

/// The devices that the user has named. An empty list stands for the default.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub gpus: Vec<GpuName>,
    pub nics: Vec<NicName>,
    pub all_pairs: bool,
    /// The PCI addresses of the baseline's rails, which stay rails however the node looks now.
    #[serde(default)]
    pub known_rails: Vec<String>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Expectations {
    pub gpus: Option<usize>,
    pub rails: Option<usize>,
    /// In Gb/s.
    pub rate: Option<f64>,
}

/// The least bandwidth that passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Minimum {
    pub gbps: Option<f64>,
    pub percent_of_ceiling: Option<f64>,
}

impl Minimum {
    /// The minimum that only a rate which meets both meets.
    pub fn and(self, other: Self) -> Self {
        let greater = |both: [Option<f64>; 2]| both.into_iter().flatten().reduce(f64::max);
        Self {
            gbps: greater([self.gbps, other.gbps]),
            percent_of_ceiling: greater([self.percent_of_ceiling, other.percent_of_ceiling]),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuName {
    Index(u32),
    Id(GpuId),
    /// In the form that sysfs uses.
    PciAddress(String),
}

impl GpuName {
    pub fn names(&self, gpu: &Gpu) -> bool {
        match self {
            Self::Index(index) => gpu.probe.id.index == *index,
            Self::Id(id) => gpu.probe.id == *id,
            Self::PciAddress(address) => {
                [gpu.probe.pci_address.as_deref(), gpu.place.address()].contains(&Some(address))
            }
        }
    }
}

impl fmt::Display for GpuName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Id(id) => id.fmt(f),
            Self::PciAddress(address) => address.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NicName {
    pub name: String,
    pub port: Option<u8>,
}

impl NicName {
    pub fn names(&self, nic: &Nic) -> bool {
        self.name.eq_ignore_ascii_case(&nic.name)
    }
}
