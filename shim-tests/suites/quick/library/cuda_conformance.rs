//! What the CUDA driver answers. This runs on the mock in CI and on the real driver in
//! `make test-gpu`, so that the two cannot drift apart.

use cudarc::driver::sys::{self, CUpointer_attribute as Attribute, CUpointer_attribute::*};
use gpu_memory::cuda::Cuda;
use shim_tests::allocators::{Allocator, Kind, map_vmm, remap_vmm, set_vmm_access, unmap_vmm};
use shim_tests::*;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsRawFd, FromRawFd};

const UNTOUCHED: u64 = 0x5555_5555_5555_5555;

fn with_driver(body: impl FnOnce(&Cuda)) {
    Launch::on_cuda().without_shim().scenario(|| {
        let gpu = Cuda::open(0).unwrap();
        gpu.in_context(|| {
            body(&gpu);
            Ok(())
        })
        .unwrap();
    });
}

/// The status, and the answer as 64 bits of which the driver may set only the low ones.
fn ask(mut attribute: Attribute, address: usize) -> (u32, u64) {
    let mut answer = UNTOUCHED;
    // SAFETY: no attribute asked for is wider than the answer.
    let status = unsafe {
        sys::cuPointerGetAttributes(
            1,
            &mut attribute,
            &mut (&raw mut answer).cast(),
            address as u64,
        )
    };
    (status as u32, answer)
}

fn wide(attribute: Attribute, address: usize) -> usize {
    let (status, answer) = ask(attribute, address);
    assert_eq!(status, 0, "{attribute:?}");
    answer as usize
}

fn narrow(attribute: Attribute, address: usize) -> i32 {
    wide(attribute, address) as i32
}

fn flag(attribute: Attribute, address: usize) -> bool {
    wide(attribute, address) as u8 != 0
}

fn export_with(address: usize, length: usize, flags: u64) -> Result<File, u32> {
    let mut fd = -1;
    let kind = sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
    // SAFETY: `fd` is a valid place, and on success a new descriptor.
    unsafe {
        match sys::cuMemGetHandleForAddressRange(
            (&raw mut fd).cast(),
            address as u64,
            length,
            kind,
            flags,
        ) as u32
        {
            0 => Ok(File::from_raw_fd(fd)),
            status => Err(status),
        }
    }
}

/// The length of the dma-buf.
fn export(address: usize, length: usize) -> Result<usize, u32> {
    export_with(address, length, 0).map(|mut file| file.seek(SeekFrom::End(0)).unwrap() as usize)
}

#[test]
fn nothing_is_answered_before_init_or_in_a_forked_child() {
    Launch::on_cuda().without_shim().scenario(|| {
        assert_eq!(ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, PAGE), (3, UNTOUCHED));
        let gpu = Cuda::open(0).unwrap();
        let device = buffer(&gpu, PAGE);
        assert!(holds_in_a_forked_child(|| ask(
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            device.address()
        ) == (3, UNTOUCHED)));
    });
}

#[test]
fn unknown_pointers() {
    with_driver(|_| {
        let heap = Box::new(0u64);
        for address in [0, &raw const *heap as usize] {
            assert_eq!(
                [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL]
                    .map(|each| narrow(each, address)),
                [0, -2]
            );
            assert_eq!(wide(CU_POINTER_ATTRIBUTE_CONTEXT, address), 0);
            for range in [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE] {
                assert_eq!(ask(range, address), (0, UNTOUCHED));
            }
            let mut answer = 0u64;
            // SAFETY: the answer is wide enough.
            let single = unsafe {
                sys::cuPointerGetAttribute(
                    (&raw mut answer).cast(),
                    CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                    address as u64,
                )
            };
            assert_eq!(single as u32, 1);
        }
    });
}

#[test]
fn each_kind_of_memory() {
    with_driver(|gpu| {
        let [vmm, pool, pinned, managed] =
            [Kind::Vmm(2 * MIB), Kind::Pool, Kind::Pinned, Kind::Managed]
                .map(|kind| Allocator(gpu, kind));
        // The memory type, whether it has a context, whether it is managed, and the export's result.
        let kinds: [(&dyn Memory, _); 5] = [
            (gpu, (2, true, false, Ok(PAGE))),
            (&vmm, (2, false, false, Ok(PAGE))),
            (&pool, (2, false, false, Ok(PAGE))),
            (&pinned, (1, true, false, Err(1))),
            (&managed, (2, true, true, Err(1))),
        ];
        for (memory, expected) in kinds {
            let buffer = buffer(memory, 2 * MIB);
            let at = buffer.address();
            let kind = narrow(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, at);
            let has_context = wide(CU_POINTER_ATTRIBUTE_CONTEXT, at) != 0;
            assert_eq!(
                (kind, has_context, flag(CU_POINTER_ATTRIBUTE_IS_MANAGED, at), export(at, PAGE)),
                expected
            );
            assert_eq!(narrow(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, at), 0);
            assert!(has_context || !flag(CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, at));
        }
        let registered = buffer(&Host, PAGE);
        // SAFETY: the page is allocated.
        let status = unsafe { sys::cuMemHostRegister_v2(registered.address() as _, PAGE, 0) };
        assert_eq!(status as u32, 0);
        assert_eq!(
            (
                narrow(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, registered.address()),
                export(registered.address(), PAGE)
            ),
            (1, Err(1))
        );
    });
}

#[test]
fn a_thread_with_no_context_can_ask_but_not_export() {
    with_driver(|gpu| {
        let device = buffer(gpu, 2 * MIB);
        let at = device.address();
        let answers = std::thread::spawn(move || {
            (narrow(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, at), export(at, PAGE))
        });
        assert_eq!(answers.join().unwrap(), (2, Err(201)));
    });
}

#[test]
fn windows_on_plain_allocations() {
    with_driver(|gpu| {
        let blocks = [(); 8].map(|()| buffer(gpu, 2 * MIB));
        let starts = blocks.each_ref().map(Buffer::address);
        let at = *starts
            .iter()
            .find(|&start| starts.contains(&(start + 2 * MIB)))
            .expect("two blocks are adjacent");
        for (address, length) in [(at + 512, PAGE), (at, PAGE + 512), (at, 0), (at, 1 << 40)] {
            assert_eq!(export(address, length), Err(1));
        }
        assert_eq!(
            [export(at + PAGE, 3 * PAGE), export(at + MIB, 2 * MIB)],
            [Ok(3 * PAGE), Ok(2 * MIB)]
        );
        assert_eq!(export_with(at, PAGE, 1).err(), Some(801));

        let left = buffer(gpu, 1000);
        let small = buffer(gpu, 5001);
        let page = small.address() - small.address() % PAGE;
        assert_eq!(export(page, 2 * PAGE), Ok(2 * PAGE));
        drop(left);
        assert_eq!(export(page, 2 * PAGE), Ok(2 * PAGE));
        assert_eq!(wide(CU_POINTER_ATTRIBUTE_MAPPING_SIZE, small.address()), 2 * MIB);
    });
}

#[test]
fn windows_on_vmm() {
    with_driver(|gpu| {
        let at = map_vmm(gpu, 16 * MIB, 8 * MIB, 2 * MIB).unwrap();
        assert_eq!([export(at + MIB, 6 * MIB), export(at + MIB, 8 * MIB)], [Ok(6 * MIB), Err(1)]);
        let extents = [
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
            CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
            CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
        ];
        assert_eq!(
            extents.map(|each| wide(each, at + 3 * MIB)),
            [at, 16 * MIB, at + 2 * MIB, 2 * MIB]
        );
        // SAFETY: the value is a readable flag.
        let sync = unsafe {
            sys::cuPointerSetAttribute(
                std::ptr::from_ref(&1u32).cast(),
                CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                at as u64,
            )
        };
        assert_eq!(sync as u32, 801);
    });
}

#[test]
fn windows_on_a_stream_ordered_pool() {
    with_driver(|gpu| {
        let pool = Allocator(gpu, Kind::Pool);
        let chunks = buffer(&pool, 80 * MIB);
        let at = chunks.address();
        let mapping = [CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE]
            .map(|each| wide(each, at + 33 * MIB));
        assert_eq!(mapping, [at + 32 * MIB, 32 * MIB]);
        assert_eq!(
            [
                export(at + 33 * MIB, MIB),
                export(at + 32 * MIB, 2 * MIB),
                export(at + MIB, 70 * MIB)
            ],
            [Err(1), Ok(2 * MIB), Ok(70 * MIB)]
        );
    });
}

#[test]
fn a_short_pool_window_fails_even_across_chunks() {
    with_driver(|gpu| {
        let pool = Allocator(gpu, Kind::Pool);
        let chunks = buffer(&pool, 80 * MIB);
        let at = chunks.address() + 28 * MIB;
        assert_eq!([export(at, 6 * MIB), export(at, 32 * MIB)], [Err(1), Ok(32 * MIB)]);
    });
}

#[test]
fn a_pool_window_from_free_memory_must_hold_a_whole_allocation() {
    with_driver(|gpu| {
        let pool = Allocator(gpu, Kind::Pool);
        let [first, _second] = [(); 2].map(|()| buffer(&pool, 4 * MIB));
        let at = first.address();
        assert!(wide(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, at) != 0);
        drop(first);
        assert_eq!([export(at, 6 * MIB), export(at, 8 * MIB)], [Err(1), Ok(8 * MIB)]);
    });
}

#[test]
fn a_window_past_the_end_of_a_pool_kills_the_process() {
    Launch::on_cuda().without_shim().scenario_crashes(|| {
        let gpu = Cuda::open(0).unwrap();
        let pool = Allocator(&gpu, Kind::Pool);
        let chunk = buffer(&pool, 32 * MIB);
        let _is_never_returned = gpu.in_context(|| Ok(export(chunk.address(), 33 * MIB)));
    });
}

#[test]
fn freeing_with_the_dmabuf_open_reuses_the_address() {
    with_driver(|gpu| {
        let first = buffer(gpu, 64 * MIB);
        let at = first.address();
        let dmabuf = export_with(first.address(), 64 * MIB, 0).unwrap();
        // SAFETY: it only reads the descriptor's flags.
        assert_eq!(unsafe { libc::fcntl(dmabuf.as_raw_fd(), libc::F_GETFD) }, libc::FD_CLOEXEC);
        drop(first);
        assert_eq!(narrow(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, at), 0);
        assert_eq!(buffer(gpu, 64 * MIB).address(), at);
    });
}

#[test]
fn new_memory_at_an_old_address_has_a_new_id() {
    with_driver(|gpu| {
        let id = |address| wide(CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
        for memory in [gpu as &dyn Memory, &Allocator(gpu, Kind::Pool)] {
            let [(first, first_id), (second, second_id)] = [(); 2].map(|()| {
                let buffer = buffer(memory, 64 * MIB);
                (buffer.address(), id(buffer.address() + 40 * MIB))
            });
            assert!(first == second && first_id != second_id && first_id != 0);
        }
        let start = map_vmm(gpu, 6 * MIB, 6 * MIB, 2 * MIB).unwrap();
        let ids = || [0, 1, 2].map(|handle| id(start + handle * 2 * MIB));
        let before = ids();
        remap_vmm(gpu, start + 2 * MIB, 2 * MIB).unwrap();
        assert!(ids()[0] == before[0] && ids()[2] == before[2] && !before.contains(&ids()[1]));
    });
}

#[test]
fn what_the_kernel_is_told_as_vmm_memory_comes_and_goes() {
    Launch::on_cuda().spied_on().scenario(|| {
        let gpu = Cuda::open(0).unwrap();
        spied_requests(0);
        let at = map_vmm(&gpu, 8 * MIB, 4 * MIB, 2 * MIB).unwrap();
        assert_eq!(spied_requests(at), ["create 0 2", "map 0 2", "create 2 2", "map 2 2"]);
        set_vmm_access(&gpu, at, 4 * MIB, true).unwrap();
        assert_eq!(spied_requests(at), [""; 0]);

        let as_new_memory = ["free 2 0", "create 2 2", "map 2 2"];
        spied_releases();
        remap_vmm(&gpu, at + 2 * MIB, 2 * MIB).unwrap();
        assert_eq!(spied_requests(at), as_new_memory);
        assert_eq!(spied_releases(), 1);
        set_vmm_access(&gpu, at + 2 * MIB, 2 * MIB, false).unwrap();
        assert_eq!(spied_requests(at), as_new_memory);
        assert_eq!(spied_releases(), 0);
        unmap_vmm(at, 4 * MIB).unwrap();
        assert_eq!(spied_requests(at), ["free 0 0", "free 2 0"]);
        assert_eq!(spied_releases(), 2);
    });
}

#[test]
fn what_the_kernel_is_told_as_other_memory_comes_and_goes() {
    Launch::on_cuda().spied_on().scenario(|| {
        let gpu = Cuda::open(0).unwrap();
        spied_requests(0);
        spied_releases();
        let at = buffer(&gpu, 64 * MIB).address();
        assert_eq!(spied_requests(at), ["create 0 64", "map 0 64", "free 0 0"]);
        assert_eq!(spied_releases(), 1);

        // A pool makes its range at its first use, and shrinks at a synchronisation.
        let use_the_pool = || {
            let at = buffer(&Allocator(&gpu, Kind::Pool), 64 * MIB).address();
            // SAFETY: it takes no argument.
            gpu.in_context(|| unsafe { gpu_memory::cuda_call!(cuCtxSynchronize()) }).unwrap();
            let mut requests = spied_requests(at);
            requests.sort();
            requests
        };
        use_the_pool();
        spied_releases();
        assert_eq!(use_the_pool(), ["map 0 32", "map 32 32", "unmap 0 32", "unmap 32 32"]);
        assert_eq!(spied_releases(), 2);
    });
}

#[test]
fn an_export_with_no_descriptor_left() {
    with_driver(|gpu| {
        let device = buffer(gpu, 2 * MIB);
        let _all = take_every_descriptor();
        assert_eq!(export(device.address(), PAGE), Err(304));
        assert_eq!(Errno::last(), Errno(libc::EMFILE));
    });
}

#[test]
fn a_fabric_handle_needs_an_imex_channel() {
    with_driver(|gpu| {
        let has_channel = std::fs::read_dir("/dev/nvidia-caps-imex-channels")
            .is_ok_and(|mut channels| channels.next().is_some());
        assert_eq!(
            gpu.attribute(
                sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED
            ),
            Some(1)
        );
        let handle =
            gpu.create_handle(2 * MIB, sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_FABRIC);
        assert_eq!(handle.err().map(|status| status as u32), (!has_channel).then_some(800));
    });
}
