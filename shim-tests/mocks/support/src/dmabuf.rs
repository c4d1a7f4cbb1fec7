//! Dma-bufs over pieces of a memfd.
//!
//! In the guest they are real ones, from `/dev/udmabuf`. Elsewhere a stand-in serves: a memfd of the
//! same length that lists its pieces, which only the mock libibverbs understands.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::LazyLock;

const STAND_IN_MAGIC: u64 = u64::from_le_bytes(*b"stand-in");
const UDMABUF_CREATE_LIST: libc::Ioctl = 0x4008_7543;
const UDMABUF_FLAGS_CLOEXEC: u64 = 1;

/// Bytes of a memfd.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub fd: i32,
    pub offset: u64,
    pub length: u64,
}

impl Extent {
    /// Reads the whole extent to a host address.
    pub fn read_to(self, address: usize) {
        // SAFETY: the kernel checks the address, which the mock's caller offered for writing.
        let count =
            unsafe { libc::pread(self.fd, address as _, self.length as usize, self.offset as i64) };
        assert_eq!(count, self.length as isize, "reading mock VRAM");
    }

    /// Fills the whole extent from a host address.
    pub fn write_from(self, address: usize) {
        // SAFETY: the kernel checks the address.
        let count = unsafe {
            libc::pwrite(self.fd, address as _, self.length as usize, self.offset as i64)
        };
        assert_eq!(count, self.length as isize, "writing mock VRAM");
    }
}

/// The part of `extents`, laid end to end, that starts at `skip` and is `length` long.
pub fn slice(extents: &[Extent], mut skip: u64, mut length: u64) -> Vec<Extent> {
    let mut parts = Vec::new();
    for extent in extents {
        let taken = extent.length.saturating_sub(skip).min(length);
        if taken > 0 {
            parts.push(Extent { offset: extent.offset + skip, length: taken, ..*extent });
        }
        skip = skip.saturating_sub(extent.length);
        length -= taken;
    }
    parts
}

fn owned(fd: i32) -> io::Result<OwnedFd> {
    // SAFETY: callers pass the result of a call that makes a new descriptor.
    if fd < 0 { Err(io::Error::last_os_error()) } else { Ok(unsafe { OwnedFd::from_raw_fd(fd) }) }
}

pub fn memfd(name: &CStr, length: u64) -> io::Result<File> {
    // SAFETY: `name` is a C string.
    let file = File::from(owned(unsafe {
        libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING)
    })?);
    file.set_len(length)?;
    // SAFETY: the descriptor is open. udmabuf demands this seal.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) };
    Ok(file)
}

/// Opened once, as a real driver's device is, so that an export costs one descriptor.
pub static UDMABUF: LazyLock<Option<File>> = LazyLock::new(|| {
    crate::setting("MOCK_UDMABUF").map(|path| File::open(path).expect("MOCK_UDMABUF opens"))
});

pub fn export(extents: &[Extent]) -> io::Result<OwnedFd> {
    export_as(c"dmabuf", extents)
}

/// With a coherent GPU's PCIe mapping, which a stand-in has in its name.
pub fn export_for_pcie(extents: &[Extent]) -> io::Result<OwnedFd> {
    export_as(c"dmabuf-pcie", extents)
}

pub fn is_for_pcie(file: &File) -> bool {
    let name = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
    name.is_ok_and(|name| name.to_string_lossy().contains("dmabuf-pcie"))
}

fn export_as(name: &CStr, extents: &[Extent]) -> io::Result<OwnedFd> {
    let count = extents.len() as u64;
    let items = extents.iter().flat_map(|extent| [extent.fd as u64, extent.offset, extent.length]);
    if let Some(device) = &*UDMABUF {
        let request: Vec<u64> =
            [count << 32 | UDMABUF_FLAGS_CLOEXEC].into_iter().chain(items).collect();
        // SAFETY: on a little-endian machine, `request` is a `struct udmabuf_create_list`.
        return owned(unsafe {
            libc::ioctl(device.as_raw_fd(), UDMABUF_CREATE_LIST, request.as_ptr())
        });
    }
    let file = memfd(name, extents.iter().map(|extent| extent.length).sum())?;
    let listing: Vec<u8> =
        [STAND_IN_MAGIC, count].into_iter().chain(items).flat_map(u64::to_le_bytes).collect();
    file.write_all_at(&listing, 0)?;
    Ok(file.into())
}

pub fn is_same_file(ours: &OwnedFd, theirs: i32) -> bool {
    let inode = |fd| std::fs::metadata(format!("/proc/self/fd/{fd}")).map(|file| file.ino()).ok();
    inode(ours.as_raw_fd()) == inode(theirs)
}

/// The pieces of a stand-in, or `None` for any other file.
pub fn read_stand_in(file: &File) -> Option<Vec<Extent>> {
    let word = |index: u64| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, index * 8).ok().map(|()| u64::from_le_bytes(bytes))
    };
    let extent = |at: u64| {
        Some(Extent { fd: word(at)? as i32, offset: word(at + 1)?, length: word(at + 2)? })
    };
    word(0).filter(|&magic| magic == STAND_IN_MAGIC)?;
    (0..word(1)?).map(|index| extent(2 + 3 * index)).collect()
}
