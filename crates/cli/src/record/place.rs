//! Where a device sits on the PCI bus, and how the links on its way have trained.

use diagnosis::pci::PciPath;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    pub path: PciPath,
    /// The vendor and device ids.
    pub model: Option<(u32, u32)>,
    pub numa_node: Option<String>,
    /// The type of the device's IOMMU domain, such as `identity` or `DMA-FQ`.
    pub iommu_domain: Option<String>,
    /// For a virtual function, the address of its physical one.
    pub physical_function: Option<String>,
    /// The vendor and device ids of that physical function.
    #[serde(default)]
    pub physical_model: Option<(u32, u32)>,
    /// The most that the card itself can do on PCIe.
    #[serde(default)]
    pub best_link: Option<Lanes>,
    /// The links that sysfs describes, from the physical function's own towards the root.
    pub links: Vec<PcieLink>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PcieLink {
    /// The address of the link's lower end.
    pub device: String,
    pub trained: Lanes,
    /// The most that both ends can do.
    pub capable: Lanes,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Lanes {
    pub width: u32,
    /// In GT/s.
    pub speed: f64,
}

impl Place {
    pub fn address(&self) -> Option<&str> {
        self.path.chain.last().map(String::as_str)
    }

    /// The address of the function itself, or of a virtual one's physical function.
    pub fn physical_address(&self) -> Option<&str> {
        self.physical_function.as_deref().or(self.address())
    }

    pub fn card_model(&self) -> Option<(u32, u32)> {
        self.physical_model.or(self.model)
    }

    /// The root port that the device is under, or on a bus with no bridges, its root bus.
    pub fn group(&self) -> Option<&str> {
        self.path.bridges().first().or(self.path.chain.first()).map(String::as_str)
    }

    pub fn is_grouped_with(&self, other: &Self) -> bool {
        self.group().is_some() && self.group() == other.group()
    }

    /// Whether the two are under one PCIe switch.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.path.shares_a_bridge(&other.path)
    }

    /// A key that sorts nearer devices higher: the bridges in common, and then a common NUMA node.
    pub fn nearness(&self, other: &Self) -> (usize, bool) {
        (self.path.shared_depth(&other.path), self.numa_node == other.numa_node)
    }

    /// This device's links that traffic to `other` crosses.
    pub fn links_towards<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a PcieLink> {
        self.links.iter().filter(|link| !other.path.chain.contains(&link.device))
    }

    pub fn iommu_translates(&self) -> bool {
        self.iommu_domain.as_ref().is_some_and(|domain| domain.starts_with("DMA"))
    }
}

impl PcieLink {
    /// What a GPU's link has under load. An idle GPU lowers the link's speed, but not its width.
    pub fn under_load(&self) -> Lanes {
        Lanes { width: self.trained.width, ..self.capable }
    }
}

impl Lanes {
    /// What the link carries in Gb/s, net of its encoding and of packet headers.
    pub fn payload(self) -> f64 {
        const SHARE_OF_PAYLOAD: f64 = 0.9;
        let encoding = match self.speed {
            ..=5.0 => 0.8,
            ..=32.0 => 128.0 / 130.0,
            _ => 1.0,
        };
        f64::from(self.width) * self.speed * encoding * SHARE_OF_PAYLOAD
    }
}

impl fmt::Display for Lanes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} GT/s x{}", self.speed, self.width)
    }
}
