//! Tells of regions that have gone stale, in the log and in the trace.

use super::trace;
use crate::gpu::{Doubt, StaleRegion, VmmRegion};
use crate::output::say;
use crate::policy::MappingOutcome;
use crate::settings;
use diagnosis::settings::Level;
use diagnosis::trace::{Ending, Record, Route};
use diagnosis::{Cause, Errno, Size};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One wake can make thousands of regions stale, so at `warn` only this many are named.
const MOST_NAMED: usize = 16;

/// Reports the stale regions, and returns the result that the program gets.
pub fn finish_mapping<T>(outcome: MappingOutcome<T>) -> Result<T, Errno> {
    let errno = outcome.result.as_ref().err().copied();
    for stale in &outcome.stale {
        log(stale, errno.is_some());
        append_to_trace(&stale.region, errno);
    }
    outcome.result
}

fn log(stale: &StaleRegion, has_failed: bool) {
    static NAMED: AtomicUsize = AtomicUsize::new(0);
    match (settings::get().log, NAMED.fetch_add(1, Relaxed)) {
        (Level::Info | Level::Debug, _) | (Level::Warn, ..MOST_NAMED) => name(stale, has_failed),
        (Level::Warn, MOST_NAMED) => say(format_args!(
            "more regions are stale. DMABUF_SHIM_LOG=info names them all, and so does the trace."
        )),
        _ => {}
    }
}

fn name(stale: &StaleRegion, has_failed: bool) {
    let VmmRegion { range, vendor, nic, dmabuf, .. } = &stale.region;
    let (size, held) = (Size(range.len() as u64), Size(dmabuf.size));
    let consequence = match has_failed {
        true => "The mapping call fails, as DMABUF_SHIM_STALE=fail asks.",
        false => "Transfers through it will succeed, and reach the old bytes.",
    };
    let doubt = match stale.doubt {
        None => String::new(),
        Some(Doubt::MayBeNewRights) => {
            " If the program only changed the access rights, which CUDA shows in the same way, the region is sound.".into()
        }
        Some(Doubt::CouldNotCompare(errno)) => {
            format!(" If this is the same memory again, the region is sound; the shim could not check ({errno}).")
        }
    };
    say(format_args!(
        "stale region: {size} of {vendor} memory at {:#x} is still registered on {nic} while the program maps memory \
         there anew. The region still holds at least {held} of VRAM. {consequence} {}.{doubt}",
        range.start,
        Cause::StaleRegion.cure(),
    ));
}

fn append_to_trace(region: &VmmRegion, errno: Option<Errno>) {
    let Some(destination) = &settings::get().trace else { return };
    let record = Record {
        entry: "ioctl_map".into(),
        nic: region.nic.clone(),
        gpu: Some(region.gpu.clone()),
        address: format!("{:#x}", region.range.start),
        length: region.range.len() as u64,
        offset: Some(region.offset),
        route: Route::Dmabuf,
        outcome: Ending::Failed,
        cause: Some(Cause::StaleRegion.code().into()),
        errno: errno.map(|errno| errno.0),
        ..Record::of_this_moment()
    };
    trace::write_or_complain(destination, &record);
}
