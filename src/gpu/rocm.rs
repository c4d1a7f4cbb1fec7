//! AMD GPUs, through HSA. HIP is never used: any call to it initialises it and disturbs its last
//! error, and its export drops the offset.

use super::{Classification, DeviceMemory, Export, Range, Runtime, RuntimeLibrary, budget};
use crate::loader::Object;
use diagnosis::{Cause, Evidence, Refusal, kernel};
use hsa_sys::*;
use once_cell::race::OnceBool;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

pub(super) const LIBRARY: RuntimeLibrary = RuntimeLibrary { stem: "libhsa-runtime64", resolve };

#[derive(Clone, Copy)]
struct Hsa {
    pointer_info: GetPointerInfo,
    agent_info: GetAgentInfo,
    export: Option<ExportDmabuf>,
}

fn resolve(object: &Object) -> Option<Box<dyn Runtime>> {
    // SAFETY: each type is the one that the HSA headers give that function.
    Some(Box::new(unsafe {
        Hsa {
            pointer_info: object.function("hsa_amd_pointer_info")?.cast(),
            agent_info: object.function("hsa_agent_get_info")?.cast(),
            export: object
                .function("hsa_amd_portable_export_dmabuf")
                .map(|function| function.cast()),
        }
    }))
}

impl Hsa {
    fn agent_attribute(&self, agent: Agent, attribute: u32) -> Result<u32, Refusal> {
        let mut value = 0u32;
        // SAFETY: the agent came from this runtime, and every attribute asked for is 32 bits wide.
        match unsafe { (self.agent_info)(agent, attribute, (&raw mut value).cast()) } {
            HSA_STATUS_SUCCESS => Ok(value),
            status => Err(Cause::RuntimeFailed
                .because(Evidence::Status { call: "hsa_agent_get_info", status })),
        }
    }

    /// The only sound test: neither the flags nor the host address tell VRAM from host memory.
    fn is_gpu(&self, agent: Agent) -> Result<bool, Refusal> {
        Ok(self.agent_attribute(agent, HSA_AGENT_INFO_DEVICE)? == HSA_DEVICE_TYPE_GPU)
    }
}

impl Runtime for Hsa {
    fn has_started(&self) -> bool {
        // SAFETY: a started runtime rejects the null arguments, before it takes any lock.
        let status =
            unsafe { (self.pointer_info)(null(), null_mut(), None, null_mut(), null_mut()) };
        status != HSA_STATUS_ERROR_NOT_INITIALIZED
    }

    fn classify(&self, address: usize) -> Classification {
        let mut info =
            PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
        // SAFETY: `info` states its size, the address is only looked up, and the rest may be null.
        match unsafe { (self.pointer_info)(address as _, &mut info, None, null_mut(), null_mut()) }
        {
            HSA_STATUS_SUCCESS => {}
            HSA_STATUS_ERROR_NOT_INITIALIZED => return Ok(None),
            _ if address == 0 => return Ok(None),
            status => {
                return Err(Cause::RuntimeFailed
                    .because(Evidence::Status { call: "hsa_amd_pointer_info", status }));
            }
        }
        let owner = Some(info.agent_owner).filter(|agent| agent.handle != 0);
        let unexportable = match info.kind {
            HSA_EXT_POINTER_TYPE_HSA if self.is_gpu(info.agent_owner)? => None,
            // The runtime crashes if it is asked to export these.
            HSA_EXT_POINTER_TYPE_GRAPHICS | HSA_EXT_POINTER_TYPE_IPC => Some(Cause::Imported),
            // Through ROCm 7.0 mapped VMM looks like this, with a CPU as its owner. Later, an
            // unregistered reservation with no owner is managed memory.
            HSA_EXT_POINTER_TYPE_RESERVED_ADDR if owner.is_some() || info.registered != 0 => {
                Some(Cause::Vmm)
            }
            HSA_EXT_POINTER_TYPE_HSA_VMEM
                if owner.map_or(Ok(true), |agent| self.is_gpu(agent))? =>
            {
                Some(Cause::Vmm)
            }
            _ => return Ok(None),
        };
        Ok(Some(Box::new(RocmMemory { hsa: *self, owner, unexportable })))
    }
}

struct RocmMemory {
    hsa: Hsa,
    owner: Option<Agent>,
    unexportable: Option<Cause>,
}

impl RocmMemory {
    fn pci_address(&self) -> Option<String> {
        let gpu = self.owner.filter(|&agent| self.hsa.is_gpu(agent) == Ok(true))?;
        let domain = self.hsa.agent_attribute(gpu, HSA_AMD_AGENT_INFO_DOMAIN).ok()?;
        let [function, bus, ..] =
            self.hsa.agent_attribute(gpu, HSA_AMD_AGENT_INFO_BDFID).ok()?.to_le_bytes();
        Some(format!("{domain:04x}:{bus:02x}:{:02x}.{}", function / 8, function % 8))
    }

    fn exporter(&self) -> Result<ExportDmabuf, Cause> {
        self.unexportable.map_or(self.hsa.export.ok_or(Cause::RuntimeTooOld), Err)
    }
}

impl DeviceMemory for RocmMemory {
    fn vendor(&self) -> &'static str {
        "ROCm"
    }

    fn gpu(&self) -> String {
        format!("rocm:{}", self.pci_address().as_deref().unwrap_or("unknown"))
    }

    fn check_exportable(&self) -> Result<(), Cause> {
        self.exporter().map(drop)
    }

    fn check_stays_in_vram(&self) -> Result<(), Refusal> {
        static MIGRATES: OnceBool = OnceBool::new();
        let read = || kernel::BuildOptions::read().map_err(|_| Cause::NoFileDescriptors.into());
        let migrates = MIGRATES.get_or_try_init(|| {
            budget::spend(read).map(|options| options.value.known_to_migrate())
        })?;
        if migrates { Err(Cause::WouldMigrate.into()) } else { Ok(()) }
    }

    fn exports_whole_buffers(&self) -> bool {
        true
    }

    fn export(&self, range: &Range) -> Result<Export, Refusal> {
        let (mut fd, mut offset) = (-1, 0);
        // SAFETY: this is pool memory, on which the export is safe, and both outputs are valid.
        let status =
            unsafe { self.exporter()?(range.start as _, range.len(), &mut fd, &mut offset) };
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
