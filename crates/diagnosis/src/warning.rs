//! What may yet go wrong with a registration that has succeeded. The log gives each warning once.

use crate::cures::IOMMU_PASS_THROUGH;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Warning {
    KernelOptionsUnknown,
    PinningUnknown,
    PathMayBeForbidden,
    SeemsToHaveMoved,
    LargeBehindIommu,
    NicPositionUnknown,
    DefaultMappingUnderSwitch,
}

impl Warning {
    pub const COUNT: usize = Self::DefaultMappingUnderSwitch as usize + 1;
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const RUN_CHECK: &str = "Run `dmabuf-shim check` to find out.";
        match self {
            Self::KernelOptionsUnknown => write!(
                f,
                "amdgpu may move it to system RAM: it is unknown whether this kernel has CONFIG_PCI_P2PDMA and \
                 CONFIG_DMABUF_MOVE_NOTIFY. {RUN_CHECK}"
            ),
            Self::PinningUnknown => write!(
                f,
                "amdgpu may move it to system RAM: this NIC may pin it, and whether this amdgpu can pin \
                 in VRAM is unknown. {RUN_CHECK}"
            ),
            Self::PathMayBeForbidden => write!(
                f,
                "amdgpu may move it to system RAM: the path to this NIC may cross a host bridge that the kernel does \
                 not list for peer traffic, as in many VMs and on Arm. Use a NIC under the GPU's switch, with ACS \
                 off. {RUN_CHECK}"
            ),
            Self::SeemsToHaveMoved => write!(
                f,
                "it seems to have moved to system RAM, by amdgpu's counters, which other jobs change too. {RUN_CHECK}"
            ),
            Self::LargeBehindIommu => write!(
                f,
                "behind a translating IOMMU, Linux before 7.1 can give a region above 4 GiB wrong addresses, \
                 with no error. Use a kernel with commit 15fe76e23615, such as 6.1.176 or 6.12.94, boot with {IOMMU_PASS_THROUGH}, or \
                 register at most 4 GiB at a time (Mooncake: MC_MAX_MR_SIZE=4294967296)."
            ),
            Self::NicPositionUnknown => write!(
                f,
                "sysfs does not show whether this NIC is under the GPU's PCIe switch, so the dma-buf's mapping is \
                 a guess, and with the wrong one bytes may never arrive. {RUN_CHECK} DMABUF_SHIM_CUDA_MAPPING sets it."
            ),
            Self::DefaultMappingUnderSwitch => write!(
                f,
                "this NIC is under the GPU's PCIe switch, but the driver refused the PCIe mapping, as it does before \
                 570 or for a NIC outside the GPU's IOMMU group. With the default one, bytes may never arrive. {RUN_CHECK}"
            ),
        }
    }
}
