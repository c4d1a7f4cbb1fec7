//! Safe calls into one loaded copy of ROCr.

use crate::gpu::{Export, Range};
use crate::loader::Object;
use diagnosis::{Cause, Evidence, Refusal};
use hsa_sys::*;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

#[derive(Clone, Copy)]
pub struct Hsa {
    pointer_info: GetPointerInfo,
    agent_info: GetAgentInfo,
    export: Option<ExportDmabuf>,
    vmm_access: Option<VmemGetAccess>,
    /// In ROCm 6.0 to 6.3 a VMM reservation is backed by host pages, whatever the GPU has mapped
    /// there.
    pub reserves_host_pages: bool,
    pub is_rocm_7: bool,
}

impl Hsa {
    pub fn resolve(object: &Object) -> Option<Self> {
        let vmm_access = object.function("hsa_amd_vmem_get_access");
        // ROCr gives no version until it has started, so each release is known by a function that
        // it added.
        let is_rocm_6_4 = object.function("hsa_amd_signal_wait_all").is_some();
        let is_rocm_7 = object.function("hsa_amd_portable_export_dmabuf_v2").is_some();
        // SAFETY: each type is the one that the HSA headers give that function.
        Some(unsafe {
            Self {
                pointer_info: object.function("hsa_amd_pointer_info")?.cast(),
                agent_info: object.function("hsa_agent_get_info")?.cast(),
                export: object.function("hsa_amd_portable_export_dmabuf").map(|found| found.cast()),
                vmm_access: vmm_access.map(|found| found.cast()),
                reserves_host_pages: vmm_access.is_some() && !is_rocm_6_4 && !is_rocm_7,
                is_rocm_7,
            }
        })
    }

    pub fn is_initialised(&self) -> bool {
        // SAFETY: a started runtime rejects the null arguments, before it takes any lock.
        let status =
            unsafe { (self.pointer_info)(null(), null_mut(), None, null_mut(), null_mut()) };
        status != HSA_STATUS_ERROR_NOT_INITIALIZED
    }

    /// What ROCr knows of the address, or `None` if the runtime is not running.
    pub fn pointer_info(&self, address: usize) -> Result<Option<PointerInfo>, Refusal> {
        let mut info =
            PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
        // SAFETY: `info` states its size, the address is only looked up, and the rest may be null.
        match unsafe { (self.pointer_info)(address as _, &mut info, None, null_mut(), null_mut()) }
        {
            HSA_STATUS_SUCCESS => Ok(Some(info)),
            HSA_STATUS_ERROR_NOT_INITIALIZED => Ok(None),
            _ if address == 0 => Ok(None),
            status => Err(Cause::RuntimeFailed
                .because(Evidence::Status { call: "hsa_amd_pointer_info", status })),
        }
    }

    fn agent_attribute(&self, agent: Agent, attribute: u32) -> Result<u32, Refusal> {
        let mut value = 0u32;
        // SAFETY: the agent came from this runtime, and every attribute asked for is 32 bits wide.
        match unsafe { (self.agent_info)(agent, attribute, (&raw mut value).cast()) } {
            HSA_STATUS_SUCCESS => Ok(value),
            status => Err(Cause::RuntimeFailed
                .because(Evidence::Status { call: "hsa_agent_get_info", status })),
        }
    }

    /// Whether the agent is a GPU. Only a pointer's owner tells VRAM from host memory; its flags
    /// and host address do not.
    pub fn is_gpu(&self, agent: Agent) -> Result<bool, Refusal> {
        Ok(self.agent_attribute(agent, HSA_AGENT_INFO_DEVICE)? == HSA_DEVICE_TYPE_GPU)
    }

    pub fn pci_address(&self, gpu: Agent) -> Option<String> {
        let domain = self.agent_attribute(gpu, HSA_AMD_AGENT_INFO_DOMAIN).ok()?;
        let [function, bus, ..] =
            self.agent_attribute(gpu, HSA_AMD_AGENT_INFO_BDFID).ok()?.to_le_bytes();
        Some(format!("{domain:04x}:{bus:02x}:{:02x}.{}", function / 8, function % 8))
    }

    /// Whether the address is mapped VMM memory, whether or not a GPU has access to it.
    pub fn is_mapped(&self, address: usize) -> bool {
        let Some(get_access) = self.vmm_access else { return false };
        // ROCr counts a mapping's end as inside it, so the address must not be the start of a page.
        // ROCr looks at the agent only if it finds a mapping.
        // SAFETY: the address is only looked up, and the null agent is rejected.
        let status = unsafe { get_access((address | 1) as _, &mut 0, Agent::default()) };
        status == HSA_STATUS_ERROR_INVALID_AGENT
    }

    pub fn can_export(&self) -> bool {
        self.export.is_some()
    }

    /// Exports an ordinary allocation. The caller must have ruled out imported memory, on which
    /// ROCr crashes.
    pub fn export_pool_memory(&self, range: &Range) -> Result<Export, Refusal> {
        let export = self.export.ok_or(Cause::RuntimeTooOld)?;
        let mut fd = -1;
        let mut offset = 0;
        // SAFETY: both outputs are valid places.
        let status = unsafe { export(range.start as _, range.len(), &mut fd, &mut offset) };
        let cause = match status {
            // The dma-buf is the whole kernel buffer, which may start before the allocation does.
            // Only the offset that the runtime returns is right.
            HSA_STATUS_SUCCESS if fd >= 0 => {
                // SAFETY: the descriptor is new, and ours to close.
                return Ok(Export { fd: unsafe { OwnedFd::from_raw_fd(fd) }, offset });
            }
            HSA_STATUS_ERROR_INVALID_ALLOCATION => Cause::OutsideAllocation,
            _ => Cause::ExportFailed,
        };
        Err(cause.because(Evidence::Status { call: "hsa_amd_portable_export_dmabuf", status }))
    }
}
