//! Chooses the span of addresses to export, so that the dma-buf holds a given range.

use super::abi::*;
use super::driver::Driver;
use crate::gpu::Range;
use diagnosis::{Cause, page_size};

/// Stream-ordered allocations start at multiples of this.
const POOL_GRANULE: usize = 512;

/// The pages that hold `range`. This span is tried first, because every exported byte takes room in
/// BAR1.
pub fn narrowest(range: &Range) -> Result<Range, Cause> {
    let page = page_size();
    let end = range.end.checked_next_multiple_of(page).ok_or(Cause::WrappingRange)?;
    Ok(range.start - range.start % page..end)
}

/// The spans to try if the narrowest is refused, smallest first. A pool exports a short span only
/// from the start of a chunk. If that start is free memory, the span must also hold a whole
/// allocation.
pub fn wider(
    driver: &Driver,
    address: usize,
    narrowest: Range,
    end_of_allocations: usize,
) -> Vec<Range> {
    let Some(chunk) =
        driver.word(address, POINTER_MAPPING_BASE_ADDR).filter(|&chunk| chunk <= narrowest.start)
    else {
        return Vec::new();
    };
    let mut spans = vec![chunk..narrowest.end, chunk..end_of_allocations];
    spans.dedup();
    spans.retain(|span| *span != narrowest);
    spans
}

/// The end of the last page of the allocations that `range` lies in. The driver crashes on a span
/// that runs into an unmapped part of a pool, so all of it must be allocated.
pub fn end_of_pool_allocations(driver: &Driver, range: &Range) -> Option<usize> {
    let mut next = range.start;
    loop {
        let end =
            driver.word(next, POINTER_RANGE_START_ADDR)? + driver.word(next, POINTER_RANGE_SIZE)?;
        let end_of_page = end.next_multiple_of(page_size());
        if end_of_page >= range.end {
            return Some(end_of_page);
        }
        next = end.next_multiple_of(POOL_GRANULE);
    }
}
