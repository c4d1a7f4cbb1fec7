//! What ROCr answers. This runs on each profile of the mock, and in `make test-stacks` on the real
//! runtime that the profile copies, so that the two cannot drift apart.

use shim_tests::hsa::*;
use shim_tests::*;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

const INVALID_ARGUMENT: u32 = 0x1001;
const INVALID_ALLOCATION: u32 = 0x1003;
const INVALID_AGENT: u32 = 0x1004;
const NOT_INITIALIZED: u32 = 0x100B;
const BLOCK: usize = 2 * MIB;

fn on(profile: Profile) -> Launch {
    Launch::default().without_shim().rocm(profile)
}

fn on_each_profile(body: impl Fn(&Hsa, Profile)) {
    for profile in Profile::ALL {
        on(profile).scenario(|| body(&Hsa::start(), profile));
    }
}

/// The type, the GPU's base, the host's base, the size and the owner.
fn describe(address: usize) -> (u32, usize, usize, usize, u64) {
    let info = pointer_info(address).unwrap();
    (
        info.kind,
        info.agent_base_address,
        info.host_base_address,
        info.size_in_bytes,
        info.agent_owner.handle,
    )
}

fn offset(address: usize, length: usize) -> Result<usize, u32> {
    export(address, length).map(|(_, offset)| offset)
}

/// The kernel is asked, since a load would crash.
fn cpu_can_read(address: usize) -> bool {
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the kernel checks the address, and only reads it.
    unsafe { libc::write(std::os::fd::AsRawFd::as_raw_fd(&writer), address as _, 1) == 1 }
}

#[test]
fn nothing_is_answered_outside_init() {
    for profile in Profile::ALL {
        on(profile).scenario(|| {
            let answers = || (pointer_info(PAGE).err(), offset(PAGE, PAGE).err());
            assert_eq!(answers(), (Some(NOT_INITIALIZED), Some(NOT_INITIALIZED)));
            Hsa::start();
            // SAFETY: nothing has been allocated.
            assert_eq!(unsafe { status_of!("hsa_shut_down") }, 0);
            assert_eq!(answers(), (Some(NOT_INITIALIZED), Some(NOT_INITIALIZED)));
        });
    }
}

#[test]
fn which_functions_there_are() {
    on_each_profile(|_, profile| {
        // SAFETY: the function is only looked up.
        let has = |name| unsafe { gpu_memory::rocm::function::<usize>(name) }.is_ok();
        assert_eq!(has("hsa_amd_signal_wait_all"), profile >= ROCM_6_4);
        assert_eq!(has("hsa_amd_portable_export_dmabuf_v2"), profile >= ROCM_7_0);
        assert_eq!(has("hipMemGetHandleForAddressRange"), profile >= ROCM_7_0);
    });
}

#[test]
fn unknown_pointers() {
    on_each_profile(|_, _| {
        let heap = Box::new(0u8);
        assert_eq!(describe(&raw const *heap as usize), (0, 0, 0, 0, 0));
        assert_eq!(offset(&raw const *heap as usize, 1), Err(INVALID_ALLOCATION));
        assert_eq!(pointer_info(0).err(), Some(INVALID_ARGUMENT));
    });
}

#[test]
fn small_allocations_are_fragments_of_one_dmabuf() {
    on_each_profile(|hsa, _| {
        let first = hsa.vram(1000);
        let second = hsa.vram(3 * PAGE);
        assert_eq!(describe(second + 5), (1, second, second, 3 * PAGE, hsa.gpus[0]));
        assert!(!cpu_can_read(second));

        let [(first_file, start), (second_file, later)] =
            [first, second + 5].map(|at| export(at, 1).unwrap());
        let [first_file, second_file] =
            [first_file, second_file].map(|file| file.metadata().unwrap());
        assert_eq!((start, later), (0, PAGE + 5));
        assert_eq!((first_file.ino(), first_file.len()), (second_file.ino(), BLOCK as u64));
        // The bound is the last page, and the next allocation cannot be joined on.
        assert_eq!(
            [offset(first, PAGE), offset(first, PAGE + 1)],
            [Ok(0), Err(INVALID_ALLOCATION)]
        );
        assert_eq!(offset(first, 0), Err(INVALID_ARGUMENT));
    });
}

#[test]
fn padding_and_freed_fragments_are_unknown_but_keep_the_blocks_fields() {
    on_each_profile(|hsa, _| {
        let kept = hsa.vram(1000);
        let freed = hsa.vram(PAGE);
        // SAFETY: nothing uses the allocation.
        assert_eq!(unsafe { status_of!("hsa_amd_memory_pool_free", freed) }, 0);
        for address in [kept + 1000, freed] {
            let (kind, base, _, size, owner) = describe(address);
            assert_eq!((kind, base, size, owner), (0, kept, BLOCK, hsa.gpus[0]));
        }
        assert_eq!(offset(freed, PAGE), Err(INVALID_ALLOCATION));
        let host = hsa.allocate(hsa.pool(hsa.cpu, FINE_GRAINED), 1000, 0);
        let (kind, base, _, _, owner) = describe(host + 1000);
        assert_eq!((kind, base, owner), (0, host, hsa.cpu));
    });
}

#[test]
fn only_the_owner_tells_vram_from_host_pools() {
    on_each_profile(|hsa, _| {
        let gpu = hsa.gpus[1];
        let cpu = hsa.cpu;
        let pools = [
            (gpu, COARSE_GRAINED),
            (gpu, FINE_GRAINED),
            (cpu, COARSE_GRAINED),
            (cpu, FINE_GRAINED),
            (cpu, KERNARG | FINE_GRAINED),
        ];
        for (agent, flags) in pools {
            let address = hsa.allocate(hsa.pool(agent, flags), BLOCK, 0);
            assert_eq!(describe(address), (1, address, address, BLOCK, agent));
            assert_eq!(pointer_info(address).unwrap().global_flags, flags);
            assert_eq!(
                offset(address, BLOCK),
                if agent == cpu { Err(INVALID_AGENT) } else { Ok(0) }
            );
        }
    });
}

#[test]
fn uncached_memory_is_a_fragment_through_hip_but_not_through_hsa() {
    const HIP_UNCACHED: u32 = 3;
    const HSA_UNCACHED: u32 = 8;
    on_each_profile(|hsa, profile| {
        let through_hip =
            [(); 2].map(|()| Allocator::Hip { flags: HIP_UNCACHED }.allocate(PAGE).unwrap());
        assert_eq!(offset(through_hip[1], 1).unwrap() - offset(through_hip[0], 1).unwrap(), PAGE);
        if profile >= ROCM_7_0 {
            for address in [(); 2].map(|()| hsa.allocate(hsa.vram_pool(), PAGE, HSA_UNCACHED)) {
                assert_eq!(offset(address, 1), Ok(0));
                assert_eq!(pointer_info(address).unwrap().global_flags, KERNARG | FINE_GRAINED);
            }
        }
    });
}

#[test]
fn locked_memory_is_known_only_without_svm() {
    on_each_profile(|hsa, _| {
        let host = buffer(&Host, PAGE);
        assert_eq!(
            (hsa.lock(host.address(), PAGE), describe(host.address()).0),
            (host.address(), 0)
        );
    });
    for profile in Profile::ALL {
        let mut launch = on(profile).env("MOCK_AMDGPU_NO_SVM", "1");
        if std::env::var_os("TEST_ROCM").is_some() {
            launch = launch.env("EMULATED_AMDGPU", emulator("trees/amdgpu-without-svm"));
        }
        launch.scenario(|| {
            let hsa = Hsa::start();
            let host = buffer(&Host, PAGE);
            let on_gpu = hsa.lock(host.address(), PAGE);
            assert_ne!(on_gpu, host.address());
            assert_eq!(describe(host.address()), (2, on_gpu, host.address(), PAGE, hsa.cpu));
        });
    }
}

#[test]
fn what_vmm_looks_like() {
    on_each_profile(|hsa, profile| {
        let start = hsa.half_mapped(hsa.vram_handle(BLOCK));
        let mapped = start + PAGE;
        let unmapped = start + 3 * MIB;
        let expected = match profile {
            ROCM_6_0 | ROCM_6_3 => [(0, start, start, 4 * MIB, hsa.cpu); 2],
            ROCM_6_4 | ROCM_7_0 => [(5, start, 0, 4 * MIB, hsa.cpu); 2],
            _ => [(6, mapped, mapped, BLOCK, hsa.gpus[0]), (5, 0, start, 4 * MIB, 0)],
        };
        assert_eq!([describe(mapped), describe(unmapped)], expected);
        assert!(profile < ROCM_7_2 || pointer_info(mapped).unwrap().global_flags == 0);
        assert_eq!(offset(mapped, PAGE), Err(INVALID_ALLOCATION));
        assert_eq!(cpu_can_read(mapped), profile < ROCM_6_4);
    });
}

#[test]
fn through_6_3_the_cpu_and_the_gpu_see_different_bytes_at_a_vmm_address() {
    for profile in [ROCM_6_0, ROCM_6_3] {
        on(profile).scenario(|| {
            let hsa = Hsa::start();
            let handle = hsa.vram_handle(BLOCK);
            let start = hsa.half_mapped(handle);
            let nic = first_nic();
            // SAFETY: the reservation is writable host memory here.
            unsafe { std::slice::from_raw_parts_mut(start as *mut u8, 8) }
                .write_all(b"the CPUs")
                .unwrap();

            let dmabuf = export_handle(handle).unwrap();
            let fd = std::os::fd::AsRawFd::as_raw_fd(&dmabuf);
            let vram =
                Region::dmabuf(&nic, Binding::Linked, (fd, 0), start, 8, ALL_RIGHTS).unwrap();
            assert_eq!(read_through(&nic, &vram, start, 8), [0; 8]);
        });
    }
}

#[test]
fn how_a_vmm_mapping_is_found() {
    on_each_profile(|hsa, _| {
        let handle = hsa.vram_handle(BLOCK);
        let start = hsa.reserve(4 * MIB, 0);
        hsa.map(start, 3 * PAGE, handle);
        // SAFETY: each output is a valid place.
        let (access, retain) = unsafe {
            (
                |at: usize| status_of!("hsa_amd_vmem_get_access", at, &mut 0u32, 0u64),
                |at: usize| status_of!("hsa_amd_vmem_retain_alloc_handle", &mut 0u64, at),
            )
        };
        let end = start + 3 * PAGE;
        let is_mapped = INVALID_AGENT;
        assert_eq!([start, end, end + 1].map(access), [is_mapped, is_mapped, INVALID_ALLOCATION]);
        assert_eq!([start, start + PAGE].map(retain), [0, INVALID_ALLOCATION]);
        // The dma-buf is the whole handle, though only a part of it is mapped.
        assert_eq!(export_handle(handle).unwrap().metadata().unwrap().len(), BLOCK as u64);
        // One is its maker's, and one the look-up's.
        assert_eq!(release_all_references(handle), 2);
    });
}

#[test]
fn imported_vmm() {
    let ask_and_export = || {
        let hsa = Hsa::start();
        let imported = hsa.import(hsa.vram_handle(BLOCK));
        let (kind, .., owner) = describe(hsa.half_mapped(imported));
        assert!(Profile::current() < ROCM_7_2 || (kind, owner) == (6, hsa.gpus[0]));
        export_handle(imported).unwrap();
    };
    for profile in Profile::ALL {
        match profile {
            ROCM_2026 => on(profile).scenario_crashes(ask_and_export),
            _ => on(profile).scenario(ask_and_export),
        }
    }
}

#[test]
fn no_release_makes_a_vmm_handle_of_host_memory() {
    on_each_profile(|hsa, profile| {
        let made = hsa.create_handle(hsa.pool(hsa.cpu, COARSE_GRAINED), BLOCK);
        assert_eq!(made.err(), (profile != ROCM_2026).then_some(INVALID_ARGUMENT));
    });
}

#[test]
fn ipc_memory_has_the_type_of_its_mode_and_its_export_crashes() {
    for profile in Profile::ALL {
        let by_default = if profile >= ROCM_7_2 { 3 } else { 4 };
        let by_dmabuf = if profile >= ROCM_6_3 { 3 } else { 4 };
        for (legacy, kind) in [(None, by_default), (Some("1"), 4), (Some("0"), by_dmabuf)] {
            let launch = || {
                legacy.iter().fold(on(profile), |launch, value| {
                    launch.env("HSA_ENABLE_IPC_MODE_LEGACY", value)
                })
            };
            launch().scenario(|| assert_eq!(describe(Hsa::start_with_ipc_memory().1).0, kind));
            launch().scenario_crashes(|| drop(export(Hsa::start_with_ipc_memory().1, PAGE)));
        }
    }
}

#[test]
fn the_export_of_interop_memory_crashes_after_6_0() {
    on_each_profile(|hsa, _| assert_eq!(describe(hsa.interop_memory()).0, 3));
    let try_export =
        || assert_eq!(offset(Hsa::start().interop_memory(), PAGE), Err(INVALID_ALLOCATION));
    for profile in Profile::ALL {
        match profile {
            ROCM_6_0 => on(profile).scenario(try_export),
            _ => on(profile).scenario_crashes(try_export),
        }
    }
}

#[test]
fn an_export_with_no_descriptor_left() {
    on_each_profile(|hsa, profile| {
        let address = hsa.vram(PAGE);
        let _all = take_every_descriptor();
        assert_eq!(offset(address, PAGE), Err(if profile == ROCM_2026 { 0x1000 } else { 0x1008 }));
    });
}

#[test]
fn what_the_kernel_is_told_as_vmm_memory_comes_and_goes() {
    for profile in Profile::ALL {
        Launch::default().spied_on().rocm(profile).scenario(|| {
            let hsa = Hsa::start();
            let start = hsa.reserve(2 * BLOCK, 0);
            hsa.map_without_access(start, BLOCK, hsa.vram_handle(2 * BLOCK));
            assert_eq!(spied_requests(start), [""; 0]);

            let set_access = |gpu, rights| {
                hsa.set_access(start, BLOCK, gpu, rights).unwrap();
                spied_requests(start)
            };
            assert_eq!(set_access(0, READ_AND_WRITE), ["map 0 2"]);
            assert_eq!(set_access(0, READ_AND_WRITE), [""; 0]);
            assert_eq!(set_access(0, READ_ONLY), ["unmap 0 2", "map 0 2"]);
            let second_gpu = set_access(1, READ_AND_WRITE);
            hsa.unmap(start, BLOCK);
            let at_the_unmap = spied_requests(start);
            if profile == ROCM_6_0 {
                // The earlier access is taken away, because the call does not name that GPU.
                assert_eq!(second_gpu, ["map 0 2", "unmap 0 2"]);
                assert_eq!(at_the_unmap, ["unmap 0 2"]);
            } else {
                assert_eq!(second_gpu, ["map 0 2"]);
                assert_eq!(at_the_unmap, ["unmap 0 2"; 2]);
            }
        });
    }
}

#[test]
fn the_kernel_gets_memory_back_with_its_last_user() {
    for profile in Profile::ALL {
        Launch::default().rocm(profile).spied_on().scenario(|| {
            let hsa = Hsa::start();
            let gpu = Vendor::Rocm.open(0).unwrap();
            let ordinary = buffer(&*gpu, 32 * MIB);
            let handle = hsa.vram_handle(2 * MIB);
            let start = hsa.half_mapped(handle);
            spied_releases();
            drop(ordinary);
            assert_eq!(spied_releases(), 1);
            hsa::release_all_references(handle);
            assert_eq!(spied_releases(), 0);
            hsa.unmap(start, 2 * MIB);
            assert_eq!(spied_releases(), 1);
        });
    }
}
