//! A request to a GPU's kernel driver that changes what is mapped, and the regions that it makes stale.

use super::cuda::uvm;
use super::rocm::AmdgpuRequest;
use super::vmm_regions::{self, VmmRegion};
use super::{FileStatus, Range};
use diagnosis::Errno;
use std::os::fd::{AsRawFd, RawFd};

pub enum MappingChange {
    Amdgpu(AmdgpuRequest),
    /// NVIDIA's driver is about to map these addresses. The request does not say with which memory.
    Uvm(Range),
}

pub struct StaleRegion {
    pub region: VmmRegion,
    /// Why the memory might be the same after all.
    pub doubt: Option<Doubt>,
    mapping_start: usize,
}

#[derive(Clone, Copy)]
pub enum Doubt {
    /// CUDA sends the same requests for a change of access rights as for new memory.
    MayBeNewRights,
    /// The new buffer could not be exported, and so could not be compared with the region's.
    CouldNotCompare(Errno),
}

impl MappingChange {
    #[inline(always)]
    pub fn has_number(request: u32) -> bool {
        request == uvm::CREATE_RANGE || AmdgpuRequest::has_number(request)
    }

    /// `None` if the request is for another driver, or does not concern the shim. Finding that out
    /// is safe in a signal handler.
    pub fn parse(fd: RawFd, request: u32, argument: u64) -> Option<Self> {
        match request {
            uvm::CREATE_RANGE => uvm::range_under_a_region(fd, argument).map(Self::Uvm),
            _ => AmdgpuRequest::parse(fd, request, argument).map(Self::Amdgpu),
        }
    }

    /// Makes the change through `send`, which takes the request to the kernel.
    pub fn carry_out<T>(&self, send: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
        match self {
            Self::Amdgpu(request) => request.record(send),
            Self::Uvm(_) => send(),
        }
    }

    pub fn regions_made_stale(&self) -> Vec<StaleRegion> {
        let (node, mapping) = match self {
            Self::Uvm(range) => return suspects(range, Doubt::MayBeNewRights),
            Self::Amdgpu(
                AmdgpuRequest::Map(node, mapping) | AmdgpuRequest::Replace(node, mapping),
            ) => (node, mapping),
            Self::Amdgpu(_) => return Vec::new(),
        };
        let range = mapping.start..mapping.end;
        let mut regions = vmm_regions::overlapping(&range);
        if regions.is_empty() {
            return Vec::new();
        }
        let identity = match node.export(mapping.handle) {
            Ok(dmabuf) => FileStatus::of(dmabuf.as_raw_fd()).map(|file| file.identity),
            Err(errno) => return suspects(&range, Doubt::CouldNotCompare(errno)),
        };
        // New rights, another GPU and the same handle again all map the same bytes at the same place.
        let address_of_buffer = |start: usize, offset: u64| (start as u64).wrapping_sub(offset);
        let new_place = (identity, address_of_buffer(mapping.start, mapping.offset));
        regions.retain(|region| {
            (Some(region.dmabuf.identity), address_of_buffer(region.range.start, region.offset))
                != new_place
        });
        let stale = |region| StaleRegion { region, doubt: None, mapping_start: mapping.start };
        regions.into_iter().map(stale).collect()
    }
}

/// A wake maps a region's memory piece by piece, and should raise one alarm. So after the first, a
/// region is suspected again only when that same piece is mapped once more.
fn suspects(range: &Range, doubt: Doubt) -> Vec<StaleRegion> {
    let mut regions = vmm_regions::overlapping(range);
    regions.retain(|region| region.doubted_at.is_none_or(|address| range.contains(&address)));
    let stale = |region| StaleRegion { region, doubt: Some(doubt), mapping_start: range.start };
    regions.into_iter().map(stale).collect()
}

impl StaleRegion {
    /// Notes that the alarm has been raised. A certainly stale region is watched no longer. A
    /// doubtful one still is, since it may be sound now and go stale later.
    pub fn mark_as_reported(&self) {
        match self.doubt {
            None => drop(vmm_regions::stop_watching(self.region.key)),
            Some(_) => vmm_regions::note_doubt(self.region.key, self.mapping_start),
        }
    }
}
