//! The cases of stale regions that need ROCm or a mock host. `stale_regions` has the rest.

use crate::rocm::on_profiles;
use crate::rocm_vmm::{BLOCK, assert_region_reaches};
use crate::stale_endings::assert_ended;
use shim_tests::drivers::drm_abi::{GemVa, KFD_ALLOCATE, KFD_FREE, VA_OP_MAP};
use shim_tests::drivers::{DMABUF_OF_EVERY_HANDLE, Device};
use shim_tests::hsa::{self, Hsa};
use shim_tests::vmm::Reservation;
use shim_tests::*;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;

const KFD_ALLOCATE_REQUEST: u32 = 0xc028_0000 | KFD_ALLOCATE as u32;
const UVM_MAP: u32 = 33;
/// The mock libcuda's numbers for itself and for its first memory.
const NVIDIA_CLIENT: u32 = 0xc1d0_001a;
const FIRST_NVIDIA_OBJECT: u32 = 0x5c00_0003;

fn mock_uvm() -> Device {
    let files = open_files();
    let mut devices = (0..files.len()).filter(|&fd| files[fd].starts_with("/memfd:device"));
    // The mock NIC's device was opened first.
    Device(devices.nth(1).unwrap() as i32)
}

#[test]
fn on_rocm_new_rights_another_gpu_and_the_same_handle_are_no_cause_for_alarm() {
    on_profiles(&Profile::ALL, |nic| {
        let hsa = Hsa::start();
        let handle = hsa.vram_handle(BLOCK);
        let start = hsa.half_mapped(handle);
        let region = register_at(nic, start + PAGE, MIB, ALL_RIGHTS).unwrap();
        hsa.set_access(start, BLOCK, 0, hsa::READ_ONLY).unwrap();
        hsa.set_access(start, BLOCK, 1, hsa::READ_AND_WRITE).unwrap();
        hsa.unmap(start, BLOCK);
        hsa.map(start, BLOCK, handle);
        assert_region_reaches(nic, &region, start + PAGE..start + PAGE + MIB);
        assert_logged(&["registered"]);

        // New memory raises one alarm, however many GPUs map it.
        hsa.unmap(start, BLOCK);
        hsa.map(start, BLOCK, hsa.vram_handle(BLOCK));
        hsa.set_access(start, BLOCK, 1, hsa::READ_AND_WRITE).unwrap();
        assert_logged(&["registered", "stale region"]);
    });
}

#[test]
fn on_rocm_the_same_handle_at_another_place_is_other_memory() {
    Launch::default().scenario(|| {
        let nic = first_nic();
        let hsa = Hsa::start();
        let start = hsa.reserve(2 * BLOCK, 0);
        let handle = hsa.vram_handle(2 * BLOCK);
        hsa.map(start, 2 * BLOCK, handle);
        let _region = register_at(&nic, start + BLOCK, BLOCK, 1).unwrap();
        let dmabuf = hsa::export_handle(handle).unwrap();
        DMABUF_OF_EVERY_HANDLE.store(dmabuf.as_raw_fd(), SeqCst);

        let second_half =
            GemVa { operation: VA_OP_MAP, address: start + BLOCK, size: BLOCK, ..GemVa::default() };
        Device::amdgpu().gem_va(GemVa { offset: BLOCK as u64, ..second_half }).unwrap();
        assert_logged(&["registered"]);
        Device::amdgpu().gem_va(second_half).unwrap();
        assert_logged(&["registered", "stale region"]);
    });
}

#[test]
fn on_rocm_a_map_that_cannot_be_compared_ends_the_region() {
    Launch::default().mock_rocm(ROCM_7_2).scenario(|| {
        let nic = first_nic();
        let memory = Reservation::new(Vendor::Rocm, BLOCK);
        memory.map(0, BLOCK).unwrap();
        let region = register_at(&nic, memory.start, BLOCK, ALL_RIGHTS).unwrap();
        HSA.fail("PRIME_HANDLE_TO_FD", libc::EMFILE as u32, 1);
        memory.set_access(0, BLOCK, 0, hsa::READ_ONLY).unwrap();
        assert_ended(&nic, &region, memory.start);
    });
}

#[test]
fn on_rocm_a_programs_own_region_of_other_memory_is_not_watched_whatever_its_iova() {
    Launch::default().scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
        let memory = Reservation::new(Vendor::Rocm, BLOCK);
        memory.map(0, BLOCK).unwrap();
        let other = buffer(&*gpu, BLOCK);
        let dmabuf = gpu.export(&other).unwrap().0;
        let _region =
            Region::dmabuf(&nic, Binding::Linked, (dmabuf.as_raw_fd(), 0), memory.start, BLOCK, 1)
                .unwrap();
        memory.remap(0, BLOCK).unwrap();
        assert_logged(&[]);
    });
}

#[test]
fn watching_a_programs_own_region_does_not_crash_rocr_of_2026() {
    Launch::default().rocm(ROCM_2026).scenario(|| {
        let nic = first_nic();
        let hsa = Hsa::start();
        let handle = hsa.vram_handle(BLOCK);
        let dmabuf = hsa::export_handle(handle).unwrap();
        let start = hsa.half_mapped(hsa.import(handle));
        let _region =
            Region::dmabuf(&nic, Binding::Linked, (dmabuf.as_raw_fd(), 0), start, BLOCK, 1)
                .unwrap();
        hsa.unmap(start, BLOCK);
        hsa.map(start, BLOCK, hsa.vram_handle(BLOCK));
        assert_logged(&["stale region"]);
    });
}

#[test]
fn peer_memory_regions_are_not_watched() {
    for vendor in Vendor::ALL {
        Launch::default().mock_rocm(ROCM_7_2).env("MOCK_PEER_MEMORY", "1").scenario(|| {
            let nic = first_nic();
            let memory = Reservation::new(vendor, BLOCK);
            memory.map(0, BLOCK).unwrap();
            let _region = register_at(&nic, memory.start, BLOCK, 1).unwrap();
            memory.remap(0, BLOCK).unwrap();
            assert_logged(&[]);
        });
    }
}

#[test]
fn nvidias_request_number_means_nothing_to_other_devices_or_in_a_forked_child() {
    Launch::default().env("DMABUF_SHIM_STALE", "fail").scenario(|| {
        let nic = first_nic();
        let memory = Reservation::new(Vendor::Cuda, BLOCK);
        memory.map(0, BLOCK).unwrap();
        let _region = register_at(&nic, memory.start, BLOCK, 1).unwrap();
        let mut request = [0; 1200];
        request[..2].copy_from_slice(&[memory.start, BLOCK]);
        let create = |device: Device| device.send(UVM_MAP, request);
        let answers: Vec<_> = Device::strangers().into_iter().map(create).collect();
        assert_eq!(answers, Device::answers_of_strangers());

        let uvm = mock_uvm();
        assert!(holds_in_a_forked_child(|| create(uvm).is_ok()));
        assert_eq!(uvm.send(UVM_MAP, [memory.start + PAGE, 0, 0]), Ok(()));
        assert_logged(&["registered"]);
        assert_eq!(create(uvm), Err(Errno(libc::EBUSY)));
    });
}

#[test]
fn on_cuda_each_known_layout_of_the_map_request_is_read_and_an_unknown_one_ends_the_region() {
    for (gpus, is_known) in [("", true), ("32", true), ("512", false)] {
        Launch::default().env("MOCK_UVM_GPUS", gpus).scenario(|| {
            let nic = first_nic();
            let memory = Reservation::new(Vendor::Cuda, BLOCK);
            memory.map(0, BLOCK).unwrap();
            let region = register_at(&nic, memory.start, BLOCK, ALL_RIGHTS).unwrap();
            memory.set_access(0, BLOCK, 0, hsa::READ_ONLY).unwrap();
            assert_eq!(mock_nic_has_key(&nic, &region), is_known);
            memory.remap(0, BLOCK).unwrap();
            assert_ended(&nic, &region, memory.start);
        });
    }
}

#[test]
fn on_cuda_leftovers_in_a_long_list_of_gpus_are_not_taken_for_the_end_of_a_short_one() {
    let tail_after = |gpus: usize| 6 + 9 * gpus;
    Launch::default().scenario(|| {
        let nic = first_nic();
        let memory = Reservation::new(Vendor::Cuda, BLOCK);
        memory.wake(0, BLOCK);
        let region = register_at(&nic, memory.start, BLOCK, ALL_RIGHTS).unwrap();
        let control = Device::of_driver(Vendor::Cuda).0 as u32;
        let mut request = [0; 2400];
        request[..3].copy_from_slice(&[memory.start as u32, (memory.start >> 32) as u32, 4096]);
        let same_memory = [1, 0, control, NVIDIA_CLIENT, FIRST_NVIDIA_OBJECT];
        request[tail_after(256)..][..5].copy_from_slice(&same_memory);
        for count_and_descriptor in [[1, 0, 0], [0, 0, control]] {
            request[tail_after(32)..][..3].copy_from_slice(&count_and_descriptor);
            mock_uvm().send(UVM_MAP, request).unwrap();
        }
        assert!(mock_nic_has_key(&nic, &region));

        request[tail_after(256) + 4] += 1;
        mock_uvm().send(UVM_MAP, request).unwrap();
        assert_ended(&nic, &region, memory.start);
    });
}

#[test]
fn on_cuda_each_known_layout_of_the_export_request_is_read_and_outlasts_the_shims_own_exports() {
    for gpus in ["", "32"] {
        Launch::default().env("MOCK_UVM_GPUS", gpus).scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
            let memory = Reservation::new(Vendor::Cuda, BLOCK);
            memory.map(0, BLOCK).unwrap();
            let dmabuf = gpu.export_without_offset(memory.start + MIB, PAGE).unwrap();
            for _ in 0..5000 {
                register_at(&nic, memory.start, PAGE, 1).unwrap();
            }
            // With this iova, only the export request tells where the memory is.
            let _region =
                Region::dmabuf(&nic, Binding::Linked, (dmabuf.as_raw_fd(), 0), 0, PAGE, 1).unwrap();
            assert!(memory.remap(0, BLOCK).is_err());
            assert_logged(&["registered", &format!("{:#x}", memory.start + MIB)]);
        });
    }
}

#[test]
fn requests_to_free_or_allocate_mean_nothing_to_other_devices() {
    const RM_FREE: u32 = 0xc010_4629;
    for vendor in Vendor::ALL {
        Launch::default().mock_rocm(ROCM_7_2).scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let kept = buffer(&*gpu, BLOCK);
            let region = register(&nic, &kept, 0..BLOCK);
            let free = |device: Device| {
                let _answer = device.send(RM_FREE, [NVIDIA_CLIENT, 0, FIRST_NVIDIA_OBJECT, 0]);
                for handle in 0..1000u64 {
                    let _answer = device.send(0x4008_0000 | u32::from(KFD_FREE), handle);
                }
            };
            for stranger in Device::strangers() {
                free(stranger);
                let over_the_region = [kept.address(), BLOCK, 0, 0, 0];
                let _answer = stranger.send(KFD_ALLOCATE_REQUEST, over_the_region);
            }
            assert_right_bytes(&nic, endpoint::check::Target::new(&kept, 0..BLOCK, &region));

            // The same requests to the driver do end the region, so they named its memory.
            free(Device::of_driver(vendor));
            assert_ended(&nic, &region, kept.address());
        });
    }
}

#[test]
fn an_allocation_that_has_no_address_yet_replaces_nothing_however_large() {
    Launch::default().mock_rocm(ROCM_7_2).scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
        let kept = buffer(&*gpu, BLOCK);
        let region = register(&nic, &kept, 0..BLOCK);
        let kfd = Device::of_driver(Vendor::Rocm);
        let allocate_up_to_its_end = |start: usize| {
            let request = [start, kept.address() + BLOCK - start, usize::MAX, 0, 0];
            kfd.send(KFD_ALLOCATE_REQUEST, request).unwrap();
        };
        allocate_up_to_its_end(0);
        assert_right_bytes(&nic, endpoint::check::Target::new(&kept, 0..BLOCK, &region));

        allocate_up_to_its_end(PAGE);
        assert_ended(&nic, &region, kept.address());
    });
}

#[test]
fn a_repaired_region_is_ended_with_its_memory() {
    Launch::default().env("EMULATED_KEEP_EXPORTED_VRAM", "1").scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
        let pool = buffer(&*gpu, 32 * MIB);
        let address = pool.address() + MIB;
        let dmabuf = gpu.export_without_offset(address, PAGE).unwrap();
        let location = (dmabuf.as_raw_fd(), 0);
        let region =
            Region::dmabuf(&nic, Binding::Linked, location, address, PAGE, ALL_RIGHTS).unwrap();
        drop(pool);
        assert_ended(&nic, &region, address);
    });
}

#[test]
fn on_rocm_ordinary_memory_that_takes_over_a_vmm_address_ends_its_region() {
    Launch::default().scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
        let hsa = Hsa::start();
        let start = hsa.reserve(64 * MIB, 0);
        hsa.map(start, 64 * MIB, hsa.vram_handle(64 * MIB));
        let region = register_at(&nic, start, 64 * MIB, ALL_RIGHTS).unwrap();
        hsa.unmap(start, 64 * MIB);
        // SAFETY: nothing is mapped there any more.
        assert_eq!(unsafe { status_of!("hsa_amd_vmem_address_free", start, 64 * MIB) }, 0);
        let ordinary = [(); 16].map(|()| buffer(&*gpu, 16 * MIB));
        let is_reused =
            ordinary.iter().any(|new| (start..start + 64 * MIB).contains(&new.address()));
        assert!(is_reused, "the address was not reused");
        assert_ended(&nic, &region, start);
    });
}

#[test]
fn on_rocm_releasing_an_import_leaves_the_memory_that_is_still_mapped_alone() {
    Launch::default().scenario(|| {
        let nic = first_nic();
        let hsa = Hsa::start();
        let handle = hsa.vram_handle(BLOCK);
        let start = hsa.half_mapped(handle);
        let import = hsa.import(handle);
        let region = register_at(&nic, start, BLOCK, ALL_RIGHTS).unwrap();
        hsa.unmap(hsa.half_mapped(import), BLOCK);
        hsa::release_all_references(import);
        assert_region_reaches(&nic, &region, start..start + BLOCK);
    });
}

#[test]
fn a_region_that_the_kernel_will_not_end_fails_the_mapping_call() {
    Launch::default().scenario(|| {
        let nic = first_nic();
        let memory = Reservation::new(Vendor::Cuda, BLOCK);
        memory.wake(0, BLOCK);
        let region = register_at(&nic, memory.start, BLOCK, ALL_RIGHTS).unwrap();
        VERBS.fail("MR_DESTROY", libc::ENOMEM as u32, 2);
        memory.unmap(0, BLOCK);
        assert!(memory.map(0, BLOCK).is_err());
        assert_logged(&["registered", "the kernel would not end the region (ENOMEM)"]);
        memory.map(0, BLOCK).unwrap();
        assert_ended(&nic, &region, memory.start);
    });
}

#[test]
fn a_deregistration_that_fails_leaves_the_region_watched() {
    Launch::default().scenario(|| {
        let nic = first_nic();
        let memory = Reservation::new(Vendor::Cuda, BLOCK);
        memory.wake(0, BLOCK);
        let region = register_at(&nic, memory.start, BLOCK, ALL_RIGHTS).unwrap();
        VERBS.fail("MR_DESTROY", libc::EBUSY as u32, 1);
        let mr = std::ptr::from_ref(region.mr()).cast_mut();
        // SAFETY: the call fails, so the region stays registered.
        assert_ne!(unsafe { ibverbs_sys::ibv_dereg_mr(mr) }, 0);
        memory.unmap(0, BLOCK);
        assert_ended(&nic, &region, memory.start);
    });
}

#[test]
fn a_host_regions_failed_deregistration_is_not_taken_for_that_of_an_ended_one() {
    Launch::default().scenario(|| {
        let nic = first_nic();
        let host = buffer(&Host, PAGE);
        let region = register(&nic, &host, 0..PAGE);
        VERBS.fail("MR_DESTROY", libc::EBUSY as u32, 1);
        let mr = std::ptr::from_ref(region.mr()).cast_mut();
        // SAFETY: the call fails, so the region stays registered.
        assert_eq!(unsafe { ibverbs_sys::ibv_dereg_mr(mr) }, libc::EBUSY);
    });
}

#[test]
fn ending_the_regions_on_a_shared_export_closes_it() {
    Launch::default().env("MOCK_NICS", "first,second").scenario(|| {
        let nics = [first_nic(), Nic::open("second").unwrap()];
        let gpu = Vendor::Cuda.open(0).unwrap();
        let cache = buffer(&*gpu, 64 * MIB);
        let _regions = nics.each_ref().map(|nic| register(nic, &cache, 0..64 * MIB));
        assert_eq!(open_dmabufs(), 1);
        drop(cache);
        assert_eq!(open_dmabufs(), 0);
    });
}

#[test]
fn a_libibverbs_that_uses_write_deregisters_live_and_ended_regions() {
    Launch::default().env("MOCK_NICS", "mock0:uses_write=1").scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let freed = buffer(&*gpu, 4 * MIB);
        let kept = buffer(&*gpu, 4 * MIB);
        let ended = register(&nic, &freed, 0..MIB);
        drop(freed);
        let live = register(&nic, &kept, 0..MIB);
        assert_eq!(deregister(ended, Binding::Linked), 0);
        assert_right_bytes(&nic, endpoint::check::Target::new(&kept, 0..MIB, &live));
        assert_eq!(deregister(live, Binding::Linked), 0);
        assert_closes(nic);
    });
}
