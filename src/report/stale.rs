//! Tells of regions that have gone stale, in the log, the trace and the statistics.

use super::trace;
use crate::gpu::regions::Watch;
use crate::output::say;
use crate::policy::{Fate, MappingOutcome};
use crate::settings;
use crate::statistics::{self, Failure, Pair};
use diagnosis::settings::{Level, Stale};
use diagnosis::trace::{Ending, Record, Route};
use diagnosis::{Cause, Errno, Size};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// One wake can make thousands of regions stale, so at `warn` only this many are named.
const MOST_NAMED: usize = 16;

static HAS_TRACED_ANY: AtomicBool = AtomicBool::new(false);

pub fn has_traced_any() -> bool {
    HAS_TRACED_ANY.load(Relaxed)
}

/// Reports the stale regions, and returns the result that the program gets.
pub fn finish_mapping<T>(outcome: MappingOutcome<T>) -> Result<T, Errno> {
    let errno = outcome.result.as_ref().err().copied();
    for (region, fate) in &outcome.stale {
        let Some(watch) = &region.watch else { continue };
        if *fate == Fate::Ended && !watch.is_vmm {
            Pair::of(&watch.gpu, &watch.nic).count(|counts| counts.freed += 1);
            note_routine_end(watch);
        } else {
            statistics::note_cause(&Cause::StaleRegion.into(), Some(watch.gpu.clone()), || {
                watch.nic.clone()
            });
            statistics::count_failure(Failure::Stale, &watch.gpu, &watch.nic, &watch.range);
            log(watch, *fate);
            append_to_trace(watch, errno);
        }
    }
    outcome.result
}

/// Registration caches free ordinary memory before they deregister it, all day long.
fn note_routine_end(Watch { range, vendor, nic, .. }: &Watch) {
    if settings::get().log >= Level::Info {
        say(format_args!(
            "ended the stale region of {} of {vendor} memory at {:#x} on {nic}, because the program freed that memory.",
            Size(range.len() as u64),
            range.start,
        ));
    }
}

fn log(watch: &Watch, fate: Fate) {
    static NAMED: AtomicUsize = AtomicUsize::new(0);
    match (settings::get().log, NAMED.fetch_add(1, Relaxed)) {
        (Level::Info | Level::Debug, _) | (Level::Warn, ..MOST_NAMED) => name(watch, fate),
        (Level::Warn, MOST_NAMED) => say(format_args!(
            "more regions are stale. DMABUF_SHIM_LOG=info names them all, and so does the trace."
        )),
        _ => {}
    }
}

fn name(Watch { range, vendor, nic, .. }: &Watch, fate: Fate) {
    let consequence = match fate {
        Fate::Ended => {
            "The shim has ended the region, so a transfer with its key fails: with \"remote access error\" at the peer, \
             and \"local protection error\" here".into()
        }
        Fate::FailedTheMapping if settings::get().stale == Stale::Fail => {
            "The mapping call fails, as DMABUF_SHIM_STALE=fail asks".into()
        }
        Fate::FailedTheMapping => {
            "The mapping call fails, because a region whose iova is not its address cannot be ended safely".into()
        }
        Fate::CouldNotEnd(errno) => {
            format!("The mapping call fails, because the kernel would not end the region ({errno})")
        }
        Fate::LeftAlone => {
            "The region still holds the old VRAM. Transfers through it will succeed, and reach the old bytes".into()
        }
    };
    say(format_args!(
        "stale region: {} of {vendor} memory at {:#x} is still registered on {nic} while the program maps memory \
         there anew. {consequence}. {}.",
        Size(range.len() as u64),
        range.start,
        Cause::StaleRegion.cure(),
    ));
}

fn append_to_trace(watch: &Watch, errno: Option<Errno>) {
    let Some(destination) = &settings::get().trace else { return };
    HAS_TRACED_ANY.store(true, Relaxed);
    let record = Record {
        entry: "ioctl_map".into(),
        nic: watch.nic.clone(),
        gpu: Some(watch.gpu.clone()),
        address: format!("{:#x}", watch.range.start),
        length: watch.range.len() as u64,
        offset: Some(watch.offset),
        route: Route::Dmabuf,
        outcome: Ending::Failed,
        cause: Some(Cause::StaleRegion.code().into()),
        errno: errno.map(|errno| errno.0),
        ..Record::of_this_moment()
    };
    trace::write_or_complain(destination, &record);
}
