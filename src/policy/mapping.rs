//! Chooses the mapping of a CUDA dma-buf, for a GPU that has two. The wrong one may register and
//! then lose every byte, so a mapping is used only if sysfs, the driver or the user has settled it.

use super::Nic;
use crate::gpu::DeviceMemory;
use diagnosis::mapping::{Mapping, NicPosition};
use diagnosis::pci::PciPath;
use diagnosis::settings::Settings;
use diagnosis::{Cause, NicDriver, Refusal};

pub enum MappingPlan {
    Only(Mapping),
    /// Try the PCIe mapping, and go by what the driver says to it.
    PcieFirst {
        gpu: PciPath,
        nic: PciPath,
        position: NicPosition,
        nic_needs_pcie: bool,
    },
}

impl MappingPlan {
    pub fn choose(memory: &dyn DeviceMemory, nic: &dyn Nic, settings: &Settings) -> Self {
        if let Some(mapping) = settings.cuda_mapping {
            return Self::Only(mapping);
        }
        if !memory.is_coherent() {
            return Self::Only(Mapping::Default);
        }
        let name = nic.name();
        let gpu = PciPath::of_gpu(memory.pci_address().as_deref());
        let nic = PciPath::of_nic(&name);
        let position = NicPosition::of(&nic, &gpu);
        match position.first_choice() {
            Mapping::Default => Self::Only(Mapping::Default),
            Mapping::Pcie => {
                let nic_needs_pcie =
                    NicDriver::of(&name).is_some_and(|driver| driver.needs_pcie_mapping);
                Self::PcieFirst { gpu, nic, position, nic_needs_pcie }
            }
        }
    }

    /// Registers through `attempt`. `discard` undoes a registration whose mapping stays a guess.
    pub fn run<T>(
        self,
        attempt: impl Fn(Mapping) -> Result<T, Refusal>,
        discard: impl FnOnce(T),
    ) -> Result<T, Refusal> {
        let (gpu, nic, position, nic_needs_pcie) = match self {
            Self::Only(mapping) => return attempt(mapping),
            Self::PcieFirst { gpu, nic, position, nic_needs_pcie } => {
                (gpu, nic, position, nic_needs_pcie)
            }
        };
        // The driver gives the PCIe mapping to a NIC in the GPU's IOMMU group, and with no IOMMU to any.
        let consent_is_proof = || gpu.has_iommu_group() && nic.shares_iommu_group(&gpu);
        let refusal = match attempt(Mapping::Pcie) {
            Ok(done) if position == NicPosition::UnderItsSwitch || consent_is_proof() => {
                return Ok(done);
            }
            Ok(guess) => {
                discard(guess);
                return Err(Cause::MappingUnsettled.into());
            }
            Err(refusal) => refusal,
        };
        let nic_is_elsewhere = match refusal.cause {
            // A driver that lacks the PCIe mapping has said nothing about this NIC.
            Cause::PcieMappingRefused => false,
            Cause::Topology => true,
            // Driver 570 gives ENOMEM for a NIC outside the GPU's IOMMU group. For a NIC inside the
            // group ENOMEM is a real lack of room, and the default mapping would lose its bytes.
            Cause::MappingExhausted if !nic.shares_iommu_group(&gpu) => true,
            _ => return Err(refusal),
        };
        if nic_is_elsewhere && !nic_needs_pcie {
            attempt(Mapping::Default)
        } else {
            Err(Cause::MappingUnsettled.because(refusal.evidence))
        }
    }
}
