//! A request to a GPU's kernel driver that maps, releases or exports memory, and the regions that it
//! makes stale.

use super::cuda::NvidiaRequest;
use super::regions::{self, Region};
use super::rocm::AmdgpuRequest;
use diagnosis::Errno;
use std::os::fd::RawFd;
use std::sync::Arc;

pub enum MappingChange {
    Amdgpu(AmdgpuRequest),
    Nvidia(NvidiaRequest),
}

impl MappingChange {
    #[inline(always)]
    pub fn has_number(request: u32) -> bool {
        NvidiaRequest::has_number(request) || AmdgpuRequest::has_number(request)
    }

    /// `None` if the request is for another driver, or does not concern the shim. Finding that out
    /// is safe in a signal handler.
    pub fn parse(fd: RawFd, request: u32, argument: u64) -> Option<Self> {
        match NvidiaRequest::has_number(request) {
            true => NvidiaRequest::parse(fd, request, argument).map(Self::Nvidia),
            false => AmdgpuRequest::parse(fd, request, argument).map(Self::Amdgpu),
        }
    }

    /// Makes the change through `send`, which takes the request to the kernel.
    pub fn carry_out<T>(&self, send: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
        match self {
            Self::Amdgpu(request) => request.record(send),
            Self::Nvidia(request) => request.record(send),
        }
    }

    /// Notes the memory that the request releases, and returns the regions that hold no other.
    ///
    /// This must come before the request, after which the driver may give the memory's name to
    /// another thread's allocation.
    pub fn release_from_regions(&self) -> Vec<Arc<Region>> {
        let released = match self {
            Self::Amdgpu(request) => request.released_memory(),
            Self::Nvidia(request) => request.released_memory(),
        };
        let Some(memory) = released else { return Vec::new() };
        let mut regions = regions::holding(memory);
        regions.retain(|region| !self.leaves_mapped(region) && region.lose(memory));
        regions
    }

    fn leaves_mapped(&self, region: &Region) -> bool {
        let mut starts = region.watch.iter().map(|watch| watch.range.start);
        matches!(self, Self::Amdgpu(_)) && starts.any(super::rocm::has_vmm_mapping_at)
    }

    /// The regions at whose addresses the request puts other memory, or memory that is unknown.
    pub fn regions_replaced(&self) -> Vec<Arc<Region>> {
        let new = match self {
            Self::Amdgpu(request) => request.extent_under_a_region(),
            Self::Nvidia(request) => request.new_extent(),
        };
        new.map(|new| regions::replaced_by(&new)).unwrap_or_default()
    }
}
