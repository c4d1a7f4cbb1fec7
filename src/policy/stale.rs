//! Which regions are watched, and what is done when their memory is released or replaced.

use super::{DmabufLocation, MadeRegion, Nic, Policy, Request};
use crate::gpu::regions::{self, Region, Response, Watch};
use crate::gpu::{DeviceMemory, Extent, KernelRegion, MappingChange, Range, SharedExport};
use crate::statistics::{LiveRegion, Pair};
use diagnosis::Errno;
use diagnosis::settings::{Settings, Stale};
use std::sync::Arc;

/// What became of a request that changes a GPU's mappings.
pub struct MappingOutcome<T> {
    pub result: Result<T, Errno>,
    pub stale: Vec<(Arc<Region>, Fate)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Ended,
    /// The region lives on, and the request was refused.
    FailedTheMapping,
    /// The kernel would not destroy the region, so the request was refused.
    CouldNotEnd(Errno),
    LeftAlone,
}

fn response_to(region: &Region) -> Option<Response> {
    region.watch.as_ref().map(|watch| watch.response)
}

/// Carries out a change of mappings through `send`, and deals with the regions that it makes stale
/// before the program can use any new memory. `destroy` destroys a region in the kernel.
pub fn change_mapping<T>(
    change: &MappingChange,
    send: impl FnOnce() -> Result<T, Errno>,
    destroy: fn(KernelRegion) -> Result<(), Errno>,
) -> MappingOutcome<T> {
    const BUSY: Errno = Errno(libc::EBUSY);
    let mut stale = Vec::new();
    for region in change.release_from_regions() {
        let is_ended = response_to(&region) == Some(Response::End) && region.end(destroy).is_ok();
        // Releasing VMM memory just before deregistering is harmless, so such a region is reported
        // only if it is still registered when new memory comes.
        let is_vmm = region.watch.as_ref().is_some_and(|watch| watch.is_vmm);
        if is_ended && !is_vmm && region.forget() {
            stale.push((region, Fate::Ended));
        }
    }

    let (in_the_way, replaced): (Vec<_>, Vec<_>) = change
        .regions_replaced()
        .into_iter()
        .partition(|region| response_to(region) == Some(Response::FailMapping));
    if !in_the_way.is_empty() {
        stale.extend(in_the_way.into_iter().map(|region| (region, Fate::FailedTheMapping)));
        return MappingOutcome { result: Err(BUSY), stale };
    }
    let mut result = change.carry_out(send);
    if result.is_err() {
        return MappingOutcome { result, stale };
    }
    for region in replaced {
        let fate = match response_to(&region) {
            Some(Response::End) => match region.end(destroy) {
                Ok(()) => region.forget().then_some(Fate::Ended),
                Err(errno) => {
                    result = Err(BUSY);
                    Some(Fate::CouldNotEnd(errno))
                }
            },
            _ => region.stop_watching().then_some(Fate::LeftAlone),
        };
        stale.extend(fate.map(|fate| (region, fate)));
    }
    MappingOutcome { result, stale }
}

/// A dma-buf region that has just been registered.
pub struct Registered<'a> {
    pub region: &'a dyn MadeRegion,
    pub nic: &'a dyn Nic,
    pub iova: u64,
    /// Where in its dma-buf the region starts.
    pub offset: u64,
}

impl Registered<'_> {
    /// Adds the region, which holds `range` of `memory`, to the table of regions.
    pub fn add_to_table(
        &self,
        memory: &dyn DeviceMemory,
        range: Range,
        backing: Vec<Extent>,
        export: Option<Arc<SharedExport>>,
        settings: &Settings,
    ) -> Pair {
        let in_kernel = self.region.in_kernel();
        let properties = memory.properties();
        let response = match settings.stale {
            // A DEVX umem has no key, and the firmware may refuse to destroy it while it is in use.
            Stale::Revoke if in_kernel.lkey.is_none() => {
                properties.is_vmm.then_some(Response::Warn)
            }
            Stale::Revoke if self.iova == range.start as u64 => Some(Response::End),
            // mlx5 gives a destroyed region's key to the next one. Only where the iova is the address
            // can the old key then reach nothing but the memory that is at that address now.
            Stale::Revoke => Some(Response::FailMapping),
            Stale::Fail => properties.is_vmm.then_some(Response::FailMapping),
            Stale::Warn => properties.is_vmm.then_some(Response::Warn),
            Stale::Off => None,
        };
        let gpu = memory.gpu();
        let nic = self.nic.name();
        let live = LiveRegion::new(&gpu, &nic, &range);
        let pair = live.pair();
        let watched = response.map(|response| {
            let watch = Watch {
                response,
                range,
                offset: self.offset,
                nic,
                gpu,
                vendor: properties.vendor,
                is_vmm: properties.is_vmm,
            };
            (watch, backing)
        });
        let handle = regions::add(in_kernel, watched, export, live);
        if handle != in_kernel.handle {
            self.region.set_handle(handle);
        }
        pair
    }
}

impl Policy<'_> {
    /// A program's own region has no address, so the runtimes are asked where its dma-buf is mapped.
    pub(super) fn watch_programs_own(
        &self,
        region: &Registered,
        request: &Request,
        location: DmabufLocation,
    ) {
        if self.settings.stale != Stale::Off
            && let Ok(at_iova) = request.range()
            && let Some((address, memory)) = self.runtimes.find_behind(&at_iova, location)
            && let Some(end) = address.checked_add(request.length)
        {
            let backing = memory.backing(&(address..end), location);
            region.add_to_table(&*memory, address..end, backing, None, self.settings);
        }
    }
}
