//! Finds the one VMM mapping that holds a range.
//!
//! HSA will not say where a mapping starts, but it gives the handle for that exact address, so
//! addresses are tried downwards. A try can miss, and lead on to the handle below, whose dma-buf
//! may be long enough for the range and hold other bytes. So no single search is believed.

use super::hsa::{Hsa, VmmFunctions, VmmHandle};
use crate::gpu::{Export, FileStatus, Range};
use crate::per_process::PerProcess;
use diagnosis::{Cause, Refusal, cures};
use hsa_sys::HSA_EXT_POINTER_TYPE_HSA_VMEM;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError};

/// The GPU's, whatever the host's is.
const PAGE: usize = 4096;
/// Most mappings start at a multiple of this.
const USUAL_ALIGNMENT: usize = 2 << 20;
const MOST_SEARCHES: usize = 4;

/// ROCr counts a handle's references without a lock, so two searches at once could lose a count,
/// and the program's memory with it.
static SEARCH: PerProcess<Mutex<()>> = PerProcess::new();

pub fn forget_parent() {
    SEARCH.forget();
}

pub fn export(hsa: &Hsa, range: &Range) -> Result<Export, Refusal> {
    let vmm = hsa.vmm.ok_or(Cause::RuntimeTooOld)?;
    let _until_every_handle_is_released =
        SEARCH.get().lock().unwrap_or_else(PoisonError::into_inner);
    // From the first page, a range that runs off a partly mapped handle would seem to fit.
    let last_page = (range.end - 1) / PAGE * PAGE;
    if !vmm.is_mapped(last_page) {
        return Err(Cause::OutsideAllocation.into());
    }
    let info = hsa.pointer_info(last_page)?.ok_or(Cause::RuntimeFailed)?;
    let handle = match info.kind {
        HSA_EXT_POINTER_TYPE_HSA_VMEM => by_size(hsa, &vmm, last_page, info.size_in_bytes),
        _ => by_agreement(&vmm, last_page, info.agent_base_address),
    };
    let handle = handle.ok_or(Cause::VmmUnsettled)?;
    let fd = handle.export();
    if handle.start > range.start {
        let size = fd.ok().and_then(|fd| FileStatus::of(fd.as_raw_fd())).map(|file| file.size);
        return Err(Refusal {
            better_cure: Some(cures::avoid_vmm(size, hsa.is_rocm_7)),
            ..Cause::Vmm.into()
        });
    }
    Ok(Export { fd: fd?, offset: (range.start - handle.start) as u64 })
}

fn first_at_or_below(
    vmm: &VmmFunctions,
    page: usize,
    lowest: usize,
    step: usize,
) -> Option<VmmHandle> {
    (lowest.div_ceil(step)..=page / step).rev().find_map(|index| vmm.handle_at(index * step))
}

/// From ROCm 7.2 the runtime tells a mapping's size, which proves an answer.
fn by_size(hsa: &Hsa, vmm: &VmmFunctions, page: usize, size: usize) -> Option<VmmHandle> {
    let holds_the_page = |handle: &VmmHandle| {
        let info = hsa.pointer_info(handle.start).ok().flatten();
        info.is_some_and(|info| {
            info.kind == HSA_EXT_POINTER_TYPE_HSA_VMEM && page - handle.start < info.size_in_bytes
        })
    };
    let steps = [USUAL_ALIGNMENT].into_iter().chain([PAGE; MOST_SEARCHES]);
    steps
        .filter_map(|step| first_at_or_below(vmm, page, page.saturating_sub(size), step))
        .find(holds_the_page)
}

/// Before that, two searches must agree. A miss only ever gives too low a start.
fn by_agreement(vmm: &VmmFunctions, page: usize, reservation: usize) -> Option<VmmHandle> {
    let mut highest: Option<VmmHandle> = None;
    for _ in 0..MOST_SEARCHES {
        let lowest = highest.as_ref().map_or(reservation, |earlier| earlier.start);
        match first_at_or_below(vmm, page, lowest, PAGE) {
            Some(found) if highest.is_some() && found.start == lowest => return Some(found),
            found => highest = found.or(highest),
        }
        // This waits out any change that misled the last search, so it cannot mislead the next.
        if !vmm.is_mapped(page) {
            break;
        }
    }
    None
}

#[test]
fn a_forked_child_does_not_wait_for_its_parents_search() {
    let _parents_search = SEARCH.get().lock().unwrap();
    crate::gpu::forget_parent();
    assert!(SEARCH.get().try_lock().is_ok());
}
