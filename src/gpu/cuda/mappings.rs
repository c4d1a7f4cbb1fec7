//! The table of which memory libcuda has mapped where, and of the program's own latest exports.
//!
//! libcuda does not say what its kernel driver calls a piece of memory, so the `ioctl` hook records
//! it. An unmap is not recorded, since an address is only looked up while it is mapped.

use crate::gpu::{Extent, MemoryId, Range};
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
    exports: BTreeMap<(u64, u64), ExportStart>,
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

    pub fn add_export(&mut self, dmabuf: (u64, u64), start: ExportStart) {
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
    pub fn addresses_of(&self, dmabuf: (u64, u64)) -> Option<Vec<usize>> {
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
