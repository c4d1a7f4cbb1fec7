//! An open DRM node of amdgpu, through which ROCr maps VMM memory for one GPU.

use super::drm_abi::*;
use crate::gpu::{FileId, FileStatus};
use crate::next_ioctl;
use diagnosis::Errno;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

/// The node's descriptor belongs to the program, and is never closed here.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RenderNode(RawFd);

impl RenderNode {
    /// The render node behind a descriptor, or `None` for any other file. Other DRM drivers give
    /// amdgpu's request numbers other meanings.
    pub fn behind(fd: RawFd) -> Option<Self> {
        const DRIVER: &[u8] = b"amdgpu";
        if libc::major(FileStatus::of(fd)?.character_device?) != DRM_MAJOR {
            return None;
        }
        let mut name = [0; DRIVER.len()];
        let mut version = Version {
            numbers: [0; 3],
            name_length: name.len(),
            name: name.as_mut_ptr(),
            date_and_description: [0; 4],
        };
        // SAFETY: every DRM driver takes this struct, and the name's room has the stated length.
        unsafe { next_ioctl::send(fd, VERSION, &mut version) }.ok()?;
        (version.name_length == DRIVER.len() && name == DRIVER).then_some(Self(fd))
    }

    /// Exports a buffer. The dma-buf holds all of it, and is the same file through any GPU's
    /// handle.
    pub fn export(self, handle: u32) -> Result<OwnedFd, Errno> {
        // The program may have closed the descriptor since, and opened another file with its number.
        Self::behind(self.0).ok_or(Errno(libc::EBADF))?;
        let mut prime = PrimeHandle { handle, flags: libc::O_CLOEXEC | libc::O_RDWR, fd: -1 };
        // SAFETY: the struct is this request's.
        unsafe { next_ioctl::send(self.0, PRIME_HANDLE_TO_FD, &mut prime) }?;
        if prime.fd < 0 {
            return Err(Errno(libc::EBADF));
        }
        // SAFETY: the descriptor is new, and ours to close.
        Ok(unsafe { OwnedFd::from_raw_fd(prime.fd) })
    }

    /// The identity of the buffer's dma-buf, or `None` if it cannot be exported.
    pub fn identity_of(self, handle: u32) -> Option<FileId> {
        Some(FileStatus::of(self.export(handle).ok()?.as_raw_fd())?.identity)
    }
}
