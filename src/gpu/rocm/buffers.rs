//! The table of the buffers that the program holds through KFD.
//!
//! KFD frees a buffer by its handle, and a region knows its buffer by the dma-buf. The `ioctl` hook
//! sees both at the export, and so can join them. Entries hold no descriptor and no VRAM.

use crate::gpu::FileId;
use crate::leaf_mutex::LeafMutex;
use crate::per_process::PerProcess;
use std::collections::BTreeMap;

static TABLE: PerProcess<LeafMutex<Table>> = PerProcess::new();

#[derive(Default)]
pub struct Table {
    /// VMM memory has no address of its own, and so no entry here.
    address_by_handle: BTreeMap<u64, usize>,
    dmabuf_by_handle: BTreeMap<u64, FileId>,
    address_by_dmabuf: BTreeMap<FileId, usize>,
}

impl Table {
    pub fn add(&mut self, handle: u64, address: usize) {
        self.address_by_handle.insert(handle, address);
    }

    pub fn add_export(&mut self, handle: u64, dmabuf: FileId) {
        self.dmabuf_by_handle.insert(handle, dmabuf);
        if let Some(&address) = self.address_by_handle.get(&handle) {
            self.address_by_dmabuf.insert(dmabuf, address);
        }
    }

    pub fn remove(&mut self, handle: u64) {
        let had_address = self.address_by_handle.remove(&handle).is_some();
        if let Some(dmabuf) = self.dmabuf_by_handle.remove(&handle)
            && had_address
        {
            self.address_by_dmabuf.remove(&dmabuf);
        }
    }

    pub fn dmabuf_of(&self, handle: u64) -> Option<FileId> {
        self.dmabuf_by_handle.get(&handle).copied()
    }

    pub fn address_of(&self, dmabuf: FileId) -> Option<usize> {
        self.address_by_dmabuf.get(&dmabuf).copied()
    }
}

pub fn with_table<R: Default>(work: impl FnOnce(&mut Table) -> R) -> R {
    TABLE.get().with(work)
}

pub fn is_in_use() -> bool {
    TABLE.if_used().is_some()
}

pub fn forget_parent() {
    TABLE.forget();
}

#[test]
fn a_dmabuf_keeps_its_address_until_the_handle_that_has_that_address_is_freed() {
    let dmabuf = (5, 6);
    let [allocation, import] = [1, 2];
    let mut table = Table::default();
    table.add(allocation, 0x1000);
    table.add_export(allocation, dmabuf);
    table.add_export(import, dmabuf);
    table.remove(import);
    assert_eq!((table.dmabuf_of(import), table.address_of(dmabuf)), (None, Some(0x1000)));
    table.remove(allocation);
    assert_eq!((table.dmabuf_of(allocation), table.address_of(dmabuf)), (None, None));
}

#[test]
fn a_forked_child_starts_with_no_table() {
    with_table(|_| ());
    assert!(crate::per_process::holds_in_a_forked_child(|| !is_in_use()));
}
