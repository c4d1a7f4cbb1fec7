//! What a file descriptor refers to. It may be the program's, and so may be invalid.

use once_cell::race::OnceNonZeroUsize;
use std::ffi::CStr;
use std::num::NonZeroUsize;
use std::os::fd::RawFd;

/// The device and the inode: the same for all descriptors of one dma-buf, and for no other file.
pub type FileId = (u64, u64);

#[derive(Clone, Copy)]
pub struct FileStatus {
    pub identity: FileId,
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

/// A character device whose number differs between hosts, and so is found from its path.
pub struct DeviceNode {
    path: &'static CStr,
    number: OnceNonZeroUsize,
}

impl DeviceNode {
    pub const fn at(path: &'static CStr) -> Self {
        Self { path, number: OnceNonZeroUsize::new() }
    }

    pub fn is_behind(&self, fd: RawFd) -> bool {
        let number_of =
            |file: Option<FileStatus>| NonZeroUsize::new(file?.character_device? as usize);
        let Some(theirs) = number_of(FileStatus::of(fd)) else { return false };
        self.number.get_or_try_init(|| number_of(FileStatus::at(self.path)).ok_or(())) == Ok(theirs)
    }
}
