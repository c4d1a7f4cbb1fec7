//! The process's dma-buf regions on GPU memory.
//!
//! A region keeps the memory that it was registered on. Once the program has released that memory,
//! or mapped other memory at its address, the region is stale: transfers would succeed, and reach
//! bytes that the GPU no longer sees.
//!
//! The table's lock is never held while a NIC works or a dma-buf is closed. Each region has a lock
//! of its own for that, so only calls that concern the same region wait for each other.

mod key;
mod table;

pub use key::{KernelRegion, RegionKey, is_stand_in};

use super::shared::SharedExport;
use super::{Extent, MemoryId, Range};
use crate::leaf_mutex::LeafMutex;
use crate::per_process::PerProcess;
use crate::signals::Blocked;
use crate::statistics::LiveRegion;
use diagnosis::Errno;
use std::mem;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use table::{Entry, Table};

static TABLE: PerProcess<LeafMutex<Table>> = PerProcess::new();

/// What is done about a stale region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    End,
    FailMapping,
    Warn,
}

/// What a message about a stale region needs, and what is to be done then.
pub struct Watch {
    pub response: Response,
    pub range: Range,
    /// Where in the dma-buf the range starts.
    pub offset: u64,
    pub nic: String,
    pub gpu: String,
    pub vendor: &'static str,
    pub is_vmm: bool,
}

pub struct Region {
    serial: u64,
    key: RegionKey,
    device: RawFd,
    pub watch: Option<Watch>,
    /// This is `None` once the kernel's region is gone.
    in_kernel: Mutex<Option<KernelRegion>>,
}

fn with_table<R: Default>(work: impl FnOnce(&mut Table) -> R) -> R {
    TABLE.if_used().map(|table| table.with(work)).unwrap_or_default()
}

/// Adds a region that has just been made, and returns the handle that the program must get.
pub fn add(
    in_kernel: KernelRegion,
    watched: Option<(Watch, Vec<Extent>)>,
    export: Option<Arc<SharedExport>>,
    live: LiveRegion,
) -> u32 {
    // A forked child counts on from here, so it never reuses a handle that it has inherited.
    static SERIALS: AtomicU64 = AtomicU64::new(0);
    let (watch, backing) = watched.unzip();
    let may_be_ended = watch.as_ref().is_some_and(|watch| watch.response == Response::End);
    let added = TABLE.get().with(|table| {
        let mut serial = SERIALS.fetch_add(1, Relaxed);
        // Stand-in handles wrap around after two billion registrations.
        while table.find(RegionKey::stand_in_for(serial)).is_some() {
            serial = SERIALS.fetch_add(1, Relaxed);
        }
        let KernelRegion { device, handle, .. } = in_kernel;
        let key = match may_be_ended {
            true => RegionKey::stand_in_for(serial),
            false => RegionKey::new(device, handle),
        };
        let in_kernel = Mutex::new(Some(in_kernel));
        let region = Arc::new(Region { serial, key, device, watch, in_kernel });
        let backing = backing.unwrap_or_default();
        Some((key, table.insert(Entry { region, backing, export, live: Some(live) })))
    });
    added.map_or(in_kernel.handle, |(key, _displaced)| key.handle())
}

/// The kernel's handle for a key that the table lacks. A stand-in's region has been ended, or
/// belongs to the parent of this process.
fn handle_of_unlisted(key: RegionKey) -> Option<u32> {
    matches!(key, RegionKey::Real { .. }).then_some(key.handle())
}

/// Deregisters a region through `call`, which gets the kernel's handle, or `None` if the region has
/// been ended.
pub fn deregister<T>(
    key: RegionKey,
    call: impl FnOnce(Option<u32>) -> Result<T, Errno>,
) -> Result<T, Errno> {
    // The entry goes first, because the kernel may give the handle to another thread's region at once.
    let Some(entry) = with_table(|table| table.remove_by_key(key)) else {
        return call(handle_of_unlisted(key));
    };
    let mut in_kernel = entry.region.lock();
    let result = call(in_kernel.map(|region| region.handle)).inspect(|_| *in_kernel = None);
    drop(in_kernel);
    if result.is_err() {
        with_table(|table| table.insert(entry));
    }
    result
}

/// Runs `call` with the kernel's handle, as [`deregister`] does. The region is not ended meanwhile.
pub fn with_handle<T>(key: RegionKey, call: impl FnOnce(Option<u32>) -> T) -> T {
    let Some(region) = find(key) else { return call(handle_of_unlisted(key)) };
    let _blocked = Blocked::all_but_faults();
    let in_kernel = region.lock();
    call(in_kernel.map(|region| region.handle))
}

pub fn find(key: RegionKey) -> Option<Arc<Region>> {
    with_table(|table| Some(table.find(key)?.region.clone()))
}

/// Drops the regions of a context that is being closed, or was closed unseen.
pub fn forget_device(device: RawFd) {
    let entries: Vec<Entry> = with_table(|table| {
        let its_entries = table.oldest_first().filter(|entry| entry.region.device == device);
        let serials: Vec<u64> = its_entries.map(|entry| entry.region.serial).collect();
        serials.into_iter().filter_map(|serial| table.remove(serial)).collect()
    });
    for entry in entries {
        *entry.region.lock() = None;
    }
}

pub fn any_overlaps(range: &Range) -> bool {
    with_table(|table| table.overlapping(range).next().is_some())
}

/// The regions that are stale once `new` is mapped.
pub fn replaced_by(new: &Extent) -> Vec<Arc<Region>> {
    let is_replaced = |entry: &&Entry| entry.backing.iter().any(|old| old.is_replaced_by(new));
    with_table(|table| {
        table
            .overlapping(&new.range)
            .filter(is_replaced)
            .map(|entry| entry.region.clone())
            .collect()
    })
}

pub fn holding(memory: MemoryId) -> Vec<Arc<Region>> {
    with_table(|table| table.holding(memory).map(|entry| entry.region.clone()).collect())
}

/// Closes the shared exports that `is_unwanted` picks, unless a registration is using them. Their
/// regions go on working.
pub fn give_up_exports(is_unwanted: impl Fn(&Arc<SharedExport>) -> bool) {
    let _closed_here: Vec<_> = with_table(|table| {
        let holders = table.oldest_first().filter(|entry| entry.export.iter().any(&is_unwanted));
        let serials: Vec<u64> = holders.map(|entry| entry.region.serial).collect();
        serials
            .into_iter()
            .map(|serial| table.change(serial, |entry| entry.export.take()))
            .collect()
    });
}

/// The oldest shared export that a region on this NIC holds, and another region too.
pub fn oldest_export_that_has_served(device: RawFd) -> Option<Arc<SharedExport>> {
    with_table(|table| {
        let on_this_nic = table.oldest_first().filter(|entry| entry.region.device == device);
        let mut exports = on_this_nic.filter_map(|entry| entry.export.as_ref());
        exports.find(|export| Arc::strong_count(export) > 1).cloned()
    })
}

pub fn forget_parent() {
    TABLE.forget();
}

impl Region {
    /// While a region is in the table, a signal handler could find it and wait for this lock. So
    /// whoever takes the lock then blocks signals.
    fn lock(&self) -> MutexGuard<'_, Option<KernelRegion>> {
        self.in_kernel.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that this memory is being released, and says whether the region holds no other.
    pub fn lose(&self, memory: MemoryId) -> bool {
        let mark = |entry: &mut Entry| {
            for extent in &mut entry.backing {
                extent.memory.take_if(|held| *held == memory);
            }
            entry.backing.iter().all(|extent| extent.memory.is_none())
        };
        with_table(|table| table.change(self.serial, mark)) == Some(true)
    }

    /// Destroys the kernel's region, if no one has yet, and lets go of its shared export.
    pub fn end(&self, destroy: fn(KernelRegion) -> Result<(), Errno>) -> Result<(), Errno> {
        let _blocked = Blocked::all_but_faults();
        let mut in_kernel = self.lock();
        in_kernel.map_or(Ok(()), destroy)?;
        *in_kernel = None;
        drop(in_kernel);
        let let_go = |entry: &mut Entry| (entry.export.take(), entry.live.take());
        let _dropped_outside_the_lock = with_table(|table| table.change(self.serial, let_go));
        Ok(())
    }

    /// Drops a region that has been ended. Of several threads that do so, only one gets `true`.
    pub fn forget(&self) -> bool {
        with_table(|table| table.remove(self.serial)).is_some()
    }

    /// Stops watching a region that lives on. Of several threads that do so, only one gets `true`.
    pub fn stop_watching(&self) -> bool {
        let backing =
            with_table(|table| table.change(self.serial, |entry| mem::take(&mut entry.backing)));
        backing.is_some_and(|backing| !backing.is_empty())
    }
}

#[test]
fn a_region_is_found_by_the_programs_handle_and_only_one_caller_gets_to_report_it() {
    let range = 0x10..0x20;
    let watch = Watch {
        response: Response::End,
        range: range.clone(),
        offset: 0,
        nic: String::new(),
        gpu: String::new(),
        vendor: "",
        is_vmm: true,
    };
    let in_kernel = KernelRegion { device: 99, handle: 7, lkey: Some(1) };
    let backing = vec![Extent::of_unknown_memory(range.clone())];
    let handle = add(in_kernel, Some((watch, backing)), None, LiveRegion::new("", "", &range));
    let key = RegionKey::new(in_kernel.device, handle);
    let region = find(key).unwrap();
    assert_eq!(with_handle(key, |handle| handle), Some(7));
    assert_eq!([&range, &(0x20..0x30)].map(any_overlaps), [true, false]);

    assert_eq!([region.stop_watching(), region.stop_watching()], [true, false]);
    assert_eq!([region.forget(), region.forget()], [true, false]);
    assert_eq!(with_handle(key, |handle| handle), None);
    assert!(crate::per_process::holds_in_a_forked_child(|| TABLE.if_used().is_none()));
}
