//! The shim on the real driver. Only a NIC can read a real GPU's dma-buf, so these tests check what
//! the NIC would be told: a real dma-buf, and its size, offset and iova.

use cudarc::driver::sys;
use gpu_memory::cuda::Cuda;
use gpu_memory::cuda_call;
use shim_tests::allocators::{Allocator, Kind, current_context};
use shim_tests::*;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

fn in_each_setup(body: impl Fn(&Nic)) {
    for setup in Setup::ALL {
        Launch::on_cuda().set_up(setup).scenario(|| body(&first_nic()));
    }
}

#[track_caller]
fn assert_rewritten(nic: &Nic, address: usize, length: usize) {
    let region = register_at(nic, address, length, ALL_RIGHTS)
        .unwrap_or_else(|errno| panic!("registration failed: {errno}"));
    let facts = facts(&region);
    assert_eq!(
        (facts.is_real_dmabuf, facts.iova, facts.length),
        (1, address as u64, length as u64)
    );
    // The dma-buf ends with the range's last page, which fixes where the offset must be.
    let after_start = (address + length).next_multiple_of(PAGE) - address;
    assert_eq!(facts.dmabuf_length - facts.offset, after_start as u64);
    assert_eq!((region.mr().addr as usize, current_context()), (address, 0));
    drop(region);
    assert_eq!(open_dmabufs(), 0);
}

fn every_kind_of_device_memory(nic: &Nic) {
    let gpu = Cuda::open(0).unwrap();
    let kinds: [&dyn Memory; 3] =
        [&gpu, &Allocator(&gpu, Kind::Vmm(20 * MIB)), &Allocator(&gpu, Kind::Pool)];
    for memory in kinds {
        let buffers = [1, 1000, 5001, 3 * MIB + 1, 200 * MIB].map(|length| buffer(memory, length));
        for (address, length) in buffers.iter().map(|buffer| (buffer.address(), buffer.length())) {
            for (start, end) in [
                (0, length),
                (length / 3, length),
                (length / 3, length / 3 + 1),
                (length / 7, length / 2 + 1),
            ] {
                assert_rewritten(nic, address + start, end - start);
                std::thread::scope(|scope| {
                    drop(scope.spawn(|| assert_rewritten(nic, address + start, end - start)))
                });
            }
        }
    }
}

#[test]
fn device_memory_is_rewritten_on_old_and_new_threads() {
    in_each_setup(every_kind_of_device_memory);
    Launch::on_cuda().without_shim().scenario_fails("registration failed: EFAULT", || {
        every_kind_of_device_memory(&first_nic())
    });
}

#[test]
fn a_range_past_the_end_of_any_kind_is_refused() {
    in_each_setup(|nic| {
        let gpu = Cuda::open(0).unwrap();
        let vmm = Allocator(&gpu, Kind::Vmm(2 * MIB));
        let pool = Allocator(&gpu, Kind::Pool);
        for (memory, cause) in [
            (&gpu as &dyn Memory, "export_refused"),
            (&vmm, "export_refused"),
            (&pool, "outside_allocation"),
        ] {
            assert_refused(
                register_at(nic, buffer(memory, 4 * MIB).address() + PAGE, 200 * GIB, 1),
                libc::EFAULT,
                cause,
            );
        }
    });
}

#[test]
fn pinned_and_managed_memory_is_left_alone() {
    in_each_setup(|nic| {
        let gpu = Cuda::open(0).unwrap();
        for kind in [Kind::Pinned, Kind::Managed] {
            register_and_check(nic, &buffer(&Allocator(&gpu, kind), MIB), 8..PAGE);
        }
        assert_silent();
    });
}

#[test]
fn memory_imported_by_ipc_is_refused_as_the_driver_will_not_export_it() {
    in_each_setup(|nic| {
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: the fork comes before the driver starts, and the child never returns. Each output
        // is a valid place.
        let imported = unsafe {
            if libc::fork() == 0 {
                drop(ours);
                let gpu = Cuda::open(0).unwrap();
                let owned = buffer(&gpu, 8 * MIB);
                gpu.in_context(|| {
                    cuda_call!(cuIpcGetMemHandle(&mut handle, owned.address() as u64))
                })
                .unwrap();
                theirs.write_all(&handle.reserved.map(|byte| byte as u8)).unwrap();
                libc::_exit(theirs.read(&mut [0]).is_err().into());
            }
            let mut bytes = [0; 64];
            let mut address = 0;
            drop(theirs);
            ours.read_exact(&mut bytes).unwrap();
            handle.reserved = bytes.map(|byte| byte as _);
            let gpu = Box::leak(Box::new(Cuda::open(0).unwrap()));
            gpu.in_context(|| cuda_call!(cuIpcOpenMemHandle_v2(&mut address, handle, 1))).unwrap();
            address as usize
        };
        for (start, length) in [(0, 8 * MIB), (MIB + 8, MIB)] {
            assert_refused(
                register_at(nic, imported + start, length, 1),
                libc::EFAULT,
                "export_refused",
            );
        }
        assert_logged(&["allocated by this process"]);
    });
}

#[test]
fn a_forked_child_registers_host_memory_and_is_refused_its_parents_gpu_memory() {
    in_each_setup(|nic| {
        let gpu = Cuda::open(0).unwrap();
        let device = buffer(&gpu, MIB);
        let host = buffer(&Host, PAGE);
        assert_rewritten(nic, device.address(), PAGE);
        assert!(holds_in_a_forked_child(|| {
            register_at(nic, host.address(), PAGE, 1).is_ok()
                && register_at(nic, device.address(), PAGE, 1).err() == Some(Errno(libc::EFAULT))
        }));
        assert_rewritten(nic, device.address(), PAGE);
    });
}

#[test]
fn no_descriptor_left_is_named_and_survived() {
    Launch::on_cuda().traced().scenario(|| {
        let nic = &first_nic();
        let gpu = Cuda::open(0).unwrap();
        let device = buffer(&gpu, MIB);
        let all = take_every_descriptor();
        assert_eq!(register_at(nic, device.address(), PAGE, 1).err(), Some(Errno(libc::EFAULT)));
        drop(all);
        assert_logged(&["no file descriptor is left", "cannot write the trace"]);
        assert_rewritten(nic, device.address(), PAGE);
    });
}

/// The mock has neither of these: its dma-bufs can be mapped, and it does not count them as VRAM.
#[test]
fn a_dmabuf_cannot_be_mapped_and_holds_its_vram_until_it_is_closed() {
    Launch::on_cuda().without_shim().scenario(|| {
        let gpu = Cuda::open(0).unwrap();
        let baseline = gpu.usage().vram.unwrap();
        let large = buffer(&gpu, GIB);
        let gibibytes_taken =
            || (gpu.usage().vram.unwrap() - baseline + 512 * MIB as i64) / GIB as i64;
        let (fd, _) = gpu.export(&large).unwrap();
        // SAFETY: a new mapping disturbs nothing.
        let mapping = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                PAGE,
                libc::PROT_READ,
                libc::MAP_SHARED,
                fd.as_raw_fd(),
                0,
            )
        };
        assert_eq!((mapping, Errno::last()), (libc::MAP_FAILED, Errno(Errno::ENOTSUPP)));
        drop(large);
        assert_eq!(gibibytes_taken(), 1);
        drop(fd);
        assert_eq!(gibibytes_taken(), 0);
    });
}

#[test]
fn eight_nics_share_one_export_and_the_vram_comes_back() {
    let launch = Launch::on_cuda().preload([product(SHIM), mock("libioctl_spy.so")]);
    launch.env("MOCK_NICS", "n0,n1,n2,n3,n4,n5,n6,n7").scenario(|| {
        let gpu = Cuda::open(0).unwrap();
        let length = 4 * GIB;
        let nics: Vec<_> = Nic::names().iter().map(|name| Nic::open(name).unwrap()).collect();
        let baseline = gpu.usage().vram.unwrap();
        let cache = buffer(&gpu, length);
        let on_every_nic =
            || nics.iter().map(|nic| register(nic, &cache, 0..length)).collect::<Vec<_>>();
        let microseconds = |work: &dyn Fn()| {
            let start = Instant::now();
            work();
            start.elapsed().as_secs_f64() * 1e6
        };
        // The two take turns, so that a drift in the machine's speed affects both alike.
        let rounds = [(); 1001].map(|()| {
            let exports = || nics.iter().for_each(|_| drop(gpu.export(&cache).unwrap()));
            [microseconds(&exports), microseconds(&|| drop(on_every_nic()))]
        });
        let [separate, shared] = [0, 1].map(|side| {
            let mut times = rounds.map(|round| round[side]);
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        let figures = format!(
            "8 registrations take {shared:.0} us, and 8 exports {separate:.0} us: {:.3}x",
            shared / separate
        );
        std::fs::write(top().join("target/gpu-kit/sharing.txt"), format!("{figures}\n")).unwrap();

        spied_exports();
        drop(gpu.export(&cache).unwrap());
        let requests_of_one_export = spied_exports();
        let regions = on_every_nic();
        assert!(requests_of_one_export > 0 && spied_exports() == requests_of_one_export);
        assert!(
            open_dmabufs() == 1
                && regions.iter().all(|region| facts(region).dmabuf_length == length as u64)
        );
        let gibibytes_taken =
            || (gpu.usage().vram.unwrap() - baseline + 512 * MIB as i64) / GIB as i64;
        assert_eq!(gibibytes_taken(), 4);
        drop(cache);
        assert_eq!((gibibytes_taken(), open_dmabufs()), (0, 0));
    });
}

#[test]
fn memory_that_takes_an_old_ranges_place_gets_an_export_of_its_own() {
    // The default would end the old regions, and close their export.
    Launch::on_cuda().env("DMABUF_SHIM_STALE", "warn").scenario(|| {
        let nic = first_nic();
        let gpu = Cuda::open(0).unwrap();
        let length = 80 * MIB;
        let kinds: [&dyn Memory; 3] =
            [&gpu, &Allocator(&gpu, Kind::Vmm(20 * MIB)), &Allocator(&gpu, Kind::Pool)];
        for memory in kinds {
            let lives = [(); 2].map(|()| {
                let buffer = buffer(memory, length);
                (buffer.address(), [(); 2].map(|()| register(&nic, &buffer, 0..length)))
            });
            assert_eq!((lives[0].0, open_dmabufs()), (lives[1].0, 2));
        }
    });
}

#[test]
fn the_vram_under_an_ended_region_comes_back() {
    const SIZE: usize = GIB;
    let body = || {
        let nic = first_nic();
        let gpu = Cuda::open(0).unwrap();
        let kinds: [&dyn Memory; 3] =
            [&gpu, &Allocator(&gpu, Kind::Vmm(SIZE / 4)), &Allocator(&gpu, Kind::Pool)];
        let free_vram = || {
            let mut free = 0;
            let mut total = 0;
            // SAFETY: both outputs are valid places.
            let ask = || unsafe {
                cuda_call!(cuCtxSynchronize())
                    .and(cuda_call!(cuMemGetInfo_v2(&mut free, &mut total)))
            };
            gpu.in_context(ask).unwrap();
            free
        };
        for memory in kinds {
            let before = free_vram();
            let _region = register(&nic, &buffer(memory, SIZE), 0..SIZE);
            assert!(free_vram() + SIZE / 8 > before, "the VRAM is still held");
        }
    };
    let launch = || Launch::on_cuda().env("MOCK_NICS", "mock0:holds_dmabufs=1");
    launch().scenario(body);
    launch().env("DMABUF_SHIM_STALE", "warn").scenario_fails("the VRAM is still held", body);
}
