//! Lets the registrations of one large range, on several NICs, share a dma-buf.
//!
//! NVIDIA's drivers before 580 spend BAR1 on each dma-buf, so a KV cache that is exported once for
//! each of eight NICs does not fit. An open dma-buf also holds its VRAM, so it is kept only while
//! one of its regions is registered.

use super::kept::KeptFd;
use super::{DmabufLocation, Export, Range, RegionKey};
use crate::per_process::PerProcess;
use diagnosis::Refusal;
use diagnosis::mapping::Mapping;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

pub const SMALLEST_SHARED: usize = 64 << 20;
/// Past this many regions, the oldest no longer keep their export open.
const MOST_REGIONS: usize = 4096;

/// This lock is held over an export, so that threads which race for one range make only one.
/// Deregistration never takes it.
static EXPORTS: PerProcess<Mutex<Vec<Weak<SharedExport>>>> = PerProcess::new();
/// The regions that keep an export open, oldest first.
static REGIONS: PerProcess<Mutex<Vec<Holder>>> = PerProcess::new();

#[derive(PartialEq, Eq)]
pub struct ExportKey {
    pub range: Range,
    pub mapping: Mapping,
    /// This number tells the memory from any other that has had these addresses.
    pub memory_id: u64,
}

/// A dma-buf that several registrations use. Its descriptor is closed when the last of them drops
/// it; the kernel keeps its own reference for each region.
pub struct SharedExport {
    key: ExportKey,
    fd: KeptFd,
    offset: u64,
}

struct Holder {
    region: RegionKey,
    export: Arc<SharedExport>,
}

pub enum Descriptor {
    Own(Export),
    Shared(DmabufLocation, Arc<SharedExport>),
}

fn lock<T>(list: &Mutex<T>) -> MutexGuard<'_, T> {
    list.lock().unwrap_or_else(PoisonError::into_inner)
}

fn lend(export: Arc<SharedExport>) -> Option<Descriptor> {
    Some(Descriptor::Shared(DmabufLocation { fd: export.fd.get()?, offset: export.offset }, export))
}

/// Lends the kept export for `key`, or makes one with `open`. `nic` is its context's descriptor.
pub fn find_or(
    key: ExportKey,
    nic: RawFd,
    open: impl FnOnce() -> Result<Export, Refusal>,
) -> Result<Descriptor, Refusal> {
    let mut exports = lock(EXPORTS.get());
    exports.retain(|export| export.strong_count() > 0);
    let live = exports.iter().filter_map(Weak::upgrade);
    if let Some(found) = live.filter(|export| export.key == key).find_map(lend) {
        return Ok(found);
    }
    if !KeptFd::has_room() && !give_up_one_that_has_served(nic) {
        return open().map(Descriptor::Own);
    }

    let Export { fd, offset } = open()?;
    let location = DmabufLocation { fd: fd.as_raw_fd(), offset };
    match KeptFd::keep(fd) {
        Ok(fd) => {
            let export = Arc::new(SharedExport { key, fd, offset });
            exports.push(Arc::downgrade(&export));
            Ok(Descriptor::Shared(location, export))
        }
        Err(fd) => Ok(Descriptor::Own(Export { fd, offset })),
    }
}

/// Makes room by closing the oldest export that has served this NIC and another region.
///
/// A client that registers range by range has finished with that export. One that goes NIC by NIC
/// loses an export only for each range in excess, where closing simply the oldest would lose all.
fn give_up_one_that_has_served(nic: RawFd) -> bool {
    let has_served =
        |holder: &&Holder| holder.region.device == nic && Arc::strong_count(&holder.export) > 1;
    let oldest = lock(REGIONS.get()).iter().find(has_served).map(|holder| holder.export.clone());
    let Some(oldest) = oldest else { return false };
    release(usize::MAX, |holder| Arc::ptr_eq(&holder.export, &oldest));
    true
}

/// Removes up to `most` holders, oldest first.
fn release(most: usize, is_released: impl Fn(&Holder) -> bool) {
    let Some(regions) = REGIONS.if_used() else { return };
    let released: Vec<_> =
        lock(regions).extract_if(.., |holder| is_released(holder)).take(most).collect();
    // Closing a dma-buf can free its VRAM, which is slow, so the lock has been dropped by now.
    drop(released);
}

/// Keeps the export open for other NICs, until the region is deregistered.
pub fn keep_for(region: RegionKey, export: Arc<SharedExport>) {
    let mut regions = lock(REGIONS.get());
    regions.push(Holder { region, export });
    let excess = regions.len().saturating_sub(MOST_REGIONS);
    drop(regions);
    release(excess, |_| true);
}

pub fn region_is_gone(region: RegionKey) {
    // The kernel may have given the handle to a newer region already, so only the oldest goes.
    release(1, |holder| holder.region == region);
}

pub fn device_is_closed(device: RawFd) {
    release(usize::MAX, |holder| holder.region.device == device);
}

/// Closes every export that no registration is using at the moment. Their regions go on working.
pub fn give_up_all() {
    release(usize::MAX, |_| true);
}

pub fn forget_parent() {
    EXPORTS.forget();
    REGIONS.forget();
    super::kept::close_all();
}
