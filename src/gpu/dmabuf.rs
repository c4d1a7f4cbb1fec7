//! A dma-buf that is held for the length of one registration.

use super::budget::{self, Rationed};
use super::{DeviceMemory, Export, Range};
use diagnosis::{Cause, Errno, Refusal};
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};

/// A place in a dma-buf. The descriptor is borrowed, and may be invalid if it is the program's.
#[derive(Clone, Copy)]
pub struct Window {
    pub fd: RawFd,
    pub offset: u64,
}

/// Closed when it is dropped. A region keeps its own reference in the kernel.
pub struct Dmabuf(Rationed<Export>);

impl Dmabuf {
    pub fn window(&self) -> Window {
        let Export { fd, offset } = &self.0.value;
        Window { fd: fd.as_raw_fd(), offset: *offset }
    }
}

pub fn export(memory: &dyn DeviceMemory, range: &Range) -> Result<Dmabuf, Refusal> {
    let open = || {
        Errno(0).set();
        memory.export(range).map_err(name_a_lack_of_descriptors)
    };
    budget::spend(open).map(Dmabuf)
}

/// No runtime has a status for it. They leave the driver's errno, but none promises to.
fn name_a_lack_of_descriptors(refusal: Refusal) -> Refusal {
    let none_is_left = || File::open("/").is_err() && Errno::last().means_no_descriptor();
    if refusal.cause == Cause::ExportFailed
        && (Errno::last().means_no_descriptor() || none_is_left())
    {
        return Refusal { cause: Cause::NoFileDescriptors, ..refusal };
    }
    refusal
}

/// The same for all descriptors of one dma-buf, and for no other file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
}

impl FileIdentity {
    pub fn of(fd: RawFd) -> Option<Self> {
        // SAFETY: the struct is plain integers, and fstat rejects a bad descriptor.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            (libc::fstat(fd, &mut status) == 0)
                .then_some(Self { device: status.st_dev, inode: status.st_ino })
        }
    }
}
