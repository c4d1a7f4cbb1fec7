//! The table of which memory libcuda has mapped where, and of the program's own latest exports.
//!
//! libcuda does not say what its kernel driver calls a piece of memory, so the `ioctl` hook records
//! it. An unmap is not recorded, since an address is only looked up while it is mapped.

use crate::gpu::{Extent, FileId, MemoryId, Range};
use crate::leaf_mutex::LeafMutex;
use crate::per_process::PerProcess;
use std::collections::{BTreeMap, BTreeSet};

/// The memory of a mapping in excess of these is unknown.
const MOST_MAPPINGS: usize = 1 << 20;
/// The shim does not see an export closed, so it keeps only the latest.
const MOST_EXPORTS: usize = 4096;

static TABLE: PerProcess<LeafMutex<Table>> = PerProcess::new();

/// The first byte of a dma-buf.
#[derive(Clone, Copy)]
pub struct ExportStart {
    pub memory: MemoryId,
    pub offset: usize,
}

#[derive(Default)]
pub struct Table {
    /// These extents never overlap.
    by_start: BTreeMap<usize, Extent>,
    starts_by_memory: BTreeSet<(MemoryId, usize)>,
    /// The kernel counts the inodes of dma-bufs up, so the first of these is the oldest.
    exports: BTreeMap<FileId, ExportStart>,
}

impl Table {
    pub fn add(&mut self, extent: Extent) {
        while let Some(old) = self.last_overlapping(&extent.range) {
            self.remove(old.range.start);
        }
        if let Some(memory) = extent.memory
            && self.by_start.len() < MOST_MAPPINGS
        {
            self.starts_by_memory.insert((memory, extent.range.start));
            self.by_start.insert(extent.range.start, extent);
        }
    }

    pub fn remove_memory(&mut self, memory: MemoryId) {
        let starts: Vec<usize> = self.extents_of(memory).map(|extent| extent.range.start).collect();
        starts.into_iter().for_each(|start| self.remove(start));
    }

    pub fn add_export(&mut self, dmabuf: FileId, start: ExportStart) {
        if self.exports.len() == MOST_EXPORTS {
            self.exports.pop_first();
        }
        self.exports.insert(dmabuf, start);
    }

    /// The memory under each part of the range, or `None` if any of it is unknown.
    pub fn backing(&self, range: &Range) -> Option<Vec<Extent>> {
        let mut parts = Vec::new();
        let mut start = range.start;
        while start < range.end {
            let whole = self.last_overlapping(&(start..start + 1))?;
            let end = whole.range.end.min(range.end);
            let offset = start.wrapping_sub(whole.base()) as u64;
            parts.push(Extent { range: start..end, offset, ..*whole });
            start = end;
        }
        Some(parts)
    }

    /// Each address at which the dma-buf's first byte is mapped, or `None` if its export was not seen.
    pub fn addresses_of(&self, dmabuf: FileId) -> Option<Vec<usize>> {
        let ExportStart { memory, offset } = *self.exports.get(&dmabuf)?;
        let address_in = |extent: &Extent| {
            Some(extent.base().wrapping_add(offset))
                .filter(|address| extent.range.contains(address))
        };
        Some(self.extents_of(memory).filter_map(address_in).collect())
    }

    fn extents_of(&self, memory: MemoryId) -> impl Iterator<Item = &Extent> {
        let its_entries = self.starts_by_memory.range((memory, 0)..=(memory, usize::MAX));
        its_entries.map(|(_, start)| &self.by_start[start])
    }

    fn last_overlapping(&self, range: &Range) -> Option<&Extent> {
        let (_, extent) = self.by_start.range(..range.end).next_back()?;
        (extent.range.end > range.start).then_some(extent)
    }

    fn remove(&mut self, start: usize) {
        if let Some(Extent { memory: Some(memory), .. }) = self.by_start.remove(&start) {
            self.starts_by_memory.remove(&(memory, start));
        }
    }
}

pub fn with_table<R: Default>(work: impl FnOnce(&mut Table) -> R) -> R {
    TABLE.get().with(work)
}

pub fn is_in_use() -> bool {
    TABLE.if_used().is_some()
}

pub fn forget_parent() {
    TABLE.forget();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(object: u32) -> MemoryId {
        MemoryId::Nvidia { client: 1, object }
    }

    fn extent(range: Range, object: u32, offset: u64) -> Extent {
        Extent { range, memory: Some(memory(object)), offset }
    }

    fn two_neighbours() -> Table {
        let mut table = Table::default();
        table.add(extent(100..200, 1, 10));
        table.add(extent(200..300, 2, 0));
        table
    }

    #[test]
    fn a_range_is_cut_where_its_memory_changes_and_has_no_backing_if_a_byte_lacks_it() {
        let table = two_neighbours();
        let parts = vec![extent(150..200, 1, 60), extent(200..250, 2, 0)];
        assert_eq!(table.backing(&(150..250)), Some(parts));
        assert_eq!(table.backing(&(100..101)), Some(vec![extent(100..101, 1, 10)]));
        assert_eq!([99..150, 250..301].map(|range| table.backing(&range)), [None, None]);
    }

    #[test]
    fn a_mapping_goes_when_its_memory_is_released_or_other_memory_overlaps_it() {
        let changes: [fn(&mut Table); 2] = [
            |table| table.remove_memory(memory(1)),
            |table| table.add(Extent::of_unknown_memory(199..200)),
        ];
        for change in changes {
            let mut table = two_neighbours();
            change(&mut table);
            let known = [100..101, 199..200, 200..300].map(|range| table.backing(&range).is_some());
            assert_eq!(known, [false, false, true]);
        }
    }

    #[test]
    fn only_the_oldest_export_is_forgotten() {
        let mut table = two_neighbours();
        for inode in 0..=MOST_EXPORTS as u64 {
            table.add_export((0, inode), ExportStart { memory: memory(1), offset: 15 });
        }
        assert_eq!([0, 1].map(|inode| table.addresses_of((0, inode))), [None, Some(vec![105])]);
    }

    #[test]
    fn a_forked_child_starts_with_no_table() {
        with_table(|_| ());
        assert!(crate::per_process::holds_in_a_forked_child(|| !is_in_use()));
    }
}
