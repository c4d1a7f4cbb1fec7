//! Chooses which path to the GPU a CUDA dma-buf encodes.
//!
//! A coherent GPU, such as Grace's, has two paths: PCIe, and the link through the CPU. A NIC under
//! the GPU's own PCIe switch needs the PCIe mapping. With the default mapping, such a NIC may
//! register the memory and then never deliver a byte.

use crate::pci::PciPath;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapping {
    Default,
    Pcie,
}

/// Where a NIC sits on the PCI bus, relative to a coherent GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NicPosition {
    UnderItsSwitch,
    ThroughTheCpu,
    Unknown,
}

impl NicPosition {
    pub fn of(nic: &PciPath, gpu: &PciPath) -> Self {
        // A real device is always under a bridge. A flat bus is a hypervisor's, and hides the topology.
        if nic.bridges().is_empty() || gpu.bridges().is_empty() {
            Self::Unknown
        } else if nic.shares_a_bridge(gpu) {
            Self::UnderItsSwitch
        } else {
            Self::ThroughTheCpu
        }
    }

    /// The PCIe mapping is the safer guess. The driver never refuses a wrong default mapping, but it
    /// refuses a wrong PCIe one unless the host has no IOMMU or its topology check is overridden.
    pub fn first_choice(self) -> Mapping {
        if self == Self::ThroughTheCpu { Mapping::Default } else { Mapping::Pcie }
    }
}
