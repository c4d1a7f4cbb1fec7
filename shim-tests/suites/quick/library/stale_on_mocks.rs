//! The cases of stale regions that need ROCm or a mock host. `stale_regions` has the rest.

use crate::rocm::on_profiles;
use crate::rocm_vmm::{BLOCK, assert_region_reaches};
use shim_tests::drivers::drm_abi::{GemVa, VA_OP_MAP};
use shim_tests::drivers::{DMABUF_OF_EVERY_HANDLE, Device};
use shim_tests::hsa::{self, Hsa};
use shim_tests::vmm::Reservation;
use shim_tests::*;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;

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
        let (nic, hsa) = (first_nic(), Hsa::start());
        let (start, handle) = (hsa.reserve(2 * BLOCK, 0), hsa.vram_handle(2 * BLOCK));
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
fn on_rocm_a_map_that_cannot_be_compared_is_not_passed_in_silence() {
    Launch::default().mock_rocm(ROCM_7_2).scenario(|| {
        let (nic, memory) = (first_nic(), Reservation::new(Vendor::Rocm, BLOCK));
        memory.map(0, BLOCK).unwrap();
        let _region = register_at(&nic, memory.start, BLOCK, 1).unwrap();
        HSA.fail("PRIME_HANDLE_TO_FD", libc::EMFILE as u32, 1);
        memory.remap(0, BLOCK).unwrap();
        assert_logged(&["registered", "could not check (EMFILE)"]);
    });
}

#[test]
fn on_rocm_a_programs_own_region_of_other_memory_is_not_watched_whatever_its_iova() {
    Launch::default().scenario(|| {
        let ((nic, gpu), memory) =
            (first_nic_and_gpu(Vendor::Rocm), Reservation::new(Vendor::Rocm, BLOCK));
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
        let (nic, hsa) = (first_nic(), Hsa::start());
        let handle = hsa.vram_handle(BLOCK);
        let (dmabuf, start) =
            (hsa::export_handle(handle).unwrap(), hsa.half_mapped(hsa.import(handle)));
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
            let (nic, memory) = (first_nic(), Reservation::new(vendor, BLOCK));
            memory.map(0, BLOCK).unwrap();
            let _region = register_at(&nic, memory.start, BLOCK, 1).unwrap();
            memory.remap(0, BLOCK).unwrap();
            assert_logged(&[]);
        });
    }
}

#[test]
fn nvidias_request_number_means_nothing_to_other_devices_or_in_a_forked_child() {
    const CREATE_RANGE: u32 = 73;
    Launch::default().env("DMABUF_SHIM_STALE", "fail").scenario(|| {
        let (nic, memory) = (first_nic(), Reservation::new(Vendor::Cuda, BLOCK));
        memory.map(0, BLOCK).unwrap();
        let _region = register_at(&nic, memory.start, BLOCK, 1).unwrap();
        let create = |device: Device| device.send(CREATE_RANGE, [memory.start, BLOCK]);
        let [bad, unknown] = [libc::EBADF, libc::ENOTTY].map(|errno| Err(Errno(errno)));
        let answers: Vec<_> = Device::strangers().into_iter().map(create).collect();
        assert_eq!(answers, [bad, unknown, unknown, Ok(()), Ok(())]);

        let uvm = open_files().iter().position(|file| file.starts_with("/memfd:device")).unwrap();
        assert!(holds_in_a_forked_child(|| create(Device(uvm as i32)).is_ok()));
        assert_logged(&["registered"]);
        assert_eq!(create(Device(uvm as i32)), Err(Errno(libc::EBUSY)));
    });
}
