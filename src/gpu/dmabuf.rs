//! Gets the dma-buf for one registration.

use super::budget::{self, WithPermit};
use super::shared::{self, Descriptor, ExportKey, SharedExport};
use super::{DeviceMemory, DmabufLocation, Range};
use diagnosis::mapping::Mapping;
use diagnosis::{Cause, Errno, Refusal};
use std::fs::File;
use std::os::fd::RawFd;
use std::sync::Arc;

pub struct Dmabuf(WithPermit<Descriptor>);

impl Dmabuf {
    pub fn location(&self) -> DmabufLocation {
        match &self.0.value {
            Descriptor::Own(export) => export.location(),
            Descriptor::Shared(location, _) => *location,
        }
    }

    /// The export, if it is one that the new region should keep open for other NICs.
    pub fn shared(&self) -> Option<Arc<SharedExport>> {
        match &self.0.value {
            Descriptor::Own(_) => None,
            Descriptor::Shared(_, export) => Some(export.clone()),
        }
    }
}

/// Gets a dma-buf that holds `range`. `nic` is the descriptor of the context that will register it.
pub fn export(
    memory: &dyn DeviceMemory,
    range: &Range,
    mapping: Mapping,
    nic: RawFd,
) -> Result<Dmabuf, Refusal> {
    let open = || {
        Errno(0).set();
        memory.export(range, mapping).map_err(name_a_lack_of_descriptors)
    };
    let open_or_share = || {
        if range.len() >= shared::SMALLEST_SHARED
            && let Some(allocation_id) = memory.allocation_id(range)
        {
            return shared::find_or(
                ExportKey { range: range.clone(), mapping, allocation_id },
                nic,
                open,
            );
        }
        open().map(Descriptor::Own)
    };
    budget::with_permit(open_or_share).map(Dmabuf)
}

/// Recognises an export that failed because no file descriptor was left. No runtime has a status
/// for that. They leave the kernel's errno in place, but none promises to.
fn name_a_lack_of_descriptors(refusal: Refusal) -> Refusal {
    let none_is_left = || File::open("/").is_err() && Errno::last().means_no_descriptor();
    if refusal.cause == Cause::ExportFailed
        && (Errno::last().means_no_descriptor() || none_is_left())
    {
        return Refusal { cause: Cause::NoFileDescriptors, ..refusal };
    }
    refusal
}
