//! Chooses the mapping of a CUDA dma-buf, for a GPU that has two.

use super::Nic;
use crate::gpu::DeviceMemory;
use diagnosis::mapping::{Mapping, NicPosition};
use diagnosis::pci::PciPath;
use diagnosis::settings::Settings;
use diagnosis::{Cause, Refusal, Warning};

pub enum MappingPlan {
    Only(Mapping),
    /// Try the PCIe mapping, and then the default one if the driver refuses that.
    PcieFirst {
        gpu: PciPath,
        nic: PciPath,
        position: NicPosition,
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
        let (gpu, nic) =
            (PciPath::of_gpu(memory.pci_address().as_deref()), PciPath::of_nic(&nic.name()));
        let position = NicPosition::of(&nic, &gpu);
        match position.first_choice() {
            Mapping::Default => Self::Only(Mapping::Default),
            Mapping::Pcie => Self::PcieFirst { gpu, nic, position },
        }
    }

    pub fn run<T>(
        self,
        attempt: impl Fn(Mapping) -> Result<T, Refusal>,
    ) -> Result<(T, Option<Warning>), Refusal> {
        let (gpu, nic, position) = match self {
            Self::Only(mapping) => return Ok((attempt(mapping)?, None)),
            Self::PcieFirst { gpu, nic, position } => (gpu, nic, position),
        };
        let is_a_guess = (position == NicPosition::Unknown).then_some(Warning::NicPositionUnknown);
        let refusal = match attempt(Mapping::Pcie) {
            Ok(done) => return Ok((done, is_a_guess)),
            Err(refusal) => refusal,
        };
        let is_mappings_fault = match refusal.cause {
            Cause::PcieMappingRefused | Cause::Topology => true,
            // Driver 570 gives ENOMEM for a NIC outside the GPU's IOMMU group. For a NIC inside the
            // group ENOMEM is a real lack of room, and the default mapping would lose its bytes.
            Cause::MappingExhausted => !nic.shares_iommu_group(&gpu),
            _ => false,
        };
        if !is_mappings_fault {
            return Err(refusal);
        }
        Ok((attempt(Mapping::Default)?, is_a_guess.or(Some(Warning::DefaultMappingUnderSwitch))))
    }
}
