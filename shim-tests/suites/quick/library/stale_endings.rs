//! A region ends with its memory, and no sooner. These also run in the guest, where both hooks meet a
//! real kernel, on the real ROCr, and on the real NVIDIA driver.

use endpoint::TransferError;
use gpu_memory::cuda::Cuda;
use ibverbs_sys::ibv_wc_status::{IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR};
use shim_tests::allocators::{Allocator, Kind};
use shim_tests::hsa::{READ_AND_WRITE, READ_ONLY};
use shim_tests::vmm::Reservation;
use shim_tests::*;
use std::os::fd::AsRawFd;

const BLOCK: usize = 2 * MIB;
/// Both runtimes give an allocation of this size back to the kernel when it is freed.
const LARGE: usize = 32 * MIB;

fn on_real_cuda() -> bool {
    std::env::var_os("TEST_REAL_CUDA").is_some()
}

/// The mock NIC cannot read a real GPU's dma-buf, so on the real driver this asserts only that the
/// NIC still has the region.
#[track_caller]
pub fn assert_nic_reads(nic: &Nic, region: &Region, address: usize, expected: &[u8]) {
    if on_real_cuda() {
        return assert!(facts(region).is_real_dmabuf == 1 && mock_nic_has_key(nic, region));
    }
    assert_eq!(read_through(nic, region, address, expected.len()), expected);
}

#[track_caller]
pub fn assert_ended(nic: &Nic, region: &Region, address: usize) {
    if on_real_cuda() {
        return assert!(!mock_nic_has_key(nic, region), "the old key still works");
    }
    match try_to_read_through(nic, region, address, 12) {
        Err(TransferError::Status(IBV_WC_REM_ACCESS_ERR)) => {}
        // A soft-RoCE queue pair that is its own peer fails first as the responder, and flushes the request.
        Err(TransferError::Status(IBV_WC_WR_FLUSH_ERR)) if in_guest() => {}
        Ok(bytes) => panic!("the old key still works, and reads \"{}\"", bytes.escape_ascii()),
        Err(error) => panic!("{error:?}"),
    }
}

/// One vendor's memory, and one way to reach the verbs.
struct Client {
    nic: Nic,
    vendor: Vendor,
    binding: Binding,
}

impl Client {
    fn register(&self, address: usize, length: usize) -> Region<'_> {
        Region::plain(&self.nic, self.binding, address, length, ALL_RIGHTS).unwrap()
    }

    fn register_own(&self, dmabuf: (i32, u64), iova: usize) -> Region<'_> {
        Region::dmabuf(&self.nic, self.binding, dmabuf, iova, MIB, ALL_RIGHTS).unwrap()
    }

    #[track_caller]
    fn deregister(&self, region: Region) {
        assert_eq!(deregister(region, self.binding), 0);
    }

    /// Calls `body` with each allocator whose memory the program does not map itself.
    fn with_each_allocator(&self, body: impl Fn(&dyn Memory)) {
        body(&*self.vendor.open(0).unwrap());
        if self.vendor == Vendor::Cuda {
            body(&Pool(Cuda::open(0).unwrap()));
        }
    }
}

/// A stream-ordered pool, which shrinks at the synchronisation after each free.
struct Pool(Cuda);

impl Memory for Pool {
    fn allocate(&self, length: usize) -> anyhow::Result<usize> {
        Allocator(&self.0, Kind::Pool).allocate(length)
    }

    unsafe fn free(&self, address: usize, length: usize) {
        // SAFETY: the caller vouches for the allocation, and the second call takes no argument.
        unsafe {
            Allocator(&self.0, Kind::Pool).free(address, length);
            self.0.in_context(|| gpu_memory::cuda_call!(cuCtxSynchronize())).unwrap();
        }
    }

    unsafe fn write(&self, address: usize, bytes: &[u8]) -> anyhow::Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { self.0.write(address, bytes) }
    }

    unsafe fn read(&self, address: usize, bytes: &mut [u8]) -> anyhow::Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { self.0.read(address, bytes) }
    }
}

fn launch() -> Launch {
    let launch = if on_real_cuda() { Launch::on_cuda() } else { Launch::default() };
    launch.env("EMULATED_KEEP_EXPORTED_VRAM", "1")
}

/// Calls `start` with each client's scenario. Only a real libibverbs registers through the ioctl
/// that plain `dlsym` leads to.
fn each_client(body: impl Fn(&Client), start: impl Fn(&dyn Fn())) {
    let vendors = if on_real_cuda() { &[Vendor::Cuda][..] } else { &Vendor::ALL };
    let bindings =
        if in_guest() { &[Binding::Linked, Binding::Dlsym][..] } else { &[Binding::Linked] };
    for &vendor in vendors {
        for &binding in bindings {
            start(&|| {
                let client = Client { nic: first_nic(), vendor, binding };
                body(&client);
                assert_closes(client.nic);
            });
        }
    }
}

fn holds(body: impl Fn(&Client)) {
    each_client(body, |scenario| launch().scenario(scenario));
}

/// The control is the setting that ends no region.
fn holds_only_by_ending(body: impl Fn(&Client)) {
    each_client(body, |scenario| {
        launch().scenario(scenario);
        launch()
            .env("DMABUF_SHIM_STALE", "warn")
            .scenario_fails("the old key still works", scenario);
    });
}

fn heard_of_nothing_stale() -> bool {
    !log().iter().any(|line| line.contains("stale"))
}

#[test]
fn the_old_key_fails_after_new_vmm_memory_is_mapped() {
    holds_only_by_ending(|client| {
        let memory = Reservation::new(client.vendor, BLOCK);
        memory.map(0, BLOCK).unwrap();
        memory.write(0, b"before sleep");
        let region = client.register(memory.start, BLOCK);
        assert_nic_reads(&client.nic, &region, memory.start, b"before sleep");
        memory.remap(0, BLOCK).unwrap();
        memory.write(0, b"after waking");
        assert_ended(&client.nic, &region, memory.start);
        client.deregister(region);
    });
}

#[test]
fn the_old_key_fails_as_soon_as_vmm_memory_is_released() {
    holds_only_by_ending(|client| {
        let memory = Reservation::new(client.vendor, BLOCK);
        let handle = memory.map(0, BLOCK).unwrap();
        memory.write(0, b"before sleep");
        let region = client.register(memory.start, BLOCK);
        memory.unmap(0, BLOCK);
        assert_nic_reads(&client.nic, &region, memory.start, b"before sleep");
        memory.release(handle);
        assert_ended(&client.nic, &region, memory.start);
        client.deregister(region);
    });
}

#[test]
fn the_old_key_fails_after_ordinary_or_pool_memory_is_freed_and_its_address_reused() {
    holds_only_by_ending(|client| {
        client.with_each_allocator(|allocator| {
            // A runtime's first copy allocates too, which would take the freed address.
            buffer(allocator, LARGE).write(0, b"warm").unwrap();
            let old = buffer(allocator, LARGE);
            old.write(0, b"the old data").unwrap();
            let address = old.address();
            let region = client.register(old.address(), MIB);
            assert_nic_reads(&client.nic, &region, address, b"the old data");
            drop(old);
            let new = buffer(allocator, LARGE);
            assert_eq!(new.address(), address);
            new.write(0, b"the new data").unwrap();
            assert_ended(&client.nic, &region, address);
            client.deregister(region);
        });
        assert!(heard_of_nothing_stale());
    });
}

#[test]
fn a_program_that_registers_again_without_deregistering_gets_the_new_bytes_and_holds_no_old_region()
{
    holds(|client| {
        let memory = Reservation::new(client.vendor, BLOCK);
        for text in [b"first", b"again", b"third"] {
            memory.wake(0, BLOCK);
            memory.write(0, text);
            let region = std::mem::ManuallyDrop::new(client.register(memory.start, BLOCK));
            assert_nic_reads(&client.nic, &region, memory.start, text);
            memory.unmap(0, BLOCK);
        }
    });
}

#[test]
fn a_late_deregistration_succeeds_and_spares_the_regions_that_took_the_number() {
    holds(|client| {
        let gpu = client.vendor.open(0).unwrap();
        let host = buffer(&Host, PAGE);
        let kept = buffer(&*gpu, PAGE);
        host.write(0, b"on the host").unwrap();
        kept.write(0, b"on the GPU").unwrap();
        for route in [Binding::Linked, Binding::Dlvsym, Binding::Dlsym] {
            let freed = buffer(&*gpu, LARGE);
            let ended = [(); 2].map(|()| client.register(freed.address(), MIB));
            drop(freed);
            let on_host = client.register(host.address(), PAGE);
            let on_gpu = client.register(kept.address(), PAGE);
            assert_eq!(ended.map(|region| deregister(region, route)), [0, 0]);
            assert_eq!(read_through(&client.nic, &on_host, host.address(), 11), b"on the host");
            assert_nic_reads(&client.nic, &on_gpu, kept.address(), b"on the GPU");
            assert_eq!([on_host, on_gpu].map(|region| deregister(region, route)), [0, 0]);
        }
        assert!(heard_of_nothing_stale());
    });
}

#[test]
fn new_rights_another_gpu_and_the_same_handle_again_end_nothing() {
    holds(|client| {
        let memory = Reservation::new(client.vendor, BLOCK);
        let handle = memory.map(0, BLOCK).unwrap();
        let region = client.register(memory.start + PAGE, MIB);
        memory.set_access(0, BLOCK, 0, READ_ONLY).unwrap();
        // The real driver's machine may have one GPU only.
        if !on_real_cuda() {
            memory.set_access(0, BLOCK, 1, READ_AND_WRITE).unwrap();
        }
        memory.unmap(0, BLOCK);
        memory.map_handle(0, BLOCK, handle).unwrap();
        memory.write(PAGE, b"the same memory");
        assert_nic_reads(&client.nic, &region, memory.start + PAGE, b"the same memory");
        client.deregister(region);
        assert!(heard_of_nothing_stale());
    });
}

#[test]
fn freeing_a_neighbour_in_the_same_block_ends_nothing() {
    holds(|client| {
        client.with_each_allocator(|allocator| {
            let [neighbour, kept] = [(); 2].map(|()| buffer(allocator, 2 * PAGE));
            let region = client.register(kept.address(), PAGE);
            drop(neighbour);
            let _again = buffer(allocator, 2 * PAGE);
            kept.write(0, b"still there").unwrap();
            assert_nic_reads(&client.nic, &region, kept.address(), b"still there");
            client.deregister(region);
        });
    });
}

#[test]
fn a_region_that_is_partly_released_lives_until_new_memory_is_mapped_there() {
    holds(|client| {
        // A ROCm region holds one handle only.
        if client.vendor == Vendor::Rocm {
            return;
        }
        let memory = Reservation::new(client.vendor, 3 * BLOCK);
        (0..3).for_each(|block| memory.wake(block * BLOCK, BLOCK));
        memory.write(0, b"first part");
        let region = client.register(memory.start, 3 * BLOCK);
        memory.unmap(2 * BLOCK, BLOCK);
        assert_nic_reads(&client.nic, &region, memory.start, b"first part");
        // The driver gives the new memory the number of the old.
        memory.wake(2 * BLOCK, BLOCK);
        assert_ended(&client.nic, &region, memory.start);
        client.deregister(region);
    });
}

#[test]
fn a_programs_own_region_is_ended_too() {
    holds_only_by_ending(|client| {
        let memory = Reservation::new(client.vendor, BLOCK);
        let dmabuf = memory.export(memory.map(0, BLOCK).unwrap(), BLOCK);
        let region = client.register_own((dmabuf.as_raw_fd(), PAGE as u64), memory.start + PAGE);
        memory.remap(0, BLOCK).unwrap();
        assert_ended(&client.nic, &region, memory.start + PAGE);
        client.deregister(region);

        let gpu = client.vendor.open(0).unwrap();
        let ordinary = buffer(&*gpu, LARGE);
        let address = ordinary.address();
        let (dmabuf, offset) = gpu.export(&ordinary).unwrap();
        let region = client.register_own((dmabuf.as_raw_fd(), offset), address);
        drop(ordinary);
        assert_ended(&client.nic, &region, address);
        client.deregister(region);
    });
}

#[test]
fn a_programs_own_region_on_memory_that_is_mapped_twice_belongs_to_the_mapping_at_its_iova() {
    holds(|client| {
        for (used, other) in [(0, BLOCK), (BLOCK, 0)] {
            let memory = Reservation::new(client.vendor, 2 * BLOCK);
            let handle = memory.map(0, BLOCK).unwrap();
            memory.map_handle(BLOCK, BLOCK, handle).unwrap();
            memory.write(used, b"mapped twice");
            let dmabuf = memory.export(handle, BLOCK);
            let region = client.register_own((dmabuf.as_raw_fd(), 0), memory.start + used);
            memory.remap(other, BLOCK).unwrap();
            assert_nic_reads(&client.nic, &region, memory.start + used, b"mapped twice");
            memory.remap(used, BLOCK).unwrap();
            assert_ended(&client.nic, &region, memory.start + used);
            client.deregister(region);
        }
    });
}

#[test]
fn a_region_with_another_iova_is_not_ended_and_stops_new_vmm_memory_until_it_is_deregistered() {
    const IOVA: usize = 0x7000_0000;
    holds(|client| {
        let memory = Reservation::new(client.vendor, BLOCK);
        for is_programs_own in [false, true] {
            let handle = memory.map(0, BLOCK).unwrap();
            memory.write(PAGE, b"before sleep");
            let region = match is_programs_own {
                true => client
                    .register_own((memory.export(handle, BLOCK).as_raw_fd(), PAGE as u64), IOVA),
                false => {
                    let range = (memory.start + PAGE, MIB);
                    calls::call(
                        &client.nic,
                        "ibv_reg_mr_iova2",
                        client.binding,
                        range,
                        IOVA as u64,
                        ALL_RIGHTS,
                    )
                    .unwrap()
                }
            };
            memory.set_access(0, BLOCK, 0, READ_ONLY).unwrap();
            assert!(memory.remap(0, BLOCK).is_err());
            assert!(log().pop().unwrap().contains("whose iova is not its address"));
            assert_nic_reads(&client.nic, &region, IOVA, b"before sleep");
            client.deregister(region);
        }
        memory.map(0, BLOCK).unwrap();
    });
}

#[test]
fn a_region_with_another_iova_keeps_ordinary_memory_from_its_address() {
    holds(|client| {
        let gpu = client.vendor.open(0).unwrap();
        drop(buffer(&*gpu, LARGE));
        let old = buffer(&*gpu, LARGE);
        let address = old.address();
        let (dmabuf, offset) = gpu.export(&old).unwrap();
        let region = client.register_own((dmabuf.as_raw_fd(), offset), 0);
        drop(old);
        assert!(!Buffer::new(&*gpu, LARGE).is_ok_and(|new| new.address() == address));
        assert!(log().pop().unwrap().contains("whose iova is not its address"));
        client.deregister(region);
        assert_eq!(buffer(&*gpu, LARGE).address(), address);
    });
}

#[test]
fn a_forked_child_neither_ends_nor_deregisters_its_parents_region() {
    holds(|client| {
        let gpu = client.vendor.open(0).unwrap();
        let kept = buffer(&*gpu, PAGE);
        kept.write(0, b"the parent's").unwrap();
        let region = client.register(kept.address(), PAGE);
        // SAFETY: the child deregisters its own copy of the struct.
        let copy =
            || unsafe { Region::returned(std::ptr::from_ref(region.mr()).cast_mut()) }.unwrap();
        assert!(holds_in_a_forked_child(|| deregister(copy(), client.binding) == 0));
        assert_nic_reads(&client.nic, &region, kept.address(), b"the parent's");
        client.deregister(region);
    });
}
