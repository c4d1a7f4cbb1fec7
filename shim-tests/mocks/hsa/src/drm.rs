//! amdgpu's render nodes, through which ROCr maps VMM memory: the requests, and the driver's answers.

use mock_support::device::{self, Device};
use mock_support::dmabuf::{self, Extent};
use mock_support::faults;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CString, c_int, c_ulong, c_void};
use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::sync::Arc;

const VERSION: u32 = 0xc040_6400;
const GEM_CLOSE: u32 = 0x4008_6409;
const PRIME_HANDLE_TO_FD: u32 = 0xc00c_642d;
const GEM_VA: u32 = 0xc028_6448;
const KFD_ACQUIRE_VM: u32 = 0x4008_4b15;
const OPERATION_MAP: u64 = 1;
const OPERATION_UNMAP: u64 = 2;

/// The kernel's buffer object. Every export of it is the same dma-buf.
pub struct Buffer {
    extent: Extent,
    dmabuf: Mutex<Option<OwnedFd>>,
}

impl Buffer {
    pub fn new(extent: Extent) -> Arc<Self> {
        Arc::new(Self { extent, dmabuf: Mutex::new(None) })
    }

    pub fn export(&self) -> io::Result<i32> {
        let mut kept = self.dmabuf.lock();
        let dmabuf = kept.take().map_or_else(|| dmabuf::export(&[self.extent]), Ok)?;
        Ok(kept.insert(dmabuf).try_clone()?.into_raw_fd())
    }

    pub fn is_behind(&self, fd: i32) -> bool {
        self.dmabuf.lock().as_ref().is_some_and(|ours| dmabuf::is_same_file(ours, fd))
    }
}

/// The driver's GEM handles. It has a lock of its own, since ROCr holds the runtime's as it calls.
static HANDLES: Mutex<BTreeMap<u32, Arc<Buffer>>> = Mutex::new(BTreeMap::new());

/// As in the kernel, the lowest free number is used first, and 0 never is.
fn add_handle(buffer: Arc<Buffer>) -> u32 {
    let mut handles = HANDLES.lock();
    let number = (1..).find(|number| !handles.contains_key(number)).unwrap();
    handles.insert(number, buffer);
    number
}

/// The head of `struct drm_version`.
#[repr(C)]
struct Version {
    numbers: [c_int; 3],
    name_length: usize,
    name: *mut u8,
}

fn export(handle: u32) -> Result<i32, c_int> {
    faults::enter("PRIME_HANDLE_TO_FD").map_err(|errno| errno as c_int)?;
    let buffer = HANDLES.lock().get(&handle).cloned().ok_or(libc::ENOENT)?;
    buffer.export().map_err(|error| error.raw_os_error().unwrap())
}

unsafe extern "C" fn serve(request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the caller passes the struct that belongs to the request.
    unsafe {
        match request as u32 {
            VERSION => {
                let (version, name) = (&mut *argument.cast::<Version>(), b"amdgpu");
                version.name.copy_from(name.as_ptr(), version.name_length.min(name.len()));
                version.name_length = name.len();
            }
            PRIME_HANDLE_TO_FD => {
                let [handle, _flags, fd] = &mut *argument.cast::<[i32; 3]>();
                match export(*handle as u32) {
                    Ok(exported) => *fd = exported,
                    Err(errno) => return errno,
                }
            }
            GEM_CLOSE => drop(HANDLES.lock().remove(&*argument.cast::<u32>())),
            GEM_VA => {}
            _ => return libc::ENOTTY,
        }
    }
    0
}

/// A new start of the runtime takes over the GPUs' address spaces.
pub fn acquire_address_spaces() {
    Device::open(c"/dev/kfd", (235, 0), device::accept).send(KFD_ACQUIRE_VM, [0u32; 2]);
}

pub struct RenderNode(Device);

impl RenderNode {
    pub fn open(gpu: usize) -> Self {
        let minor = 128 + gpu as u32;
        let path = CString::new(format!("/dev/dri/renderD{minor}")).unwrap();
        Self(Device::open(&path, (226, minor), serve))
    }

    /// Returns the GEM handle, unless the request fails.
    pub fn map(&self, buffer: Arc<Buffer>, address: usize, length: usize) -> Option<u32> {
        let handle = add_handle(buffer);
        if self.change(OPERATION_MAP, handle, address, length) {
            return Some(handle);
        }
        self.0.send(GEM_CLOSE, [handle, 0]);
        None
    }

    pub fn unmap(&self, handle: u32, address: usize, length: usize) {
        self.change(OPERATION_UNMAP, handle, address, length);
        self.0.send(GEM_CLOSE, [handle, 0]);
    }

    fn change(&self, operation: u64, handle: u32, address: usize, length: usize) -> bool {
        self.0.send(GEM_VA, [handle.into(), operation, address as u64, 0, length as u64])
    }
}
