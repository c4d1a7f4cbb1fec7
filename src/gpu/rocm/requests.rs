//! The requests with which a program changes its mappings on AMD GPUs, and their effect on the table.

use super::drm_abi::*;
use super::mappings::{self, GpuMapping, Table};
use super::render_node::RenderNode;
use crate::callers_memory::{self, PlainData};
use crate::gpu::Range;
use crate::gpu::file::DeviceNode;
use diagnosis::Errno;
use std::os::fd::RawFd;

// SAFETY: the struct is integers, each at a multiple of its size.
unsafe impl PlainData for GemVa {}

static KFD: DeviceNode = DeviceNode::at(c"/dev/kfd");

pub enum AmdgpuRequest {
    Map(RenderNode, GpuMapping),
    /// As a map, but what was there is removed first.
    Replace(RenderNode, GpuMapping),
    Unmap(RenderNode, Range),
    CloseHandle(RenderNode, u32),
    /// ROCr starts, and takes over the GPUs' address spaces. Its shut-down sent no unmap.
    Restart,
}

impl AmdgpuRequest {
    #[inline(always)]
    pub fn has_number(request: u32) -> bool {
        matches!(request as u16, GEM_VA | GEM_CLOSE | KFD_ACQUIRE_VM)
    }

    /// `None` if the request is for another driver, or changes nothing that the table holds. Finding
    /// that out takes no lock and allocates nothing.
    pub fn parse(fd: RawFd, request: u32, argument: u64) -> Option<Self> {
        match request as u16 {
            GEM_VA => Self::from_gem_va(RenderNode::behind(fd)?, callers_memory::read(argument)?),
            GEM_CLOSE if mappings::is_in_use() => {
                Some(Self::CloseHandle(RenderNode::behind(fd)?, callers_memory::read(argument)?))
            }
            KFD_ACQUIRE_VM if mappings::is_in_use() => KFD.is_behind(fd).then_some(Self::Restart),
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
        let (mapping, has_buffer) =
            (GpuMapping { start, end, handle, offset }, flags & VM_PAGE_PRT == 0);
        match operation {
            VA_OP_MAP if has_buffer => Some(Self::Map(node, mapping)),
            VA_OP_REPLACE if has_buffer => Some(Self::Replace(node, mapping)),
            VA_OP_REPLACE | VA_OP_CLEAR => Some(Self::Unmap(node, start..end)),
            _ => None,
        }
    }

    /// Keeps the table in step while `send` takes the request to the kernel, with no lock held.
    pub fn record<T>(&self, send: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
        match *self {
            Self::Map(..) => {}
            Self::Replace(node, GpuMapping { start, end, .. })
            | Self::Unmap(node, Range { start, end }) => {
                mappings::with_table(|table| table.remove_overlapping(node, &(start..end)))
            }
            Self::CloseHandle(node, handle) => {
                mappings::with_table(|table| table.remove_handle(node, handle))
            }
            Self::Restart => mappings::with_table(|table| *table = Table::default()),
        }
        let result = send()?;
        if let Self::Map(node, mapping) | Self::Replace(node, mapping) = *self {
            mappings::with_table(|table| table.add(node, mapping));
        }
        Ok(result)
    }
}
