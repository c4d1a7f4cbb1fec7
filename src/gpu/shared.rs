//! Lets the registrations of one large range, on several NICs, share a dma-buf.
//!
//! NVIDIA's drivers before 580 spend BAR1 on each dma-buf, so a KV cache that is exported once for
//! each of eight NICs does not fit. An open dma-buf also holds its VRAM, so it is kept only while
//! one of its regions lives.

use super::kept::KeptFd;
use super::{DmabufLocation, Export, Range, regions};
use crate::per_process::PerProcess;
use diagnosis::Refusal;
use diagnosis::mapping::Mapping;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};

pub const SMALLEST_SHARED: usize = 64 << 20;

/// This lock is held over an export, so that threads which race for one range make only one.
/// Deregistration never takes it.
static EXPORTS: PerProcess<Mutex<Vec<Weak<SharedExport>>>> = PerProcess::new();

#[derive(PartialEq, Eq)]
pub struct ExportKey {
    pub range: Range,
    pub mapping: Mapping,
    /// This number tells the memory from any other that has had these addresses.
    pub allocation_id: u64,
}

/// A dma-buf that several registrations use. Its descriptor is closed when the last of them drops
/// it; the kernel keeps its own reference for each region.
pub struct SharedExport {
    key: ExportKey,
    fd: KeptFd,
    offset: u64,
}

pub enum Descriptor {
    Own(Export),
    Shared(DmabufLocation, Arc<SharedExport>),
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
    let mut exports = EXPORTS.get().lock().unwrap_or_else(PoisonError::into_inner);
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
    let Some(oldest) = regions::oldest_export_that_has_served(nic) else { return false };
    regions::give_up_exports(|export| Arc::ptr_eq(export, &oldest));
    true
}

pub fn forget_parent() {
    EXPORTS.forget();
    super::kept::close_all();
}
