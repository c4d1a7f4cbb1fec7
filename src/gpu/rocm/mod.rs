//! AMD GPUs, through HSA. HIP is never used: any call initialises HIP and disturbs its last error,
//! and HIP's export drops the offset.

mod buffers;
mod drm_abi;
mod hsa;
mod mappings;
mod render_node;
mod requests;
mod vmm;

pub use mappings::has_vmm_mapping_at;
pub use requests::AmdgpuRequest;

use super::{
    Classification, DeviceMemory, DmabufLocation, Export, Extent, FileStatus, Located, MemoryId,
    Properties, Range, Runtime, RuntimeLibrary,
};
use diagnosis::mapping::Mapping;
use diagnosis::{Cause, Refusal};
use hsa::Hsa;
use hsa_sys::*;

pub(super) const LIBRARY: RuntimeLibrary = RuntimeLibrary {
    stem: "libhsa-runtime64",
    resolve: |object| Some(Box::new(Hsa::resolve(object)?)),
};

pub fn forget_parent() {
    buffers::forget_parent();
    mappings::forget_parent();
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Pool,
    Vmm,
    /// Memory imported by IPC or graphics interop.
    Imported,
}

impl Hsa {
    /// The kind of GPU memory that `info` describes, or `None` for host memory.
    fn kind_of(&self, address: usize, info: &PointerInfo) -> Result<Option<Kind>, Refusal> {
        let has_owner = info.agent_owner.handle != 0;
        Ok(match info.kind {
            HSA_EXT_POINTER_TYPE_HSA if self.is_gpu(info.agent_owner)? => Some(Kind::Pool),
            HSA_EXT_POINTER_TYPE_GRAPHICS | HSA_EXT_POINTER_TYPE_IPC => Some(Kind::Imported),
            HSA_EXT_POINTER_TYPE_UNKNOWN if has_owner && self.is_reservation(address, info)? => {
                Some(Kind::Vmm)
            }
            // In ROCm 6.4 and 7.0 mapped VMM looks like this, with a CPU as its owner. Later, an
            // unregistered reservation with no owner is managed memory.
            HSA_EXT_POINTER_TYPE_RESERVED_ADDR if has_owner || info.registered != 0 => {
                Some(Kind::Vmm)
            }
            HSA_EXT_POINTER_TYPE_HSA_VMEM if !has_owner || self.is_gpu(info.agent_owner)? => {
                Some(Kind::Vmm)
            }
            _ => None,
        })
    }

    /// Whether an address of unknown type, which has an owner all the same, is a VMM reservation.
    /// An allocation's padding looks alike, but its base address has a known type.
    fn is_reservation(&self, address: usize, info: &PointerInfo) -> Result<bool, Refusal> {
        if !self.reserves_host_pages || self.is_gpu(info.agent_owner)? {
            return Ok(false);
        }
        let base = if address == info.agent_base_address {
            Some(*info)
        } else {
            self.pointer_info(info.agent_base_address)?
        };
        Ok(base.is_some_and(|base| base.kind == HSA_EXT_POINTER_TYPE_UNKNOWN))
    }
}

impl Runtime for Hsa {
    fn has_started(&self) -> bool {
        self.is_initialised()
    }

    fn can_have_host_aliases(&self) -> bool {
        self.reserves_host_pages
    }

    fn classify(&self, address: usize) -> Classification {
        let Some(info) = self.pointer_info(address)? else { return Ok(None) };
        let Some(kind) = self.kind_of(address, &info)? else { return Ok(None) };
        Ok(Some(Box::new(RocmMemory { hsa: *self, owner: info.agent_owner, kind })))
    }

    fn find_behind(&self, at_iova: &Range, location: DmabufLocation) -> Option<Located> {
        let dmabuf = FileStatus::of(location.fd)?;
        let is_at_iova = self.is_mapped(at_iova.start) && vmm::may_be_behind(at_iova, location);
        // ROCm 6.0 gives VMM memory a made-up address at KFD, at which no memory is found.
        if !is_at_iova
            && let Some(start) = buffers::with_table(|table| table.address_of(dmabuf.identity))
            && let Some(address) = start.checked_add(location.offset as usize)
            && let Ok(Some(memory)) = self.classify(address)
        {
            return Some((address, memory));
        }
        let address =
            if is_at_iova { at_iova.start } else { vmm::address_of(&dmabuf, location.offset)? };
        // The owner of VMM memory stays unknown, because asking crashes some builds on an import.
        Some((
            address,
            Box::new(RocmMemory { hsa: *self, owner: Agent::default(), kind: Kind::Vmm }),
        ))
    }
}

struct RocmMemory {
    hsa: Hsa,
    /// The agent that ROCr names as the owner. For VMM memory it may be a CPU, or null.
    owner: Agent,
    kind: Kind,
}

impl DeviceMemory for RocmMemory {
    fn properties(&self) -> Properties {
        let is_vmm = self.kind == Kind::Vmm;
        Properties {
            vendor: "ROCm",
            is_vmm,
            has_host_alias: is_vmm && self.hsa.reserves_host_pages,
            exports_whole_buffers: true,
            is_amdgpus: true,
        }
    }

    fn gpu(&self) -> String {
        format!("rocm:{}", self.pci_address().as_deref().unwrap_or("unknown"))
    }

    fn pci_address(&self) -> Option<String> {
        let is_known = self.owner.handle != 0 && self.hsa.is_gpu(self.owner) == Ok(true);
        is_known.then(|| self.hsa.pci_address(self.owner))?
    }

    fn check_exportable(&self) -> Result<(), Cause> {
        match self.kind {
            Kind::Imported => Err(Cause::Imported),
            _ if self.hsa.can_export() => Ok(()),
            _ => Err(Cause::RuntimeTooOld),
        }
    }

    fn backing(&self, range: &Range, location: DmabufLocation) -> Vec<Extent> {
        let memory = FileStatus::of(location.fd).map(|file| MemoryId::Amdgpu(file.identity));
        vec![Extent { range: range.clone(), memory, offset: location.offset }]
    }

    fn export(&self, range: &Range, _: Mapping) -> Result<Export, Refusal> {
        match self.kind {
            Kind::Pool => self.hsa.export_pool_memory(range),
            Kind::Vmm => vmm::export(&self.hsa, range),
            Kind::Imported => Err(Cause::Imported.into()),
        }
    }
}
