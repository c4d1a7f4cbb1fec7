//! A kernel driver's device node, which `mocks/drivers.c` provides.

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// The driver's side of a request. It returns 0 or an errno.
pub type Serve = unsafe extern "C" fn(request: c_ulong, argument: *mut c_void) -> c_int;

unsafe extern "C" {
    /// `link_mocks.py` defines this. It gives -1 if the mock drivers are not preloaded.
    fn open_device_if_possible(path: *const c_char, major: u32, minor: u32, serve: Serve) -> c_int;
}

/// Without the mock drivers there is no descriptor, and requests succeed without being sent.
pub struct Device(Option<OwnedFd>);

impl Device {
    pub fn open(path: &CStr, (major, minor): (u32, u32), serve: Serve) -> Self {
        // SAFETY: the path is a C string, and a descriptor that is returned is new.
        unsafe {
            let fd = open_device_if_possible(path.as_ptr(), major, minor, serve);
            Self((fd >= 0).then(|| OwnedFd::from_raw_fd(fd)))
        }
    }

    /// Returns whether the request succeeded.
    pub fn send<T>(&self, request: u32, mut argument: T) -> bool {
        // SAFETY: the argument is as long as the mock driver takes that request's to be.
        let send = |fd: &OwnedFd| unsafe {
            libc::ioctl(fd.as_raw_fd(), request.into(), &raw mut argument)
        };
        self.0.as_ref().map(send).unwrap_or(0) == 0
    }
}

/// A driver that agrees to everything.
pub extern "C" fn accept(_request: c_ulong, _argument: *mut c_void) -> c_int {
    0
}
