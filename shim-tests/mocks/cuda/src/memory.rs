//! Every way to come by memory.

use crate::uvm::Uvm;
use crate::{Driver, INVALID_VALUE, Kind, NOT_PERMITTED, OUT_OF_MEMORY, Range, contexts, open};
use mock_support::vram::{BLOCK, Packing};
use mock_support::{entry_points, require, setting};

const PLAIN: Packing = Packing { granule: 512, block: BLOCK, chunked: false, pool: 0 };
const POOL: Packing = Packing { granule: 512, block: 32 << 20, chunked: true, pool: 0 };
const HANDLE_TYPE_FABRIC: u32 = 8;

/// The head of `CUmemAllocationProp`.
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location_kind: u32,
    gpu: i32,
}

impl Driver {
    fn record(&mut self, address: usize, length: usize, kind: Kind, context: usize) -> usize {
        self.ids_given += 1;
        self.ranges.insert(address, Range { length, kind, context, id: self.ids_given });
        address
    }

    /// The start and length of each mapping that starts in the range.
    fn mappings_in(&self, address: usize, length: usize) -> Vec<(usize, usize)> {
        let within = self.vram.mappings.range(address..address + length);
        within.map(|(start, mapping)| (*start, mapping.extent.length as usize)).collect()
    }

    /// The kernel hears of a VMM mapping only here. A change of rights looks like new memory.
    fn set_access(&mut self, start: usize, length: usize, rights: u32) -> Result<(), u32> {
        if self.rights.get(&start) == Some(&rights) {
            return Ok(());
        }
        if self.rights.remove(&start).is_some() {
            self.uvm.free(start, length);
        }
        self.uvm.create_and_map(start, length)?;
        self.rights.insert(start, rights);
        Ok(())
    }
}

fn allocate(length: usize, kind: Kind, packing: Packing) -> Result<usize, u32> {
    let (mut driver, context) = (open()?, contexts::current()?);
    require(length > 0, INVALID_VALUE)?;
    let blocks_before = driver.vram.reservations.len();
    let address =
        driver.vram.allocate(contexts::gpu_of(context), length, packing).ok_or(OUT_OF_MEMORY)?;
    if driver.vram.reservations.len() > blocks_before {
        for (start, length) in driver.mappings_in(address, length) {
            if kind == Kind::Pool {
                driver.uvm.map(start, length);
            } else if let Err(status) = driver.uvm.create_and_map(start, length) {
                driver.vram.free(address);
                return Err(status);
            }
        }
    }
    Ok(driver.record(address, length, kind, if kind == Kind::Pool { 0 } else { context }))
}

fn allocate_on_host(length: usize, kind: Kind) -> Result<usize, u32> {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping disturbs nothing.
    let address =
        unsafe { libc::mmap(std::ptr::null_mut(), length, access, flags, -1, 0) as usize };
    Ok(open()?.record(address, length, kind, contexts::current()?))
}

fn free(address: usize) -> Result<(), u32> {
    let mut driver = open()?;
    let kind = driver.ranges.remove(&address).ok_or(INVALID_VALUE)?.kind;
    if kind == Kind::Vmm {
        driver.vram.reservations.remove(&address);
    }
    let Some((block, block_length)) = driver.vram.reservation(address) else { return Ok(()) };
    let mappings = driver.mappings_in(block, block_length);
    driver.vram.free(address);
    if driver.vram.reservation(address).is_none() {
        let give_back = if kind == Kind::Pool { Uvm::unmap } else { Uvm::free };
        mappings.into_iter().for_each(|(start, length)| give_back(&driver.uvm, start, length));
    }
    Ok(())
}

fn copy(to: usize, from: usize, length: usize) -> Result<(), u32> {
    contexts::current()?;
    open()?.vram.copy(to, from, length).ok_or(INVALID_VALUE)
}

entry_points! {
    fn cuMemAlloc_v2(address: &mut usize, length: usize) {
        *address = allocate(length, Kind::Plain, PLAIN)?;
        Ok(())
    }

    fn cuMemAllocAsync(address: &mut usize, length: usize, _stream: usize) {
        *address = allocate(length, Kind::Pool, POOL)?;
        Ok(())
    }

    fn cuMemHostAlloc(address: &mut usize, length: usize, _flags: u32) {
        *address = allocate_on_host(length, Kind::Pinned)?;
        Ok(())
    }

    fn cuMemAllocManaged(address: &mut usize, length: usize, _flags: u32) {
        *address = allocate_on_host(length, Kind::Managed)?;
        Ok(())
    }

    fn cuMemHostRegister_v2(address: usize, length: usize, _flags: u32) {
        open()?.record(address, length, Kind::Pinned, contexts::current()?);
        Ok(())
    }

    fn cuMemFree_v2(address: usize) { free(address) }
    fn cuMemFreeAsync(address: usize, _stream: usize) { free(address) }
    fn cuMemFreeHost(address: usize) { free(address) }
    fn cuMemHostUnregister(address: usize) { free(address) }
    fn cuMemAddressFree(address: usize, _length: usize) { free(address) }

    fn cuMemAddressReserve(address: &mut usize, length: usize, _alignment: usize, _wanted: usize, _flags: u64) {
        let mut driver = open()?;
        let start = driver.vram.reserve(length).ok_or(OUT_OF_MEMORY)?;
        *address = driver.record(start, length, Kind::Vmm, 0);
        Ok(())
    }

    fn cuMemGetAllocationGranularity(granularity: &mut usize, _properties: &Properties, _option: u32) {
        *granularity = BLOCK;
        Ok(())
    }

    fn cuMemCreate(handle: &mut u64, length: usize, properties: &Properties, _flags: u64) {
        require(length.is_multiple_of(BLOCK), INVALID_VALUE)?;
        require(properties.handle_types & HANDLE_TYPE_FABRIC == 0 || setting("MOCK_IMEX").is_some(), NOT_PERMITTED)?;
        let mut driver = open()?;
        let mapping = driver.vram.create(properties.gpu as usize, length);
        driver.handles.push(mapping);
        *handle = driver.handles.len() as u64;
        Ok(())
    }

    fn cuMemMap(address: usize, _length: usize, _offset: usize, handle: u64, _flags: u64) {
        let mut driver = open()?;
        let mapping = *driver.handles.get((handle as usize).wrapping_sub(1)).ok_or(INVALID_VALUE)?;
        driver.vram.map(address, mapping);
        driver.ids_given += 1;
        let id = driver.ids_given;
        driver.mapping_ids.insert(address, id);
        Ok(())
    }

    fn cuMemUnmap(address: usize, length: usize) {
        let mut driver = open()?;
        for (start, length) in driver.mappings_in(address, length) {
            if driver.rights.remove(&start).is_some() {
                driver.uvm.free(start, length);
            }
        }
        driver.vram.unmap(address, length);
        Ok(())
    }

    // A descriptor holds the kind and number of a place, and its rights. Only the first is read.
    fn cuMemSetAccess(address: usize, length: usize, descriptor: &[u32; 3], _count: usize) {
        let mut driver = open()?;
        driver.vram.extents(address, length).ok_or(INVALID_VALUE)?;
        let mappings = driver.mappings_in(address, length);
        mappings.into_iter().try_for_each(|(start, length)| driver.set_access(start, length, descriptor[2]))
    }

    fn cuMemRelease(handle: u64) {
        require((1..=open()?.handles.len() as u64).contains(&handle), INVALID_VALUE)
    }

    fn cuMemcpyHtoD_v2(to: usize, from: usize, length: usize) { copy(to, from, length) }
    fn cuMemcpyDtoH_v2(to: usize, from: usize, length: usize) { copy(to, from, length) }
    fn cuMemcpyAsync(to: usize, from: usize, length: usize, _stream: usize) { copy(to, from, length) }

    // The mock does all its work at once, so there is never anything to wait for.
    fn cuStreamCreate(stream: &mut usize, _flags: u32) {
        *stream = 1;
        Ok(())
    }

    fn cuEventCreate(event: &mut usize, _flags: u32) {
        *event = 1;
        Ok(())
    }

    fn cuStreamSynchronize(_stream: usize) { Ok(()) }
    fn cuStreamDestroy_v2(_stream: usize) { Ok(()) }
    fn cuEventRecord(_event: usize, _stream: usize) { Ok(()) }
    fn cuEventQuery(_event: usize) { Ok(()) }
    fn cuEventDestroy_v2(_event: usize) { Ok(()) }
}
