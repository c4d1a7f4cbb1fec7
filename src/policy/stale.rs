//! Which regions are watched for new memory at their address, and what happens when it comes.

use super::{DmabufLocation, Nic, Policy, Request};
use crate::gpu::{
    self, DeviceMemory, FileStatus, MappingChange, RegionKey, StaleRegion, VmmRegion,
};
use crate::settings;
use diagnosis::Errno;
use diagnosis::settings::{Settings, Stale};

/// What became of a request that changes a GPU's mappings.
pub struct MappingOutcome<T> {
    pub result: Result<T, Errno>,
    /// If the result is an error, these regions are the reason.
    pub stale: Vec<StaleRegion>,
}

/// Carries out a change of mappings through `send`, unless the settings forbid making a region
/// stale. No region is ever destroyed for being stale, because a NIC may give its key to the next
/// region while a peer still uses it.
pub fn change_mapping<T>(
    change: &MappingChange,
    send: impl FnOnce() -> Result<T, Errno>,
) -> MappingOutcome<T> {
    let mut stale = change.regions_made_stale();
    // The variables are read at the first registration, so this must not read them any earlier.
    if !stale.is_empty() && settings::get().stale == Stale::Fail {
        return MappingOutcome { result: Err(Errno(libc::EBUSY)), stale };
    }
    let result = change.carry_out(send);
    if result.is_err() {
        stale.clear();
    }
    stale.iter().for_each(StaleRegion::mark_as_reported);
    MappingOutcome { result, stale }
}

/// A dma-buf region that has just been registered.
pub struct Registered<'a> {
    pub key: RegionKey,
    pub nic: &'a dyn Nic,
    pub request: &'a Request,
    pub location: DmabufLocation,
}

impl Registered<'_> {
    pub fn watch_if_on_vmm(&self, memory: &dyn DeviceMemory, settings: &Settings) {
        if memory.properties().is_vmm
            && settings.stale != Stale::Off
            && let Ok(range) = self.request.range()
            && let Some(dmabuf) = FileStatus::of(self.location.fd)
        {
            gpu::watch(VmmRegion {
                key: self.key,
                range,
                dmabuf,
                offset: self.location.offset,
                nic: self.nic.name(),
                gpu: memory.gpu(),
                vendor: memory.properties().vendor,
                doubted_at: None,
            });
        }
    }
}

impl Policy<'_> {
    /// A program's own region has no address, so its iova is taken for one.
    pub(super) fn watch_programs_own(&self, region: &Registered) {
        if self.settings.stale != Stale::Off
            && let Ok(range) = region.request.range()
            && let Some(memory) = self.runtimes.find_vmm_behind(&range, region.location)
        {
            region.watch_if_on_vmm(&*memory, self.settings);
        }
    }
}
