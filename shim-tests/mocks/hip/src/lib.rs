//! A mock `libamdhip64.so.7`. Like the real one, it is a layer over HSA.
#![allow(non_snake_case)]

mod smi;

use mock_support::{Answer, TextBuffer, entry_points, gpu_count, pci_address, require};
use std::cell::Cell;
use std::ffi::c_char;
use std::sync::LazyLock;

const INVALID_VALUE: u32 = 1;
const OUT_OF_MEMORY: u32 = 2;
const NO_DEVICE: u32 = 100;
const INVALID_DEVICE: u32 = 101;
const NOT_FOUND: u32 = 500;

#[repr(C)]
#[derive(Default)]
struct PointerInfo {
    size: u32,
    kind: u32,
    base: usize,
    host_base: usize,
    length: usize,
    user_data: usize,
    owner: u64,
}

// The vector is only handed back to the callback.
#[allow(improper_ctypes)]
unsafe extern "C" {
    safe fn hsa_init() -> u32;
    safe fn hsa_iterate_agents(
        visit: extern "C" fn(u64, &mut Vec<u64>) -> u32,
        data: &mut Vec<u64>,
    ) -> u32;
    safe fn hsa_amd_agent_iterate_memory_pools(
        agent: u64,
        visit: extern "C" fn(u64, &mut Vec<u64>) -> u32,
        data: &mut Vec<u64>,
    ) -> u32;
    safe fn hsa_amd_memory_pool_allocate(
        pool: u64,
        length: usize,
        flags: u32,
        address: &mut usize,
    ) -> u32;
    safe fn hsa_amd_memory_pool_free(address: usize) -> u32;
    safe fn hsa_amd_vmem_address_reserve(
        address: &mut usize,
        length: usize,
        wanted: u64,
        flags: u64,
    ) -> u32;
    safe fn hsa_amd_vmem_handle_create(
        pool: u64,
        length: usize,
        kind: u32,
        flags: u64,
        handle: &mut u64,
    ) -> u32;
    safe fn hsa_amd_vmem_map(
        address: usize,
        length: usize,
        offset: usize,
        handle: u64,
        flags: u64,
    ) -> u32;
    safe fn hsa_amd_vmem_set_access(
        address: usize,
        length: usize,
        request: &[u64; 2],
        count: usize,
    ) -> u32;
    safe fn hsa_memory_copy(to: usize, from: usize, length: usize) -> u32;
    safe fn hsa_amd_memory_lock(
        host: usize,
        length: usize,
        agents: usize,
        count: i32,
        address: &mut usize,
    ) -> u32;
    safe fn hsa_amd_pointer_info(
        address: usize,
        info: &mut PointerInfo,
        a: usize,
        b: usize,
        c: usize,
    ) -> u32;
    safe fn hsa_amd_portable_export_dmabuf(
        address: usize,
        length: usize,
        fd: &mut i32,
        offset: &mut u64,
    ) -> u32;
}

thread_local!(static DEVICE: Cell<i32> = const { Cell::new(0) });

extern "C" fn collect(handle: u64, handles: &mut Vec<u64>) -> u32 {
    handles.push(handle);
    0
}

/// The CPU's agent, then each GPU's. Any HIP call initialises the runtime.
fn agents() -> Result<&'static [u64], u32> {
    static AGENTS: LazyLock<Vec<u64>> = LazyLock::new(|| {
        let mut agents = Vec::new();
        hsa_init();
        hsa_iterate_agents(collect, &mut agents);
        agents
    });
    require(!AGENTS.is_empty(), NO_DEVICE).map(|()| &AGENTS[..])
}

fn describe(address: usize) -> Result<PointerInfo, u32> {
    let mut info = PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
    agents()?;
    hsa_amd_pointer_info(address, &mut info, 0, 0, 0);
    Ok(info)
}

fn pools(agent: usize) -> Result<Vec<u64>, u32> {
    let mut pools = Vec::new();
    hsa_amd_agent_iterate_memory_pools(agents()?[agent], collect, &mut pools);
    Ok(pools)
}

/// From the agent's first pool, or its second, which on a GPU is the fine-grained one.
fn allocate(agent: usize, pool: usize, length: usize, address: &mut usize) -> Result<(), u32> {
    require(
        hsa_amd_memory_pool_allocate(pools(agent)?[pool], length, 0, address) == 0,
        OUT_OF_MEMORY,
    )
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(_status: u32) -> *const c_char {
    c"mock HIP error".as_ptr()
}

entry_points! {
    fn hipGetDeviceCount(count: &mut i32) {
        *count = agents()?.len() as i32 - 1;
        Ok(())
    }

    fn hipSetDevice(device: i32) {
        require((device as usize) < gpu_count(), INVALID_DEVICE)?;
        DEVICE.set(device);
        agents().map(drop)
    }

    fn hipGetDevice(device: &mut i32) {
        *device = DEVICE.get();
        Ok(())
    }

    fn hipDeviceGetPCIBusId(text: TextBuffer, capacity: i32, device: i32) {
        text.fill(capacity, &pci_address(device as usize));
        Ok(())
    }

    fn hipDeviceCanAccessPeer(can: &mut i32, _device: i32, _peer: i32) {
        *can = 0;
        Ok(())
    }

    fn hipRuntimeGetVersion(version: &mut i32) {
        *version = 70_051_831;
        Ok(())
    }

    fn hipMalloc(address: &mut usize, length: usize) {
        allocate(DEVICE.get() as usize + 1, 0, length, address)
    }

    // Even uncached memory is a fragment, since HIP does not pass HSA's flag for it.
    fn hipExtMallocWithFlags(address: &mut usize, length: usize, flags: u32) {
        allocate(DEVICE.get() as usize + 1, usize::from(flags != 0), length, address)
    }

    fn hipMemAddressReserve(address: &mut usize, length: usize, _alignment: usize, _wanted: usize, _flags: u64) {
        require(hsa_amd_vmem_address_reserve(address, length, 0, 0) == 0, OUT_OF_MEMORY)
    }

    // The properties start with the kind, how it may be shared, and the kind and number of its place.
    fn hipMemCreate(handle: &mut u64, length: usize, properties: &[i32; 4], _flags: u64) {
        let pool = pools(properties[3] as usize + 1)?[0];
        require(hsa_amd_vmem_handle_create(pool, length, 1, 0, handle) == 0, OUT_OF_MEMORY)
    }

    fn hipMemMap(address: usize, length: usize, offset: usize, handle: u64, _flags: u64) {
        require(hsa_amd_vmem_map(address, length, offset, handle, 0) == 0, INVALID_VALUE)
    }

    // A descriptor holds the kind and number of a place, and its rights. Only the first is read.
    fn hipMemSetAccess(address: usize, length: usize, descriptor: &[u32; 3], _count: usize) {
        let request = [descriptor[2].into(), agents()?[descriptor[1] as usize + 1]];
        require(hsa_amd_vmem_set_access(address, length, &request, 1) == 0, INVALID_VALUE)
    }

    fn hipHostMalloc(address: &mut usize, length: usize, _flags: u32) {
        allocate(0, 0, length, address)
    }

    fn hipHostRegister(address: usize, length: usize, _flags: u32) {
        agents()?;
        require(hsa_amd_memory_lock(address, length, 0, 0, &mut 0) == 0, INVALID_VALUE)
    }

    fn hipHostGetDevicePointer(on_gpu: &mut usize, on_host: usize, _flags: u32) {
        *on_gpu = on_host;
        Ok(())
    }

    fn hipFree(address: usize) {
        require(address == 0 || hsa_amd_memory_pool_free(address) == 0, INVALID_VALUE)
    }

    fn hipMemcpy(to: usize, from: usize, length: usize, _direction: u32) {
        require(hsa_memory_copy(to, from, length) == 0, INVALID_VALUE)
    }

    fn hipMemset(address: usize, byte: i32, length: usize) {
        require(hsa_memory_copy(address, vec![byte as u8; length].as_ptr() as usize, length) == 0, INVALID_VALUE)
    }

    fn hipPointerGetAttributes(attributes: Answer, address: usize) {
        let info = describe(address)?;
        let agent = agents()?.iter().position(|&agent| agent == info.owner).filter(|_| info.kind != 0);
        // The memory type and device, the device and host pointers, and two flags.
        attributes.set(match agent {
            None => [(-2i64 << 32) as usize, 0, address, 0],
            Some(0) => [1, address, address, 0],
            Some(agent) => [2 | (agent - 1) << 32, address, 0, 0],
        });
        Ok(())
    }

    fn hipMemGetAddressRange(base: &mut usize, length: &mut usize, address: usize) {
        let info = describe(address)?;
        require(info.kind != 0, NOT_FOUND)?;
        (*base, *length) = (info.base, info.length);
        Ok(())
    }

    // The trap: the dma-buf is the whole block, and there is nowhere to return the offset.
    fn hipMemGetHandleForAddressRange(fd: &mut i32, address: usize, length: usize, _kind: u32, _flags: u64) {
        require(hsa_amd_portable_export_dmabuf(address, length, fd, &mut 0) == 0, INVALID_VALUE)
    }

    fn hipIpcGetMemHandle(handle: Answer, address: usize) {
        handle.set([address; 8]);
        Ok(())
    }

    // The mock does all its work at once, so there is never anything to wait for.
    fn hipStreamCreateWithFlags(stream: &mut usize, _flags: u32) {
        *stream = 1;
        Ok(())
    }

    fn hipEventCreateWithFlags(event: &mut usize, _flags: u32) {
        *event = 1;
        Ok(())
    }

    fn hipStreamDestroy(_stream: usize) { Ok(()) }
    fn hipEventDestroy(_event: usize) { Ok(()) }
    fn hipDeviceSynchronize() { Ok(()) }
    fn hipGetLastError() { Ok(()) }
}
