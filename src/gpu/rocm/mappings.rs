//! The table of what is mapped where on AMD GPUs, as the program has told amdgpu.
//!
//! ROCr will not say reliably where a VMM mapping starts, so the `ioctl` hook records it. An entry
//! is added after the kernel has agreed, and is removed before the kernel is asked, so the table
//! may lack a mapping but never holds one that has gone. Entries hold no descriptor and no VRAM.

use super::render_node::RenderNode;
use crate::gpu::Range;
use crate::per_process::PerProcess;
use crate::signals::SignalSafeMutex;
use std::collections::{BTreeMap, BTreeSet};

/// PyTorch's expandable segments on eight GPUs can need 80,000.
const MOST_MAPPINGS: usize = 1 << 20;

static TABLE: PerProcess<SignalSafeMutex<Table>> = PerProcess::new();

/// A part of a buffer, as one GPU sees it. Each GPU that has access has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuMapping {
    pub start: usize,
    pub end: usize,
    /// The buffer's GEM handle on that GPU's render node.
    pub handle: u32,
    /// Where in the buffer the mapping starts.
    pub offset: u64,
}

/// The mappings of one GPU, which never overlap.
#[derive(Default)]
struct AddressSpace {
    by_start: BTreeMap<usize, GpuMapping>,
    starts_by_handle: BTreeSet<(u32, usize)>,
}

impl AddressSpace {
    fn last_overlapping(&self, range: &Range) -> Option<GpuMapping> {
        let (_, mapping) = self.by_start.range(..range.end).next_back()?;
        (mapping.end > range.start).then_some(*mapping)
    }

    fn add(&mut self, mapping: GpuMapping) {
        self.remove_overlapping(&(mapping.start..mapping.end));
        self.by_start.insert(mapping.start, mapping);
        self.starts_by_handle.insert((mapping.handle, mapping.start));
    }

    fn remove(&mut self, start: usize) {
        if let Some(mapping) = self.by_start.remove(&start) {
            self.starts_by_handle.remove(&(mapping.handle, start));
        }
    }

    fn remove_overlapping(&mut self, range: &Range) {
        while let Some(mapping) = self.last_overlapping(range) {
            self.remove(mapping.start);
        }
    }

    fn remove_handle(&mut self, handle: u32) {
        let its_entries = (handle, 0)..=(handle, usize::MAX);
        while let Some(&(_, start)) = self.starts_by_handle.range(its_entries.clone()).next() {
            self.remove(start);
        }
    }
}

#[derive(Default)]
pub struct Table {
    spaces: BTreeMap<RenderNode, AddressSpace>,
    /// Whether a mapping has been left out for want of room.
    pub has_overflowed: bool,
}

impl Table {
    pub fn add(&mut self, node: RenderNode, mapping: GpuMapping) {
        let count: usize = self.spaces.values().map(|space| space.by_start.len()).sum();
        let space = self.spaces.entry(node).or_default();
        if count < MOST_MAPPINGS {
            space.add(mapping);
        } else {
            space.remove_overlapping(&(mapping.start..mapping.end));
            self.has_overflowed = true;
        }
    }

    pub fn remove_overlapping(&mut self, node: RenderNode, range: &Range) {
        self.spaces.entry(node).or_default().remove_overlapping(range);
    }

    pub fn remove_handle(&mut self, node: RenderNode, handle: u32) {
        self.spaces.entry(node).or_default().remove_handle(handle);
    }

    pub fn all(&self) -> impl Iterator<Item = (RenderNode, GpuMapping)> {
        let spaces = self.spaces.iter();
        spaces.flat_map(|(node, space)| space.by_start.values().map(|mapping| (*node, *mapping)))
    }

    /// The mapping that each GPU has at this address.
    pub fn at(&self, address: usize) -> impl Iterator<Item = (RenderNode, GpuMapping)> {
        let byte = address..address.saturating_add(1);
        self.spaces
            .iter()
            .filter_map(move |(node, space)| Some((*node, space.last_overlapping(&byte)?)))
    }
}

/// Runs `work` under the table's lock, so that no handle in the table is closed or reused
/// meanwhile.
pub fn with_table<R>(work: impl FnOnce(&mut Table) -> R) -> R {
    TABLE.get().with(work)
}

/// A buffer outlives one of its KFD handles while it is mapped through another, such as an import.
pub fn has_vmm_mapping_at(address: usize) -> bool {
    with_table(|table| table.at(address).next().is_some())
}

pub fn is_in_use() -> bool {
    TABLE.if_used().is_some()
}

pub fn forget_parent() {
    TABLE.forget();
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn an_address_space_agrees_with_a_plain_list(
        steps in proptest::collection::vec((0..3, 0..40usize, 1..9usize, 0..6u32), 1..60),
    ) {
        let mut space = AddressSpace::default();
        let mut list = Vec::<GpuMapping>::new();
        for (step, start, size, handle) in steps {
            let new = GpuMapping { start, end: start + size, handle, offset: 0 };
            let is_apart = |old: &GpuMapping| old.end <= new.start || new.end <= old.start;
            match step {
                0 => {
                    space.add(new);
                    list.retain(is_apart);
                    list.push(new);
                }
                1 => {
                    space.remove_overlapping(&(new.start..new.end));
                    list.retain(is_apart);
                }
                _ => {
                    space.remove_handle(handle);
                    list.retain(|old| old.handle != handle);
                }
            }
            for address in 0..50 {
                let expected = list.iter().find(|old| (old.start..old.end).contains(&address));
                assert_eq!(space.last_overlapping(&(address..address + 1)), expected.copied());
            }
            assert_eq!(space.starts_by_handle.len(), list.len());
        }
    }
}
