//! The live dma-buf regions that lie on VMM memory.
//!
//! A region keeps the memory that it was registered on. If the program maps other memory at its
//! address, the region is stale: transfers succeed, and reach bytes that the GPU no longer sees.

use super::{FileStatus, Range, RegionKey};
use crate::per_process::PerProcess;
use crate::signals::SignalSafeMutex;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::RawFd;

static REGIONS: PerProcess<SignalSafeMutex<Regions>> = PerProcess::new();

#[derive(Clone)]
pub struct VmmRegion {
    pub key: RegionKey,
    pub range: Range,
    pub dmabuf: FileStatus,
    /// Where in the dma-buf the range starts.
    pub offset: u64,
    pub nic: String,
    pub gpu: String,
    pub vendor: &'static str,
    /// The address of the mapping that last raised an alarm which may have been false.
    pub doubted_at: Option<usize>,
}

/// The watched regions. There is one for each of the kernel's handles at most, so the NICs' limits
/// bound them.
#[derive(Default)]
struct Regions {
    by_key: BTreeMap<RegionKey, VmmRegion>,
    /// The start and end of each region.
    by_address: BTreeSet<(usize, usize, RegionKey)>,
    /// No region has been longer, which bounds the search for those that overlap a range.
    longest: usize,
}

impl Regions {
    fn remove(&mut self, key: RegionKey) -> Option<VmmRegion> {
        let region = self.by_key.remove(&key)?;
        self.by_address.remove(&(region.range.start, region.range.end, key));
        Some(region)
    }

    fn keys_overlapping(&self, range: &Range) -> impl Iterator<Item = &RegionKey> {
        let lowest_start = range.start.saturating_add(1).saturating_sub(self.longest);
        let from_lowest = self.by_address.range((lowest_start, 0, RegionKey::default())..);
        let candidates = from_lowest.take_while(|(start, ..)| *start < range.end);
        candidates.filter(|(_, end, _)| *end > range.start).map(|(.., key)| key)
    }
}

pub fn watch(region: VmmRegion) {
    REGIONS.get().with(|regions| {
        regions.remove(region.key);
        regions.longest = regions.longest.max(region.range.len());
        regions.by_address.insert((region.range.start, region.range.end, region.key));
        regions.by_key.insert(region.key, region);
    });
}

pub fn stop_watching(key: RegionKey) -> Option<VmmRegion> {
    REGIONS.if_used()?.with(|regions| regions.remove(key))
}

pub fn note_doubt(key: RegionKey, mapping_start: usize) {
    REGIONS.get().with(|regions| {
        if let Some(region) = regions.by_key.get_mut(&key) {
            region.doubted_at = Some(mapping_start);
        }
    });
}

pub fn device_is_closed(device: RawFd) {
    let Some(regions) = REGIONS.if_used() else { return };
    regions.with(|regions| {
        regions.by_key.retain(|key, _| key.device != device);
        regions.by_address.retain(|(_, _, key)| key.device != device);
    });
}

pub fn has_ever_watched() -> bool {
    REGIONS.if_used().is_some()
}

pub fn any_overlaps(range: &Range) -> bool {
    REGIONS.get().with(|regions| regions.keys_overlapping(range).next().is_some())
}

pub fn overlapping(range: &Range) -> Vec<VmmRegion> {
    let Some(regions) = REGIONS.if_used() else { return Vec::new() };
    regions.with(|regions| {
        regions.keys_overlapping(range).map(|key| regions.by_key[key].clone()).collect()
    })
}

pub fn forget_parent() {
    REGIONS.forget();
}
