//! Which path to the GPU a CUDA dma-buf encodes.
//!
//! A coherent GPU, such as Grace's, has two: PCIe, and the link through the CPU. A NIC under the
//! GPU's own switch needs the first. Given the second it may register, and then never deliver.

use crate::pci::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapping {
    Default,
    Pcie,
}

/// Where a NIC stands to a coherent GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NicPosition {
    UnderItsSwitch,
    ThroughTheCpu,
    Unknown,
}

impl NicPosition {
    pub fn of(nic: &Place, gpu: &Place) -> Self {
        if nic.chain.is_empty() || gpu.chain.is_empty() {
            Self::Unknown
        } else if nic.bridges().first().is_some_and(|bridge| gpu.bridges().contains(bridge)) {
            Self::UnderItsSwitch
        } else {
            Self::ThroughTheCpu
        }
    }

    /// The driver refuses the PCIe mapping where it is wrong, but not the default one. So the
    /// first is the safe guess.
    pub fn first_choice(self) -> Mapping {
        if self == Self::ThroughTheCpu { Mapping::Default } else { Mapping::Pcie }
    }
}
