//! The requests with which libcuda maps, releases and exports memory, and their effect on the table.
//!
//! libcuda holds its own locks while it sends these, so nothing here may call back into it.

use super::kernel_abi::*;
use super::mappings::{self, ExportStart};
use crate::callers_memory::{self, PlainData};
use crate::gpu::file::DeviceNode;
use crate::gpu::{Extent, FileStatus, MemoryId};
use diagnosis::Errno;
use std::cell::Cell;
use std::os::fd::RawFd;

// SAFETY: the struct is integers, each at a multiple of its size.
unsafe impl PlainData for MapHead {}
// SAFETY: the struct is integers, each at a multiple of its size.
unsafe impl PlainData for MapTail {}
// SAFETY: the struct is integers, each at a multiple of its size.
unsafe impl PlainData for RmFree {}
// SAFETY: the struct is integers, each at a multiple of its size.
unsafe impl PlainData for ExportHead {}

static UVM: DeviceNode = DeviceNode::at(c"/dev/nvidia-uvm");

thread_local!(static SHIM_IS_EXPORTING: Cell<bool> = const { Cell::new(false) });

/// Makes one of the shim's own exports, which needs no record because its address is known.
pub(super) fn unrecorded<T>(export: impl FnOnce() -> T) -> T {
    SHIM_IS_EXPORTING.set(true);
    let result = export();
    SHIM_IS_EXPORTING.set(false);
    result
}

pub enum NvidiaRequest {
    Map(Extent),
    Free(MemoryId),
    /// The kernel answers with the dma-buf's descriptor, at the start of `argument`.
    Export {
        start: ExportStart,
        argument: u64,
    },
}

impl NvidiaRequest {
    #[inline(always)]
    pub fn has_number(request: u32) -> bool {
        request == UVM_MAP || matches!(request as u16, RM_FREE | EXPORT_TO_DMABUF)
    }

    /// `None` if the request is for another driver, or changes nothing that the table holds. Finding
    /// that out takes no lock and allocates nothing.
    pub fn parse(fd: RawFd, request: u32, argument: u64) -> Option<Self> {
        match request as u16 {
            RM_FREE if mappings::is_in_use() && is_nvidias(fd) => {
                let RmFree { client, object, .. } = callers_memory::read(argument)?;
                Some(Self::Free(MemoryId::Nvidia { client, object }))
            }
            EXPORT_TO_DMABUF if !SHIM_IS_EXPORTING.get() && is_nvidias(fd) => {
                Some(Self::Export { start: read_export(request, argument)?, argument })
            }
            _ if request == UVM_MAP && UVM.is_behind(fd) => read_map(argument).map(Self::Map),
            _ => None,
        }
    }

    pub fn new_extent(&self) -> Option<Extent> {
        if let Self::Map(extent) = self { Some(extent.clone()) } else { None }
    }

    pub fn released_memory(&self) -> Option<MemoryId> {
        if let Self::Free(memory) = self { Some(*memory) } else { None }
    }

    /// Keeps the table in step while `send` takes the request to the kernel, with no lock held.
    pub fn record<T>(&self, send: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
        if let Self::Free(memory) = self {
            mappings::with_table(|table| table.remove_memory(*memory));
        }
        let result = send()?;
        match self {
            Self::Map(extent) => mappings::with_table(|table| table.add(extent.clone())),
            Self::Export { start, argument } => {
                let head: Option<ExportHead> = callers_memory::read(*argument);
                if let Some(dmabuf) = head.and_then(|head| FileStatus::of(head.fd)) {
                    mappings::with_table(|table| table.add_export(dmabuf.identity, *start));
                }
            }
            Self::Free(_) => {}
        }
        Ok(result)
    }
}

fn is_nvidias(fd: RawFd) -> bool {
    let device = FileStatus::of(fd).and_then(|file| file.character_device);
    device.is_some_and(|device| libc::major(device) == NVIDIA_MAJOR)
}

/// The request does not say how long its list of GPUs is. The right tail is the one that names
/// NVIDIA's control device; with none, the memory is unknown.
fn read_map(argument: u64) -> Option<Extent> {
    let MapHead { base, length, offset } = callers_memory::read(argument)?;
    let end = base.checked_add(length).filter(|&end| end > base)?;
    let memory = GPU_LIST_LENGTHS.into_iter().find_map(|room| {
        let tail_at = argument + size_of::<MapHead>() as u64 + room * GPU_ENTRY_SIZE;
        let MapTail { gpu_count, control_fd, client, object, .. } = callers_memory::read(tail_at)?;
        let is_the_tail = (1..=room).contains(&gpu_count) && is_nvidias(control_fd);
        is_the_tail.then_some(MemoryId::Nvidia { client, object })
    });
    Some(Extent { range: base..end, memory, offset })
}

fn read_export(request: u32, argument: u64) -> Option<ExportStart> {
    let (objects_at, offsets_at) = export_lists(request)?;
    let ExportHead { client, first_index: 0, .. } = callers_memory::read(argument)? else {
        return None;
    };
    let object = callers_memory::read(argument + objects_at)?;
    let offset = callers_memory::read(argument + offsets_at)?;
    Some(ExportStart { memory: MemoryId::Nvidia { client, object }, offset })
}
