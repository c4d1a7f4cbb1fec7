//! ROCm memory through HSA's public interface, so that one test suits the mock and the real runtime.

use crate::{MIB, Memory, Vendor};
use hsa_sys::PointerInfo;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;

pub const KERNARG: u32 = 1;
pub const FINE_GRAINED: u32 = 2;
pub const COARSE_GRAINED: u32 = 4;
pub const READ_ONLY: u64 = 1;
pub const READ_AND_WRITE: u64 = 3;

/// The status of an HSA or HIP function whose parameters have the given arguments' types.
#[macro_export]
macro_rules! status_of {
    ($name:literal $(, $argument:expr)* $(,)?) => {
        gpu_memory::rocm::function::<unsafe extern "C" fn($($crate::status_of!(@type $argument)),*) -> u32>($name)
            .unwrap()($($argument),*)
    };
    (@type $argument:expr) => { _ };
}

fn checked<T>(status: u32, value: T) -> Result<T, u32> {
    if status == 0 { Ok(value) } else { Err(status) }
}

extern "C" fn collect(handle: u64, handles: &mut Vec<u64>) -> u32 {
    handles.push(handle);
    0
}
type Collect = extern "C" fn(u64, &mut Vec<u64>) -> u32;

/// A started runtime.
pub struct Hsa {
    pub cpu: u64,
    pub gpus: Vec<u64>,
}

impl Hsa {
    pub fn start() -> Self {
        let mut agents = Vec::new();
        // SAFETY: the callback has the type that HSA expects, and gets the vector.
        unsafe {
            assert_eq!(status_of!("hsa_init"), 0);
            status_of!("hsa_iterate_agents", collect as Collect, &raw mut agents);
        }
        Self { cpu: agents.remove(0), gpus: agents }
    }

    /// Starts the runtime here, and attaches a mebibyte that another process has allocated.
    pub fn start_with_ipc_memory() -> (Self, usize) {
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        let mut name = [0u8; 32];
        let mut address = 0usize;
        // SAFETY: the fork comes before the runtime starts, and the child never returns. Each output
        // is a valid place.
        unsafe {
            if libc::fork() == 0 {
                drop(ours);
                let owned = Self::start().vram(MIB);
                assert_eq!(status_of!("hsa_amd_ipc_memory_create", owned, MIB, &raw mut name), 0);
                theirs.write_all(&name).unwrap();
                libc::_exit(theirs.read(&mut [0]).is_err().into());
            }
            drop(theirs);
            ours.read_exact(&mut name).unwrap();
            // The owner lives until this end is closed.
            std::mem::forget(ours);
            let hsa = Self::start();
            let name = &raw const name;
            let gpu = hsa.gpus.as_ptr();
            assert_eq!(
                status_of!("hsa_amd_ipc_memory_attach", name, MIB, 1u32, gpu, &raw mut address),
                0
            );
            (hsa, address)
        }
    }

    pub fn pool(&self, agent: u64, flags: u32) -> u64 {
        const GLOBAL_FLAGS: u32 = 1;
        let mut pools = Vec::new();
        let has_flags = |&pool: &u64| {
            let mut actual = 0u32;
            // SAFETY: the attribute is 32 bits wide.
            unsafe {
                status_of!("hsa_amd_memory_pool_get_info", pool, GLOBAL_FLAGS, &raw mut actual)
            };
            actual == flags
        };
        // SAFETY: as in `start`.
        unsafe {
            status_of!(
                "hsa_amd_agent_iterate_memory_pools",
                agent,
                collect as Collect,
                &raw mut pools
            )
        };
        pools.into_iter().find(has_flags).expect("the agent has such a pool")
    }

    pub fn vram_pool(&self) -> u64 {
        self.pool(self.gpus[0], COARSE_GRAINED)
    }

    pub fn allocate(&self, pool: u64, length: usize, options: u32) -> usize {
        let mut address = 0usize;
        // SAFETY: `address` is a valid place for a pointer.
        let status = unsafe {
            status_of!("hsa_amd_memory_pool_allocate", pool, length, options, &raw mut address)
        };
        checked(status, address).unwrap()
    }

    pub fn vram(&self, length: usize) -> usize {
        self.allocate(self.vram_pool(), length, 0)
    }

    /// Returns the address at which the GPUs see these host pages.
    pub fn lock(&self, host: usize, length: usize) -> usize {
        let mut on_gpu = 0usize;
        // SAFETY: `on_gpu` is a valid place for a pointer, and no agents means all.
        let status =
            unsafe { status_of!("hsa_amd_memory_lock", host, length, 0usize, 0, &raw mut on_gpu) };
        checked(status, on_gpu).unwrap()
    }

    /// Imports a buffer of this process's own, as a graphics library's would be.
    pub fn interop_memory(&self) -> usize {
        let (dmabuf, _) = export(self.vram(2 * MIB), 2 * MIB).unwrap();
        let gpu = self.gpus.as_ptr();
        let fd = dmabuf.as_raw_fd();
        let mut length = 0usize;
        let mut address = 0usize;
        // SAFETY: both outputs are valid places, and the metadata's may be null.
        let status = unsafe {
            status_of!(
                "hsa_amd_interop_map_buffer",
                1u32,
                gpu,
                fd,
                0u32,
                &raw mut length,
                &raw mut address,
                0usize,
                0usize
            )
        };
        checked(status, address).unwrap()
    }

    pub fn reserve(&self, length: usize, flags: u64) -> usize {
        let mut address = 0usize;
        // SAFETY: `address` is a valid place for a pointer.
        let status = unsafe {
            status_of!("hsa_amd_vmem_address_reserve", &raw mut address, length, 0u64, flags)
        };
        checked(status, address).unwrap()
    }

    pub fn create_handle(&self, pool: u64, length: usize) -> Result<u64, u32> {
        let mut handle = 0u64;
        // SAFETY: `handle` is a valid place for the answer.
        checked(
            unsafe {
                status_of!("hsa_amd_vmem_handle_create", pool, length, 0u32, 0u64, &raw mut handle)
            },
            handle,
        )
    }

    pub fn vram_handle(&self, length: usize) -> u64 {
        self.create_handle(self.vram_pool(), length).unwrap()
    }

    /// A second handle to the same memory, as another process would get it.
    pub fn import(&self, handle: u64) -> u64 {
        let dmabuf = export_handle(handle).unwrap();
        let mut imported = 0u64;
        // SAFETY: `imported` is a valid place for the answer.
        let status = unsafe {
            status_of!(
                "hsa_amd_vmem_import_shareable_handle",
                dmabuf.as_raw_fd(),
                &raw mut imported
            )
        };
        checked(status, imported).unwrap()
    }

    /// Maps the start of a handle into a reservation, for the first GPU to read and write.
    pub fn map(&self, address: usize, length: usize, handle: u64) {
        self.map_without_access(address, length, handle);
        self.set_access(address, length, 0, READ_AND_WRITE).unwrap();
    }

    pub fn map_without_access(&self, address: usize, length: usize, handle: u64) {
        // SAFETY: the runtime checks the range.
        let status =
            unsafe { status_of!("hsa_amd_vmem_map", address, length, 0usize, handle, 0u64) };
        assert_eq!(status, 0);
    }

    pub fn set_access(
        &self,
        address: usize,
        length: usize,
        gpu: usize,
        rights: u64,
    ) -> Result<(), u32> {
        let access = [rights, self.gpus[gpu]];
        // SAFETY: the runtime checks the range, and `access` is an `hsa_amd_memory_access_desc_t`.
        let status = unsafe {
            status_of!("hsa_amd_vmem_set_access", address, length, &raw const access, 1usize)
        };
        checked(status, ())
    }

    pub fn unmap(&self, address: usize, length: usize) {
        // SAFETY: the runtime checks the range, and only the GPU could reach it.
        assert_eq!(unsafe { status_of!("hsa_amd_vmem_unmap", address, length) }, 0);
    }

    /// A reservation of 4 MiB, whose first half is mapped.
    pub fn half_mapped(&self, handle: u64) -> usize {
        let address = self.reserve(4 * MIB, 0);
        self.map(address, 2 * MIB, handle);
        address
    }
}

pub fn pointer_info(address: usize) -> Result<PointerInfo, u32> {
    let mut info = PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
    // SAFETY: `info` states its size, and the rest may be null.
    checked(
        unsafe {
            status_of!(
                "hsa_amd_pointer_info",
                address,
                &raw mut info,
                0usize,
                0usize,
                null_mut::<u8>()
            )
        },
        info,
    )
}

/// The dma-buf, and the offset of `address` in it.
pub fn export(address: usize, length: usize) -> Result<(File, usize), u32> {
    let mut fd = -1;
    let mut offset = 0usize;
    // SAFETY: both outputs are valid places, and on success the descriptor is new.
    unsafe {
        checked(
            status_of!(
                "hsa_amd_portable_export_dmabuf",
                address,
                length,
                &raw mut fd,
                &raw mut offset
            ),
            (),
        )?;
        Ok((File::from_raw_fd(fd), offset))
    }
}

pub fn export_handle(handle: u64) -> Result<File, u32> {
    let mut fd = -1;
    // SAFETY: `fd` is a valid place, and on success a new descriptor.
    unsafe {
        checked(status_of!("hsa_amd_vmem_export_shareable_handle", &raw mut fd, handle, 0u64), ())?;
        Ok(File::from_raw_fd(fd))
    }
}

/// Drops every reference to a handle that is still mapped, and tells how many there were.
pub fn release_all_references(handle: u64) -> usize {
    // SAFETY: the runtime checks the handle, and the mapping keeps its memory.
    let release = || unsafe { status_of!("hsa_amd_vmem_handle_release", handle) };
    std::iter::repeat_with(release).take_while(|&status| status == 0).count()
}

/// Through the GPU's page table. `hsa_memory_copy` would take a VMM address for the host's.
pub fn write_as_the_gpu(address: usize, bytes: &[u8]) {
    const IS_BELOW: u32 = 2;
    let hsa = Hsa::start();
    let staging = hsa.allocate(hsa.pool(hsa.cpu, FINE_GRAINED), bytes.len(), 0);
    let gpu = hsa.gpus[0];
    let mut done = 0u64;
    // SAFETY: the staging memory is the host's and is long enough, and each output is a valid place.
    unsafe {
        std::ptr::copy(bytes.as_ptr(), staging as *mut u8, bytes.len());
        assert_eq!(
            status_of!("hsa_amd_agents_allow_access", 1u32, &raw const gpu, 0usize, staging),
            0
        );
        assert_eq!(status_of!("hsa_signal_create", 1i64, 0u32, 0usize, &raw mut done), 0);
        assert_eq!(
            status_of!(
                "hsa_amd_memory_async_copy",
                address,
                gpu,
                staging,
                hsa.cpu,
                bytes.len(),
                0u32,
                0usize,
                done
            ),
            0
        );
        status_of!("hsa_signal_wait_scacquire", done, IS_BELOW, 1i64, u64::MAX, 0u32);
        assert_eq!(status_of!("hsa_signal_destroy", done), 0);
        assert_eq!(status_of!("hsa_amd_memory_pool_free", staging), 0);
    }
}

/// Memory from one pool, from `hipExtMallocWithFlags` or from `hipMallocAsync`.
pub enum Allocator<'a> {
    Pool { hsa: &'a Hsa, pool: u64, options: u32 },
    Hip { flags: u32 },
    HipAsync,
}

impl Memory for Allocator<'_> {
    fn allocate(&self, length: usize) -> anyhow::Result<usize> {
        match *self {
            Self::Pool { hsa, pool, options } => Ok(hsa.allocate(pool, length, options)),
            Self::HipAsync => {
                let mut address = 0usize;
                // SAFETY: `address` is a valid place for a pointer, and the null stream is the default.
                unsafe {
                    gpu_memory::rocm_call!("hipMallocAsync", &raw mut address, length, 0usize)
                }?;
                Ok(address)
            }
            Self::Hip { flags } => {
                let mut address = 0usize;
                Vendor::Rocm.open(0)?;
                // SAFETY: `address` is a valid place for a pointer.
                unsafe {
                    gpu_memory::rocm_call!("hipExtMallocWithFlags", &raw mut address, length, flags)
                }?;
                Ok(address)
            }
        }
    }

    unsafe fn free(&self, address: usize, _length: usize) {
        // SAFETY: the caller vouches for the allocation.
        let status = unsafe {
            match self {
                Self::Pool { .. } => status_of!("hsa_amd_memory_pool_free", address),
                Self::Hip { .. } | Self::HipAsync => status_of!("hipFree", address),
            }
        };
        assert_eq!(status, 0);
    }

    unsafe fn write(&self, address: usize, bytes: &[u8]) -> anyhow::Result<()> {
        if let Self::HipAsync = self {
            write_as_the_gpu(address, bytes);
            return Ok(());
        }
        // SAFETY: the caller vouches for the range.
        unsafe { gpu_memory::rocm_call!("hsa_memory_copy", address, bytes.as_ptr(), bytes.len()) }
    }

    unsafe fn read(&self, address: usize, bytes: &mut [u8]) -> anyhow::Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe {
            gpu_memory::rocm_call!("hsa_memory_copy", bytes.as_mut_ptr(), address, bytes.len())
        }
    }
}
