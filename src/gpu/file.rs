//! What a file descriptor refers to. It may be the program's, and so may be invalid.

use std::ffi::CStr;
use std::os::fd::RawFd;

#[derive(Clone, Copy)]
pub struct FileStatus {
    /// The device and the inode: the same for all descriptors of one dma-buf, and for no other file.
    pub identity: (u64, u64),
    pub size: u64,
    /// The device number, if the file is a character device.
    pub character_device: Option<libc::dev_t>,
}

impl FileStatus {
    pub fn of(fd: RawFd) -> Option<Self> {
        // SAFETY: `status` is a valid place for the answer, and fstat rejects a bad descriptor.
        Self::read(|status| unsafe { libc::fstat(fd, status) })
    }

    fn at(path: &CStr) -> Option<Self> {
        // SAFETY: `status` is a valid place for the answer, and the path is a C string.
        Self::read(|status| unsafe { libc::stat(path.as_ptr(), status) })
    }

    fn read(ask: impl FnOnce(&mut libc::stat) -> i32) -> Option<Self> {
        // SAFETY: the struct is plain integers.
        let mut status: libc::stat = unsafe { std::mem::zeroed() };
        (ask(&mut status) == 0).then_some(Self {
            identity: (status.st_dev, status.st_ino),
            size: status.st_size as u64,
            character_device: (status.st_mode & libc::S_IFMT == libc::S_IFCHR)
                .then_some(status.st_rdev),
        })
    }
}

/// Whether the descriptor is open on the device at `path`, whose number differs between hosts.
pub fn is_open_on(fd: RawFd, path: &CStr) -> bool {
    let Some(device) = FileStatus::of(fd).and_then(|file| file.character_device) else {
        return false;
    };
    FileStatus::at(path).is_some_and(|node| node.character_device == Some(device))
}
