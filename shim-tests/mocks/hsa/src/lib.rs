//! A mock `libhsa-runtime64.so.1`, with the quirks of ROCr 5.5 to 2026.

mod agents;
mod amdgpu;
mod drm;
mod memory;
mod profile;
mod queries;
mod vmm;

use mock_support::vram::Vram;
use mock_support::{entry_points, require};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

const ERROR: u32 = 0x1000;
const INVALID_ARGUMENT: u32 = 0x1001;
const INVALID_ALLOCATION: u32 = 0x1003;
const INVALID_AGENT: u32 = 0x1004;
const OUT_OF_RESOURCES: u32 = 0x1008;
const NOT_INITIALIZED: u32 = 0x100B;

/// Memory that does not come from a GPU's pool.
#[derive(Clone, Copy)]
enum Other {
    HostPool { flags: u32, requested: usize },
    Locked { on_gpu: usize },
    Graphics,
    Ipc,
    Reserved { registered: bool },
}

#[derive(Default)]
struct Runtime {
    vram: Vram,
    /// Of each allocation from a GPU's pool.
    global_flags: BTreeMap<usize, u32>,
    others: BTreeMap<usize, (usize, Other)>,
    handles: Vec<vmm::Handle>,
    mapped: BTreeMap<usize, vmm::Mapped>,
    render_nodes: BTreeMap<usize, drm::RenderNode>,
    /// The kernel keeps one dma-buf for each block.
    dmabufs: BTreeMap<usize, OwnedFd>,
}

static RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);
static USERS: AtomicU32 = AtomicU32::new(0);

fn open() -> Result<MappedMutexGuard<'static, Runtime>, u32> {
    // ROCr asks this before it takes any lock, so a fork cannot orphan one until it has started.
    require(USERS.load(SeqCst) > 0, NOT_INITIALIZED)?;
    MutexGuard::try_map(RUNTIME.lock(), Option::as_mut).map_err(|_| NOT_INITIALIZED)
}

entry_points! {
    fn hsa_init() {
        require(mock_support::gpu_count() > 0, OUT_OF_RESOURCES)?;
        let mut runtime = RUNTIME.lock();
        runtime.get_or_insert_with(|| {
            drm::acquire_address_spaces();
            Runtime::default()
        });
        USERS.fetch_add(1, SeqCst);
        Ok(())
    }

    fn hsa_shut_down() {
        let mut runtime = RUNTIME.lock();
        require(runtime.is_some(), NOT_INITIALIZED)?;
        runtime.take_if(|_| USERS.fetch_sub(1, SeqCst) == 1);
        Ok(())
    }

    fn hsa_status_string(_status: u32, text: &mut *const c_char) {
        *text = c"mock HSA error".as_ptr();
        Ok(())
    }
}
