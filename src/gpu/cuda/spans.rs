//! Which addresses to export, so that the dma-buf holds a range.

use super::abi::*;
use super::driver::Driver;
use crate::gpu::Range;
use diagnosis::{Cause, page_size};

/// Stream-ordered allocations lie this far apart at the least.
const POOL_GRANULE: usize = 512;

/// The spans to try, smallest first: a NIC's mapping takes that much of BAR1.
pub fn around(driver: &Driver, range: &Range, is_pool: bool) -> Result<Vec<Range>, Cause> {
    let page = page_size();
    let start = range.start - range.start % page;
    let end = range.end.checked_next_multiple_of(page).ok_or(Cause::WrappingRange)?;
    let mut spans = Vec::from([Range { start, end }]);
    let whole_allocations_end = match is_pool {
        true => end_of_pool_allocations(driver, range).ok_or(Cause::OutsideAllocation)?,
        false => end,
    };
    if let Some(chunk) = driver.word(range.start, POINTER_MAPPING_BASE_ADDR)
        && chunk <= start
    {
        // A pool exports a short span only from the start of a chunk.
        spans.push(chunk..end);
        // If that start is free memory, the span must also hold the whole of an allocation.
        spans.push(chunk..whole_allocations_end);
        spans.dedup();
    }
    Ok(spans)
}

/// The end of the last page of the allocations that `range` lies in. The driver crashes on a span
/// that runs into an unmapped part of a pool, so all of it must be allocated.
fn end_of_pool_allocations(driver: &Driver, range: &Range) -> Option<usize> {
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
