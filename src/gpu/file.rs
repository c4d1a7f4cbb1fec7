use std::os::fd::RawFd;

#[derive(Clone, Copy)]
pub struct FileStatus {
    /// The device and the inode: the same for all descriptors of one dma-buf, and for no other file.
    pub identity: (u64, u64),
    pub size: u64,
}

impl FileStatus {
    /// The descriptor may be invalid.
    pub fn of(fd: RawFd) -> Option<Self> {
        // SAFETY: the struct is plain integers, and fstat rejects a bad descriptor.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            (libc::fstat(fd, &mut status) == 0).then_some(Self {
                identity: (status.st_dev, status.st_ino),
                size: status.st_size as u64,
            })
        }
    }
}
