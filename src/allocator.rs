//! The library's allocator: `malloc`, with a static reserve for when that fails.
//!
//! Rust aborts when an allocation fails, and a registration may well fail because the host has run
//! out of memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const BLOCK: usize = 2048;
const BLOCKS_IN_ROW: usize = u64::BITS as usize;
const ROWS: usize = 8;

/// The reserve is one mebibyte of zeroes, and so takes no memory until it is used.
#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve::new();

#[repr(C, align(64))]
struct WithReserve {
    blocks: UnsafeCell<[[u8; BLOCK]; ROWS * BLOCKS_IN_ROW]>,
    /// A bit for each block. An allocation is a run of blocks within one row.
    taken: [AtomicU64; ROWS],
}

// SAFETY: a block is reached only by the one caller that has set its bit.
unsafe impl Sync for WithReserve {}

/// The bit mask of a run of blocks for this layout, at the start of a row. It is `None` if the
/// layout does not fit one row.
fn run_for(layout: Layout) -> Option<u64> {
    let spare = BLOCKS_IN_ROW.checked_sub(layout.size().div_ceil(BLOCK))?;
    (layout.align() <= align_of::<WithReserve>()).then_some(u64::MAX >> spare)
}

impl WithReserve {
    const fn new() -> Self {
        Self { blocks: UnsafeCell::new([[0; _]; _]), taken: [const { AtomicU64::new(0) }; _] }
    }

    fn take(&self, layout: Layout) -> Option<*mut u8> {
        let run = run_for(layout)?;
        for (row, taken) in self.taken.iter().enumerate() {
            for column in 0..=run.leading_zeros() as usize {
                let wanted = run << column;
                let claim = |bits| (bits & wanted == 0).then_some(bits | wanted);
                if taken.fetch_update(SeqCst, SeqCst, claim).is_ok() {
                    let offset = (row * BLOCKS_IN_ROW + column) * BLOCK;
                    return Some(self.blocks.get().cast::<u8>().wrapping_add(offset));
                }
            }
        }
        None
    }

    /// Frees the blocks, or gives `None` if the memory is not from the reserve.
    fn give_back(&self, memory: *mut u8, layout: Layout) -> Option<()> {
        let block = memory.addr().checked_sub(self.blocks.get().addr())? / BLOCK;
        let taken = self.taken.get(block / BLOCKS_IN_ROW)?;
        taken.fetch_and(!(run_for(layout)? << (block % BLOCKS_IN_ROW)), SeqCst);
        Some(())
    }
}

// SAFETY: memory goes back to where it came from, and no block has two owners.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the layout.
        let memory = unsafe { System.alloc(layout) };
        if memory.is_null() { self.take(layout).unwrap_or(null_mut()) } else { memory }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        if self.give_back(memory, layout).is_none() {
            // SAFETY: the memory is not from the reserve, so it is the system's.
            unsafe { System.dealloc(memory, layout) };
        }
    }
}

#[test]
fn the_reserve_gives_each_block_out_once_and_takes_it_back() {
    static RESERVE: WithReserve = WithReserve::new();
    let layout = Layout::from_size_align(20 * BLOCK + 1, 8).unwrap();
    let all: Vec<_> = std::iter::from_fn(|| RESERVE.take(layout)).collect();
    assert_eq!(all.len(), 3 * ROWS);
    assert!(all.windows(2).all(|pair| pair[1].addr() - pair[0].addr() >= layout.size()));
    assert_eq!(RESERVE.give_back(all[4], layout), Some(()));
    assert_eq!(RESERVE.take(layout), Some(all[4]));
    assert_eq!(RESERVE.give_back(&mut 0, layout), None);
}
