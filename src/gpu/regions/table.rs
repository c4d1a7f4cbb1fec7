//! The table of regions, with an index for each question that a hook asks of it.

use super::{Region, RegionKey};
use crate::gpu::shared::SharedExport;
use crate::gpu::{Extent, MemoryId, Range};
use crate::statistics::LiveRegion;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub struct Entry {
    pub region: Arc<Region>,
    /// The memory that the region holds. The list is empty if the region is not watched.
    pub backing: Vec<Extent>,
    /// A dma-buf that stays open for other NICs while this region lives.
    pub export: Option<Arc<SharedExport>>,
    /// This is `None` once the region has been ended.
    pub live: Option<LiveRegion>,
}

impl Entry {
    fn span(&self) -> Option<Range> {
        Some(self.backing.first()?.range.start..self.backing.last()?.range.end)
    }

    fn memories(&self) -> impl Iterator<Item = MemoryId> {
        self.backing.iter().filter_map(|extent| extent.memory)
    }
}

/// Each index leads to a region's serial number, so the entries are in the order of registration.
#[derive(Default)]
pub struct Table {
    entries: BTreeMap<u64, Entry>,
    by_key: BTreeMap<RegionKey, u64>,
    by_memory: BTreeSet<(MemoryId, u64)>,
    /// The start and end of each watched region, by the logarithm of its length. The length bounds
    /// the search for overlaps, so one large region must not count against all the small ones.
    by_address: BTreeMap<u32, BTreeSet<(usize, usize, u64)>>,
}

impl Table {
    /// Returns the entry that had this key, whose region the kernel must have dropped unseen.
    pub fn insert(&mut self, entry: Entry) -> Option<Entry> {
        let Region { key, serial, .. } = *entry.region;
        let displaced = self.remove_by_key(key);
        self.by_key.insert(key, serial);
        self.by_memory.extend(entry.memories().map(|memory| (memory, serial)));
        if let Some(span) = entry.span() {
            let of_its_size = self.by_address.entry(span.len().ilog2()).or_default();
            of_its_size.insert((span.start, span.end, serial));
        }
        self.entries.insert(serial, entry);
        displaced
    }

    pub fn remove(&mut self, serial: u64) -> Option<Entry> {
        let entry = self.entries.remove(&serial)?;
        self.by_key.remove(&entry.region.key);
        for memory in entry.memories() {
            self.by_memory.remove(&(memory, serial));
        }
        if let Some(span) = entry.span() {
            let of_its_size = self.by_address.entry(span.len().ilog2()).or_default();
            of_its_size.remove(&(span.start, span.end, serial));
        }
        Some(entry)
    }

    pub fn remove_by_key(&mut self, key: RegionKey) -> Option<Entry> {
        self.remove(*self.by_key.get(&key)?)
    }

    pub fn find(&self, key: RegionKey) -> Option<&Entry> {
        self.entries.get(self.by_key.get(&key)?)
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// Changes an entry, and keeps the indexes in step.
    pub fn change<R>(&mut self, serial: u64, change: impl FnOnce(&mut Entry) -> R) -> Option<R> {
        let mut entry = self.remove(serial)?;
        let result = change(&mut entry);
        self.insert(entry);
        Some(result)
    }

    pub fn overlapping(&self, range: &Range) -> impl Iterator<Item = &Entry> {
        let candidates = self.by_address.iter().flat_map(|(size, spans)| {
            let lowest_start = range.start.saturating_sub((1usize << size).saturating_mul(2));
            spans.range((lowest_start, 0, 0)..(range.end, 0, 0))
        });
        candidates
            .filter(|(_, end, _)| *end > range.start)
            .map(|(.., serial)| &self.entries[serial])
    }

    pub fn holding(&self, memory: MemoryId) -> impl Iterator<Item = &Entry> {
        let its_entries = self.by_memory.range((memory, 0)..=(memory, u64::MAX));
        its_entries.map(|(_, serial)| &self.entries[serial])
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn the_indexes_agree_with_a_plain_list(
        steps in proptest::collection::vec((0..4, 0..8u32, 0..90usize, 1..40usize, 0..3u32), 1..60),
    ) {
        let mut table = Table::default();
        let mut list = Vec::<(u64, RegionKey, Extent)>::new();
        for (serial, (step, handle, start, size, object)) in (0..).zip(steps) {
            let key = RegionKey::new(3, handle);
            let memory = MemoryId::Nvidia { client: 1, object };
            let extent = Extent { range: start..start + size, memory: Some(memory), offset: 0 };
            list.retain(|(_, listed, _)| *listed != key);
            if step == 0 {
                table.remove_by_key(key);
            } else {
                let region = Region { serial, key, device: 3, watch: None, in_kernel: Default::default() };
                table.insert(Entry { region: region.into(), backing: vec![extent.clone()], export: None, live: None });
                list.push((serial, key, extent));
            }
            let serial_of = |entry: &Entry| entry.region.serial;
            let listed = |is_wanted: &dyn Fn(&Extent) -> bool| -> BTreeSet<u64> {
                list.iter().filter(|(.., extent)| is_wanted(extent)).map(|(serial, ..)| *serial).collect()
            };
            for address in 0..130 {
                let found: BTreeSet<_> = table.overlapping(&(address..address + 1)).map(serial_of).collect();
                assert_eq!(found, listed(&|extent| extent.range.contains(&address)));
            }
            let found: BTreeSet<_> = table.holding(memory).map(serial_of).collect();
            assert_eq!(found, listed(&|extent| extent.memory == Some(memory)));
        }
    }
}
