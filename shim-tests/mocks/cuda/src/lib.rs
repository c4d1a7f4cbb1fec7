//! A mock `libcuda.so.1`. The conformance suite holds it to the real driver's answers.
#![allow(non_snake_case)]

mod contexts;
mod devices;
mod memory;
mod queries;
mod uvm;

use mock_support::vram::{Mapping, Vram};
use mock_support::{entry_points, gpu_count, require};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const INVALID_VALUE: u32 = 1;
const OUT_OF_MEMORY: u32 = 2;
const NOT_INITIALIZED: u32 = 3;
const NO_DEVICE: u32 = 100;
const INVALID_DEVICE: u32 = 101;
const INVALID_CONTEXT: u32 = 201;
const OPERATING_SYSTEM: u32 = 304;
const NOT_PERMITTED: u32 = 800;
const NOT_SUPPORTED: u32 = 801;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Plain,
    Pool,
    Vmm,
    Pinned,
    Managed,
}

/// An allocation, or for VMM a whole reservation.
#[derive(Clone, Copy)]
struct Range {
    length: usize,
    kind: Kind,
    context: usize,
    id: u64,
}

#[derive(Default)]
struct Driver {
    vram: Vram,
    ranges: BTreeMap<usize, Range>,
    ids_given: u64,
    mapping_ids: BTreeMap<usize, u64>,
    /// Of each VMM mapping that a GPU has been given access to.
    rights: BTreeMap<usize, u32>,
    uvm: uvm::Uvm,
    handles: Vec<Mapping>,
    primary_users: BTreeMap<i32, u32>,
}

static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);
static FORKED: AtomicBool = AtomicBool::new(false);

fn open() -> Result<MappedMutexGuard<'static, Driver>, u32> {
    require(!FORKED.load(SeqCst), NOT_INITIALIZED)?;
    MutexGuard::try_map(DRIVER.lock(), Option::as_mut).map_err(|_| NOT_INITIALIZED)
}

entry_points! {
    fn cuInit(_flags: u32) {
        extern "C" fn in_child() {
            FORKED.store(true, SeqCst);
        }
        require(!FORKED.load(SeqCst), NOT_INITIALIZED)?;
        require(gpu_count() > 0, NO_DEVICE)?;
        DRIVER.lock().get_or_insert_with(|| {
            // SAFETY: the handler only stores to an atomic.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            Driver::default()
        });
        Ok(())
    }

    fn cuDriverGetVersion(version: &mut i32) {
        *version = 13000;
        Ok(())
    }

    // UCX finds the export this way.
    fn cuGetProcAddress_v2(name: *const c_char, function: &mut usize, _version: i32, _flags: u64, result: Option<&mut u32>) {
        // SAFETY: the caller passes a C string. The handle is this library's own.
        *function = unsafe { libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY), name) } as usize;
        *result.unwrap_or(&mut 0) = (*function == 0).into();
        Ok(())
    }

    fn cuGetErrorString(_status: u32, text: &mut *const c_char) {
        *text = c"mock CUDA error".as_ptr();
        Ok(())
    }
}
