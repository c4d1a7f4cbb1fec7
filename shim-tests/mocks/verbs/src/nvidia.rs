//! What NVIDIA's kernel driver does when a NIC attaches to one of its dma-bufs.

use crate::device::Nic;
use crate::require;
use mock_support::dmabuf::{self, Extent};
use mock_support::{grace_driver, setting};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

const ENOTSUPP: i32 = 524;

/// On Grace a dma-buf encodes one path to the GPU. Returns the bytes that the NIC then reaches.
pub fn route(nic: &Nic, file: &File, bytes: Vec<Extent>) -> Result<Vec<Extent>, i32> {
    let Some(release) = grace_driver() else { return Ok(bytes) };
    let is_under_switch = nic.quirk("under_switch").is_some();
    let is_for_pcie = dmabuf::is_for_pcie(file);
    // The driver's test is that the NIC is in the GPU's IOMMU group, which with no IOMMU any NIC passes.
    if is_for_pcie && !is_under_switch && nic.quirk("no_iommu").is_none() {
        return Err(if release >= 580 { ENOTSUPP } else { libc::ENOMEM });
    }
    if is_for_pcie == is_under_switch {
        return Ok(bytes);
    }
    // It registers, and every transfer succeeds, but none gets to the GPU.
    let length = bytes.iter().map(|extent| extent.length).sum();
    Ok(vec![Extent {
        fd: dmabuf::memfd(c"nowhere", length).unwrap().into_raw_fd(),
        offset: 0,
        length,
    }])
}

/// A part of BAR1. Drivers before 580 take one for each dma-buf, however many NICs map it.
pub struct Bar1Share(u64);

static SHARES_BY_INODE: Mutex<BTreeMap<u64, Weak<Bar1Share>>> = Mutex::new(BTreeMap::new());

fn used(shares: &BTreeMap<u64, Weak<Bar1Share>>) -> u64 {
    shares.values().filter_map(Weak::upgrade).map(|share| share.0).sum()
}

/// `None` unless `MOCK_BAR1` gives BAR1 a size.
pub fn take_bar1(file: &File) -> Result<Option<Arc<Bar1Share>>, i32> {
    let Some(size) = setting("MOCK_BAR1") else { return Ok(None) };
    let (dmabuf, mut shares) = (file.metadata().unwrap(), SHARES_BY_INODE.lock());
    if let Some(share) = shares.get(&dmabuf.ino()).and_then(Weak::upgrade) {
        return Ok(Some(share));
    }
    require(
        used(&shares) + dmabuf.len() <= size.parse().expect("MOCK_BAR1 is in bytes"),
        libc::ENOMEM,
    )?;
    let share = Arc::new(Bar1Share(dmabuf.len()));
    shares.insert(dmabuf.ino(), Arc::downgrade(&share));
    Ok(Some(share))
}

#[unsafe(no_mangle)]
extern "C" fn mock_bar1_used() -> u64 {
    used(&SHARES_BY_INODE.lock())
}
