//! Device memory. Its addresses are `PROT_NONE`, so the CPU and plain registration really cannot
//! reach it; its bytes live in a memfd.

use crate::dmabuf::{self, Extent};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

pub const BLOCK: usize = 2 << 20;
const ADDRESS_SPACE: usize = 16 << 30;
/// Sparse, and never reused: a stale region keeps reaching the old bytes, as a real one does.
const PHYSICAL_SPACE: u64 = 1 << 50;

/// The entry that starts at or before `address` and reaches past it.
pub fn containing<T>(
    map: &BTreeMap<usize, T>,
    address: usize,
    length: fn(&T) -> usize,
) -> Option<(usize, &T)> {
    map.range(..=address)
        .next_back()
        .filter(|(start, entry)| address - **start < length(entry))
        .map(|(start, entry)| (*start, entry))
}

/// The lowest address in `within` with `length` free bytes between the `taken` (start, length) pairs.
fn first_gap(
    within: std::ops::Range<usize>,
    taken: impl Iterator<Item = (usize, usize)>,
    length: usize,
) -> Option<usize> {
    let mut cursor = within.start;
    for (start, taken_length) in taken.chain([(within.end, 0)]) {
        if start - cursor >= length {
            return Some(cursor);
        }
        cursor = start + taken_length;
    }
    None
}

/// To a NIC, a peer-memory driver makes device memory look like any other.
fn offer_as_peer_memory(address: usize, Extent { fd, offset, length }: Extent) {
    let kind = match crate::setting("MOCK_PEER_MEMORY").as_deref() {
        None => return,
        Some("broken") => libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        Some(_) => libc::MAP_SHARED,
    };
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, kind | libc::MAP_FIXED);
    // SAFETY: the range lies inside the mock's own reservation.
    unsafe { libc::mmap(address as _, length as usize, access, flags, fd, offset as i64) };
}

#[derive(Clone, Copy)]
pub struct Mapping {
    pub extent: Extent,
    pub gpu: usize,
}

#[derive(Clone, Copy)]
pub struct Allocation {
    pub requested: usize,
    pub padded: usize,
    pub block: usize,
}

/// How an allocator shares blocks between small allocations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Packing {
    pub granule: usize,
    pub block: usize,
    /// Whether a large allocation is several mappings of `block` bytes, rather than one.
    pub chunked: bool,
    /// Allocations from different pools never share a block.
    pub pool: u32,
}

pub struct Vram {
    backing: File,
    physical_used: u64,
    space: std::ops::Range<usize>,
    shared_blocks: BTreeMap<usize, (usize, Packing)>,
    pub reservations: BTreeMap<usize, usize>,
    pub mappings: BTreeMap<usize, Mapping>,
    pub allocations: BTreeMap<usize, Allocation>,
}

impl Default for Vram {
    fn default() -> Self {
        LazyLock::force(&dmabuf::UDMABUF);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let base = unsafe {
            libc::mmap(std::ptr::null_mut(), ADDRESS_SPACE + BLOCK, libc::PROT_NONE, flags, -1, 0)
        };
        assert_ne!(base, libc::MAP_FAILED, "reserving the mock GPU's address space");
        let start = (base as usize).next_multiple_of(BLOCK);
        Self {
            backing: dmabuf::memfd(c"vram", PHYSICAL_SPACE).expect("making the mock GPU's memory"),
            physical_used: 0,
            space: start..start + ADDRESS_SPACE,
            shared_blocks: BTreeMap::new(),
            reservations: BTreeMap::new(),
            mappings: BTreeMap::new(),
            allocations: BTreeMap::new(),
        }
    }
}

impl Vram {
    pub fn reserve(&mut self, length: usize) -> Option<usize> {
        let length = length.checked_next_multiple_of(BLOCK)?;
        let start = first_gap(
            self.space.clone(),
            self.reservations.iter().map(|(start, length)| (*start, *length)),
            length,
        )?;
        self.reservations.insert(start, length);
        Some(start)
    }

    /// New physical memory, which is never next to the last: a range must be joined up properly.
    pub fn create(&mut self, gpu: usize, length: usize) -> Mapping {
        let extent = Extent {
            fd: self.backing.as_raw_fd(),
            offset: self.physical_used,
            length: length as u64,
        };
        self.physical_used += (length + BLOCK) as u64;
        Mapping { extent, gpu }
    }

    /// Maps a VMM handle.
    pub fn map(&mut self, address: usize, mapping: Mapping) {
        if crate::setting("MOCK_PEER_MEMORY").as_deref() != Some("no-vmm") {
            offer_as_peer_memory(address, mapping.extent);
        }
        self.mappings.insert(address, mapping);
    }

    pub fn unmap(&mut self, address: usize, length: usize) {
        self.mappings.retain(|start, _| !(address..address + length).contains(start));
    }

    pub fn allocate(&mut self, gpu: usize, requested: usize, packing: Packing) -> Option<usize> {
        let padded =
            requested.checked_next_multiple_of(packing.granule).filter(|&padded| padded > 0)?;
        let mut blocks = self.shared_blocks.iter().filter(|(_, kind)| **kind == (gpu, packing));
        let gap = blocks.find_map(|(&block, _)| {
            let within = block..block + packing.block;
            let taken = self
                .allocations
                .range(within.clone())
                .map(|(start, allocation)| (*start, allocation.padded));
            Some((block, first_gap(within, taken, padded)?))
        });
        let (block, address) =
            gap.or_else(|| self.new_block(gpu, padded, packing).map(|block| (block, block)))?;
        self.allocations.insert(address, Allocation { requested, padded, block });
        Some(address)
    }

    fn new_block(&mut self, gpu: usize, padded: usize, packing: Packing) -> Option<usize> {
        let length = padded.checked_next_multiple_of(packing.block)?;
        let block = self.reserve(length)?;
        let piece = if packing.chunked { packing.block } else { length };
        for address in (block..block + length).step_by(piece) {
            let mapping = self.create(gpu, piece);
            offer_as_peer_memory(address, mapping.extent);
            self.mappings.insert(address, mapping);
        }
        if length == packing.block {
            self.shared_blocks.insert(block, (gpu, packing));
        }
        Some(block)
    }

    /// Frees the block too, once nothing else is in it.
    pub fn free(&mut self, address: usize) -> Option<Allocation> {
        let freed = self.allocations.remove(&address)?;
        let length = self.reservations[&freed.block];
        if self.allocations.range(freed.block..freed.block + length).next().is_none() {
            self.unmap(freed.block, length);
            self.reservations.remove(&freed.block);
            self.shared_blocks.remove(&freed.block);
        }
        Some(freed)
    }

    pub fn allocation(&self, address: usize) -> Option<(usize, Allocation)> {
        containing(&self.allocations, address, |allocation| allocation.padded)
            .map(|(start, found)| (start, *found))
    }

    pub fn mapping(&self, address: usize) -> Option<(usize, Mapping)> {
        containing(&self.mappings, address, |mapping| mapping.extent.length as usize)
            .map(|(start, found)| (start, *found))
    }

    pub fn reservation(&self, address: usize) -> Option<(usize, usize)> {
        containing(&self.reservations, address, |length| *length)
            .map(|(start, length)| (start, *length))
    }

    pub fn used(&self, gpu: usize) -> u64 {
        self.mappings
            .values()
            .filter(|mapping| mapping.gpu == gpu)
            .map(|mapping| mapping.extent.length)
            .sum()
    }

    /// Where a range's bytes are, if all of it is mapped.
    pub fn extents(&self, mut address: usize, length: usize) -> Option<Vec<Extent>> {
        let (end, mut extents) = (address.checked_add(length)?, Vec::new());
        while address < end {
            let (start, mapping) = self.mapping(address)?;
            extents.extend(dmabuf::slice(
                &[mapping.extent],
                (address - start) as u64,
                (end - address) as u64,
            ));
            address = start + mapping.extent.length as usize;
        }
        Some(extents)
    }

    /// Copies between any two of host and device memory.
    pub fn copy(&self, to: usize, from: usize, length: usize) -> Option<()> {
        let mut staging = vec![0u8; length];
        let buffer = staging.as_mut_ptr() as usize;
        self.exchange(from, buffer, length, Extent::read_to, (buffer, from))?;
        self.exchange(to, buffer, length, Extent::write_from, (to, buffer))
    }

    fn exchange(
        &self,
        address: usize,
        buffer: usize,
        length: usize,
        device: fn(Extent, usize),
        (to, from): (usize, usize),
    ) -> Option<()> {
        if self.space.contains(&address) {
            self.extents(address, length)?.into_iter().fold(buffer, |at, extent| {
                device(extent, at);
                at + extent.length as usize
            });
        } else {
            // SAFETY: the mock's caller offered this host range, as it would to a real runtime.
            unsafe { std::ptr::copy(from as *const u8, to as *mut u8, length) };
        }
        Some(())
    }
}
