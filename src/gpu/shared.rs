//! Lets the registrations of one large range, on several NICs, share a dma-buf.
//!
//! NVIDIA's drivers before 580 spend BAR1 on each dma-buf, so a KV cache that is exported once for
//! each of eight NICs does not fit. An open dma-buf also holds its VRAM, so it is kept only while
//! one of its regions is registered.

use super::budget::Rationed;
use super::kept::KeptFd;
use super::{Export, Range, Window};
use crate::per_process::PerProcess;
use diagnosis::Refusal;
use diagnosis::mapping::Mapping;
use std::collections::VecDeque;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

pub const SMALLEST_SHARED: usize = 64 << 20;
/// Past this, or when no more descriptors may be kept, the oldest regions stop sharing.
const MOST_REGIONS: usize = 4096;

static TABLE: PerProcess<Mutex<Table>> = PerProcess::new();

#[derive(PartialEq, Eq)]
pub struct ExportKey {
    pub range: Range,
    pub mapping: Mapping,
    /// It tells the memory from any other that has had these addresses.
    pub contents: u64,
}

/// A region as the kernel knows it, and so the same by whichever route it is deregistered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RegionKey {
    /// The descriptor of its NIC's context.
    pub device: RawFd,
    pub handle: u32,
}

pub struct SharedExport {
    key: ExportKey,
    fd: KeptFd,
    offset: u64,
}

/// The descriptor is closed when its last user drops it. A region has its own reference in the kernel.
pub enum Dmabuf {
    Own(Rationed<Export>),
    Shared(Window, Arc<SharedExport>),
}

impl Dmabuf {
    pub fn window(&self) -> Window {
        match self {
            Self::Own(Rationed { value, .. }) => {
                Window { fd: value.fd.as_raw_fd(), offset: value.offset }
            }
            Self::Shared(window, _) => *window,
        }
    }

    /// A shared one then stays open for other NICs, until the region is deregistered.
    pub fn hand_over_to(self, region: RegionKey) {
        if let Self::Shared(_, export) = self {
            keep_for(region, export);
        }
    }
}

#[derive(Default)]
struct Table {
    exports: Vec<Weak<SharedExport>>,
    regions: VecDeque<(RegionKey, Arc<SharedExport>)>,
}

fn lock(table: &Mutex<Table>) -> MutexGuard<'_, Table> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}

fn lend(export: Arc<SharedExport>) -> Option<Dmabuf> {
    Some(Dmabuf::Shared(Window { fd: export.fd.get()?, offset: export.offset }, export))
}

/// The lock is held over `open`, so that threads which race for one range make one export.
pub fn find_or(
    key: ExportKey,
    open: impl FnOnce() -> Result<Rationed<Export>, Refusal>,
) -> Result<Dmabuf, Refusal> {
    let mut table = lock(TABLE.get());
    table.exports.retain(|export| export.strong_count() > 0);
    if let Some(found) = table
        .exports
        .iter()
        .filter_map(Weak::upgrade)
        .filter(|export| export.key == key)
        .find_map(lend)
    {
        return Ok(found);
    }
    while !KeptFd::has_room() && table.regions.pop_front().is_some() {}

    let Rationed { value: Export { fd, offset }, ration } = open()?;
    let window = Window { fd: fd.as_raw_fd(), offset };
    match KeptFd::keep(fd) {
        Ok(fd) => {
            let export = Arc::new(SharedExport { key, fd, offset });
            table.exports.push(Arc::downgrade(&export));
            Ok(Dmabuf::Shared(window, export))
        }
        Err(fd) => Ok(Dmabuf::Own(Rationed { value: Export { fd, offset }, ration })),
    }
}

fn keep_for(region: RegionKey, export: Arc<SharedExport>) {
    let mut table = lock(TABLE.get());
    if table.regions.len() == MOST_REGIONS {
        table.regions.pop_front();
    }
    table.regions.push_back((region, export));
}

pub fn region_is_gone(region: RegionKey) {
    let Some(mut table) = TABLE.if_used().map(lock) else { return };
    // The kernel may have given its handle to a newer region already.
    if let Some(oldest) = table.regions.iter().position(|(key, _)| *key == region) {
        table.regions.remove(oldest);
    }
}

/// Closing a context takes its regions with it.
pub fn device_is_closed(device: RawFd) {
    if let Some(mut table) = TABLE.if_used().map(lock) {
        table.regions.retain(|(key, _)| key.device != device);
    }
}

pub fn forget_parent() {
    TABLE.forget();
    super::kept::close_all();
}
