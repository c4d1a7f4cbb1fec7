//! Device nodes of a test's own making, and the GPU drivers' requests as any program could send them.

use crate::{Errno, Vendor, emulator_function};
use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

#[allow(dead_code)]
#[path = "../../../src/gpu/rocm/drm_abi.rs"]
pub mod drm_abi;
use drm_abi::*;

type Serve = unsafe extern "C" fn(c_ulong, *mut c_void, c_int) -> c_int;

/// The dma-buf that [`Device::amdgpu`] exports for every handle. With -1 it agrees, and writes no answer.
pub static DMABUF_OF_EVERY_HANDLE: AtomicI32 = AtomicI32::new(-1);
pub static LAST_EXPORTS_FLAGS: AtomicI32 = AtomicI32::new(0);

/// Answers as a DRM driver of this name that agrees to everything. It takes no lock.
unsafe fn serve_drm(name: &[u8], request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the caller passes the struct that belongs to the request.
    unsafe {
        match request as u32 {
            VERSION => {
                let version = &mut *argument.cast::<Version>();
                version.name.copy_from(name.as_ptr(), version.name_length.min(name.len()));
                version.name_length = name.len();
            }
            PRIME_HANDLE_TO_FD if DMABUF_OF_EVERY_HANDLE.load(SeqCst) >= 0 => {
                let prime = &mut *argument.cast::<PrimeHandle>();
                LAST_EXPORTS_FLAGS.store(prime.flags, SeqCst);
                prime.fd = libc::dup(DMABUF_OF_EVERY_HANDLE.load(SeqCst));
            }
            _ => {}
        }
    }
    0
}

#[derive(Clone, Copy)]
pub struct Device(pub c_int);

impl Device {
    /// This needs the mock host.
    fn open(path: &CStr, major: u32, minor: u32, serve: Serve) -> Self {
        type Open = extern "C" fn(*const c_char, u32, u32, Serve) -> c_int;
        // SAFETY: this is the function's type.
        let open = unsafe { emulator_function::<Open>("mock_open_device") };
        Self(open(path.as_ptr(), major, minor, serve))
    }

    /// A render node of amdgpu that ROCr does not use, as a graphics library's would be.
    pub fn amdgpu() -> Self {
        unsafe extern "C" fn serve(request: c_ulong, argument: *mut c_void, _: c_int) -> c_int {
            // SAFETY: the caller passes the struct that belongs to the request.
            unsafe { serve_drm(b"amdgpu", request, argument) }
        }
        Self::open(c"/dev/dri/renderD190", DRM_MAJOR, 190, serve)
    }

    /// The node on which a vendor's mock runtime frees memory. It agrees to everything.
    pub fn of_driver(vendor: Vendor) -> Self {
        unsafe extern "C" fn serve(_: c_ulong, _: *mut c_void, _: c_int) -> c_int {
            0
        }
        match vendor {
            Vendor::Cuda => Self::open(c"/dev/nvidiactl", 195, 255, serve),
            Vendor::Rocm => Self::open(c"/dev/kfd", 235, 0, serve),
        }
    }

    /// Files that are no GPU's, and devices of other drivers that agree to every request.
    pub fn strangers() -> Vec<Self> {
        unsafe extern "C" fn serve(request: c_ulong, argument: *mut c_void, _: c_int) -> c_int {
            // SAFETY: the caller passes the struct that belongs to the request.
            unsafe { serve_drm(b"amdgpu-like", request, argument) }
        }
        // SAFETY: the path is a C string.
        let null = unsafe { libc::open(c"/dev/null".as_ptr(), libc::O_RDWR) };
        let drm = Self::open(c"/dev/dri/card9", DRM_MAJOR, 9, serve);
        let other = Self::open(c"/dev/other", 240, 0, serve);
        vec![Self(-1), Self(libc::STDERR_FILENO), Self(null), drm, other]
    }

    /// What [`Self::strangers`] answer to a GPU's request. The first three answers are asked of the kernel past
    /// every preload, because qemu-user gives others than Linux.
    pub fn answers_of_strangers() -> [Result<(), Errno>; 5] {
        const UNKNOWN_REQUEST: u32 = 33;
        let of_kernel = |fd: c_int| {
            // SAFETY: no such file knows the request, so nothing is read or written.
            assert_eq!(unsafe { libc::syscall(libc::SYS_ioctl, fd, UNKNOWN_REQUEST, 0) }, -1);
            Err(Errno::last())
        };
        let unknown = of_kernel(libc::STDERR_FILENO);
        [of_kernel(-1), unknown, unknown, Ok(()), Ok(())]
    }

    pub fn send<T>(self, request: u32, mut argument: T) -> Result<(), Errno> {
        // SAFETY: no device here writes to the argument of a request that the tests send.
        match unsafe { libc::ioctl(self.0, request.into(), &raw mut argument) } {
            -1 => Err(Errno::last()),
            _ => Ok(()),
        }
    }

    /// Sends GEM_VA at the 64 bytes that it has grown to.
    pub fn gem_va(self, change: GemVa) -> Result<(), Errno> {
        self.send(0xc040_0000 | u32::from(GEM_VA), [change, GemVa::default()])
    }

    pub fn change(
        self,
        operation: u32,
        handle: u32,
        address: usize,
        size: usize,
    ) -> Result<(), Errno> {
        self.gem_va(GemVa { handle, operation, address, size, ..GemVa::default() })
    }

    pub fn close_handle(self, handle: u32) -> Result<(), Errno> {
        self.send(0x4008_0000 | u32::from(GEM_CLOSE), [handle, 0])
    }

    pub fn acquire_vm(self) -> Result<(), Errno> {
        self.send(0x4008_0000 | u32::from(KFD_ACQUIRE_VM), [0u32; 2])
    }
}
