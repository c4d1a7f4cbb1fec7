//! The requests with which a program maps, releases and exports memory on AMD GPUs, and their effect
//! on the tables.

use super::buffers;
use super::drm_abi::*;
use super::mappings::{self, GpuMapping, Table};
use super::render_node::RenderNode;
use crate::callers_memory::{self, PlainData};
use crate::gpu::file::DeviceNode;
use crate::gpu::{Extent, FileStatus, MemoryId, Range, regions};
use diagnosis::Errno;
use std::os::fd::RawFd;

// SAFETY: the struct is integers, each at a multiple of its size.
unsafe impl PlainData for GemVa {}
// SAFETY: the struct is integers, each at a multiple of its size.
unsafe impl PlainData for KfdAllocate {}
// SAFETY: the struct is integers, each at a multiple of its size.
unsafe impl PlainData for KfdExport {}

static KFD: DeviceNode = DeviceNode::at(c"/dev/kfd");

pub enum AmdgpuRequest {
    Map(RenderNode, GpuMapping),
    /// As a map, but what was there is removed first.
    Replace(RenderNode, GpuMapping),
    Unmap(RenderNode, Range),
    CloseHandle(RenderNode, u32),
    /// ROCr starts, and takes over the GPUs' address spaces. Its shut-down sent no unmap.
    Restart,
    /// Ordinary memory gets these addresses. The kernel answers with its handle, in `argument`.
    Allocate {
        range: Range,
        argument: u64,
    },
    /// The kernel answers with the dma-buf's descriptor, in `argument`.
    Export {
        argument: u64,
    },
    Free {
        handle: u64,
    },
}

impl AmdgpuRequest {
    #[inline(always)]
    pub fn has_number(request: u32) -> bool {
        matches!(
            request as u16,
            GEM_VA | GEM_CLOSE | KFD_ACQUIRE_VM | KFD_ALLOCATE | KFD_FREE | KFD_EXPORT
        )
    }

    /// `None` if the request is for another driver, or changes nothing that the tables hold. Finding
    /// that out takes no lock and allocates nothing.
    pub fn parse(fd: RawFd, request: u32, argument: u64) -> Option<Self> {
        match request as u16 {
            GEM_VA => Self::from_gem_va(RenderNode::behind(fd)?, callers_memory::read(argument)?),
            GEM_CLOSE if mappings::is_in_use() => {
                Some(Self::CloseHandle(RenderNode::behind(fd)?, callers_memory::read(argument)?))
            }
            KFD_ACQUIRE_VM if mappings::is_in_use() => KFD.is_behind(fd).then_some(Self::Restart),
            KFD_ALLOCATE if KFD.is_behind(fd) => {
                let KfdAllocate { address, size, .. } = callers_memory::read(argument)?;
                let range = address..address.checked_add(size)?;
                (address != 0 && size != 0).then_some(Self::Allocate { range, argument })
            }
            KFD_EXPORT => KFD.is_behind(fd).then_some(Self::Export { argument }),
            KFD_FREE if buffers::is_in_use() && KFD.is_behind(fd) => {
                Some(Self::Free { handle: callers_memory::read(argument)? })
            }
            _ => None,
        }
    }

    fn from_gem_va(node: RenderNode, change: GemVa) -> Option<Self> {
        let GemVa { handle, operation, flags, address: start, offset, size, .. } = change;
        if operation == VA_OP_UNMAP {
            // The kernel finds the mapping by its address alone.
            return Some(Self::Unmap(node, start..start.checked_add(1)?));
        }
        let end = start.checked_add(size).filter(|&end| end > start)?;
        let mapping = GpuMapping { start, end, handle, offset };
        let has_buffer = flags & VM_PAGE_PRT == 0;
        match operation {
            VA_OP_MAP if has_buffer => Some(Self::Map(node, mapping)),
            VA_OP_REPLACE if has_buffer => Some(Self::Replace(node, mapping)),
            VA_OP_REPLACE | VA_OP_CLEAR => Some(Self::Unmap(node, start..end)),
            _ => None,
        }
    }

    /// What the request maps, if a region lies there. Naming a buffer takes an export, which no
    /// other request should pay for.
    pub fn extent_under_a_region(&self) -> Option<Extent> {
        match self {
            Self::Map(node, mapping) | Self::Replace(node, mapping) => {
                let range = Some(mapping.start..mapping.end).filter(regions::any_overlaps)?;
                let memory = node.identity_of(mapping.handle).map(MemoryId::Amdgpu);
                Some(Extent { range, memory, offset: mapping.offset })
            }
            Self::Allocate { range, .. } => Some(Extent::of_unknown_memory(range.clone())),
            _ => None,
        }
    }

    /// The memory that the request releases. A buffer that was never exported has no region.
    pub fn released_memory(&self) -> Option<MemoryId> {
        let Self::Free { handle } = *self else { return None };
        buffers::with_table(|table| table.dmabuf_of(handle)).map(MemoryId::Amdgpu)
    }

    /// Keeps the tables in step while `send` takes the request to the kernel, with no lock held.
    pub fn record<T>(&self, send: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
        match *self {
            Self::Map(..) | Self::Allocate { .. } | Self::Export { .. } => {}
            Self::Replace(node, GpuMapping { start, end, .. })
            | Self::Unmap(node, Range { start, end }) => {
                mappings::with_table(|table| table.remove_overlapping(node, &(start..end)))
            }
            Self::CloseHandle(node, handle) => {
                mappings::with_table(|table| table.remove_handle(node, handle))
            }
            Self::Restart => mappings::with_table(|table| *table = Table::default()),
            Self::Free { handle } => buffers::with_table(|table| table.remove(handle)),
        }
        let result = send()?;
        self.record_success();
        Ok(result)
    }

    fn record_success(&self) -> Option<()> {
        match *self {
            Self::Map(node, mapping) | Self::Replace(node, mapping) => {
                mappings::with_table(|table| table.add(node, mapping))
            }
            Self::Allocate { argument, .. } => {
                let KfdAllocate { address, handle, .. } = callers_memory::read(argument)?;
                buffers::with_table(|table| table.add(handle, address));
            }
            Self::Export { argument } => {
                let KfdExport { handle, fd, .. } = callers_memory::read(argument)?;
                let dmabuf = FileStatus::of(fd)?.identity;
                buffers::with_table(|table| table.add_export(handle, dmabuf));
            }
            _ => {}
        }
        Some(())
    }
}
