//! The table that the `ioctl` hook keeps of amdgpu's mappings. These tests send the requests themselves,
//! at addresses that ROCr calls VMM memory. `make test-stacks` runs them on the real runtimes.

use crate::rocm::on_profiles;
use crate::rocm_vmm::{BLOCK, assert_served};
use libc::EFAULT;
use shim_tests::drivers::drm_abi::*;
use shim_tests::drivers::{DMABUF_OF_EVERY_HANDLE, Device, LAST_EXPORTS_FLAGS};
use shim_tests::hsa::{self, Hsa};
use shim_tests::*;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

/// Below any address that ROCr gives out.
const ELSEWHERE: usize = 1 << 32;

/// VMM memory that ROCr has not told the kernel of, and a render node that exports a buffer of 8 MiB.
fn unseen_mapping_and_render_node(hsa: &Hsa) -> (usize, Device) {
    let start = hsa.reserve(BLOCK, 0);
    let handle = hsa.vram_handle(4 * BLOCK);
    hsa.map_without_access(start, BLOCK, handle);
    DMABUF_OF_EVERY_HANDLE.store(hsa::export_handle(handle).unwrap().into_raw_fd(), SeqCst);
    (start, Device::amdgpu())
}

/// `None` unless the address registers through a dma-buf.
fn offset_at(nic: &Nic, address: usize) -> Option<u64> {
    let facts = facts(&register_at(nic, address, PAGE, 1).ok()?);
    (facts.dmabuf_length > 0).then_some(facts.offset)
}

#[test]
fn each_operation_changes_the_table_as_it_does_the_gpus_mappings() {
    Launch::default().scenario(|| {
        let nic = first_nic();
        let hsa = Hsa::start();
        let (address, node) = unseen_mapping_and_render_node(&hsa);
        let mapping =
            GemVa { handle: 7, operation: VA_OP_MAP, address, size: BLOCK, ..GemVa::default() };
        let replacement = GemVa { operation: VA_OP_REPLACE, offset: MIB as u64, ..mapping };
        let after = |change: &dyn Fn() -> Result<(), Errno>| {
            node.gem_va(mapping).unwrap();
            change().unwrap();
            offset_at(&nic, address + PAGE)
        };

        assert_eq!(after(&|| node.close_handle(8)), Some(PAGE as u64));
        let sparse = GemVa { operation: VA_OP_MAP, flags: VM_PAGE_PRT, ..replacement };
        assert_eq!(after(&|| node.gem_va(sparse)), Some(PAGE as u64));
        assert_eq!(after(&|| node.change(VA_OP_CLEAR, 0, address + PAGE, 0)), Some(PAGE as u64));
        assert_eq!(after(&|| node.gem_va(replacement)), Some((MIB + PAGE) as u64));
        assert_eq!(after(&|| node.gem_va(GemVa { flags: VM_PAGE_PRT, ..replacement })), None);
        assert_eq!(after(&|| node.change(VA_OP_UNMAP, 7, address, 0)), None);
        assert_eq!(after(&|| node.change(VA_OP_CLEAR, 0, address + PAGE, PAGE)), None);
        assert_eq!(after(&|| node.close_handle(7)), None);
    });
}

#[test]
fn a_programs_own_region_with_another_iova_is_found_in_the_mapping_that_holds_its_bytes() {
    Launch::default().traced().scenario(|| {
        let nic = first_nic();
        let (_, node) = unseen_mapping_and_render_node(&Hsa::start());
        let map = |block: usize, offset: usize, size: usize| {
            let address = ELSEWHERE + block * BLOCK;
            let offset = offset as u64;
            node.gem_va(GemVa { operation: VA_OP_MAP, address, offset, size, ..GemVa::default() })
        };
        // The first of these ends before the region's bytes, and the second is longer than the dma-buf.
        map(0, 2 * BLOCK, BLOCK).unwrap();
        map(1, 3 * BLOCK, 2 * BLOCK).unwrap();
        map(3, 3 * BLOCK, BLOCK).unwrap();
        let location = (DMABUF_OF_EVERY_HANDLE.load(SeqCst), (3 * BLOCK + PAGE) as u64);
        let _region = Region::dmabuf(&nic, Binding::Linked, location, PAGE, PAGE, 1).unwrap();

        assert_eq!(map(3, 0, BLOCK), Err(Errno(libc::EBUSY)));
        let address = format!("{:#x}", ELSEWHERE + 3 * BLOCK + PAGE);
        assert_traced(serde_json::json!({"cause": "stale_region", "address": address}));
    });
}

#[test]
fn an_export_is_closed_on_exec_and_may_get_descriptor_0_but_must_get_one() {
    Launch::default().scenario(|| {
        let nic = first_nic();
        let (address, node) = unseen_mapping_and_render_node(&Hsa::start());
        node.change(VA_OP_MAP, 7, address, BLOCK).unwrap();
        assert_eq!(offset_at(&nic, address), Some(0));
        assert_eq!(LAST_EXPORTS_FLAGS.load(SeqCst), libc::O_CLOEXEC | libc::O_RDWR);
        // SAFETY: nothing in this process reads standard input.
        unsafe { libc::close(0) };
        assert_eq!(offset_at(&nic, address), Some(0));
        DMABUF_OF_EVERY_HANDLE.store(-1, SeqCst);
        assert_refused(register_at(&nic, address, PAGE, 1), EFAULT, "export_failed");
    });
}

#[test]
fn a_descriptor_that_now_names_another_driver_is_not_asked_to_export() {
    Launch::default().scenario(|| {
        let nic = first_nic();
        let hsa = Hsa::start();
        let (address, node) = unseen_mapping_and_render_node(&hsa);
        node.change(VA_OP_MAP, 7, address, BLOCK).unwrap();
        // SAFETY: the descriptor is this test's own.
        unsafe { libc::close(node.0) };
        assert!(Device::strangers().iter().any(|stranger| stranger.0 == node.0));
        assert_refused(register_at(&nic, address, PAGE, 1), EFAULT, "export_failed");
    });
}

#[test]
fn a_graphics_library_that_maps_other_memory_at_the_address_causes_a_refusal() {
    Launch::default().scenario(|| {
        let nic = first_nic();
        let hsa = Hsa::start();
        let (_, node) = unseen_mapping_and_render_node(&hsa);
        let start = hsa.half_mapped(hsa.vram_handle(BLOCK));
        node.change(VA_OP_MAP, 7, start, BLOCK).unwrap();
        assert_refused(register_at(&nic, start, PAGE, 1), EFAULT, "vmm_unsettled");
        node.change(VA_OP_UNMAP, 7, start, BLOCK).unwrap();
        assert_served(&nic, start..start + BLOCK);
    });
}

#[test]
fn an_entry_is_not_believed_for_memory_that_rocr_does_not_call_vmm() {
    Launch::default().mode("always").scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
        let hsa = Hsa::start();
        let (_, node) = unseen_mapping_and_render_node(&hsa);
        for ordinary in [buffer(&*gpu, 2 * PAGE), buffer(&Host, 2 * PAGE)] {
            node.change(VA_OP_MAP, 7, ordinary.address(), 2 * PAGE).unwrap();
            register_and_check(&nic, &ordinary, 8..PAGE);
        }
    });
}

#[test]
fn a_new_start_of_the_runtime_empties_it() {
    // The real 6.4.3 and 7.2.4 do not start a second time on the emulator.
    on_profiles(&[ROCM_6_0, ROCM_6_3, ROCM_7_0], |nic| {
        Hsa::start();
        Device::amdgpu().change(VA_OP_MAP, 7, ELSEWHERE, 1 << 47).unwrap();
        // SAFETY: it takes no argument, and nothing of the runtime is in use.
        assert_eq!(unsafe { status_of!("hsa_shut_down") }, 0);
        let (address, _) = unseen_mapping_and_render_node(&Hsa::start());
        assert_refused(register_at(nic, address, PAGE, 1), EFAULT, "vmm_unseen");
    });
}

#[test]
fn it_holds_a_million_mappings_and_past_its_bound_says_so() {
    const BOUND: usize = 1 << 20;
    Launch::default().scenario(|| {
        let nic = first_nic();
        let hsa = Hsa::start();
        let node = Device::amdgpu();
        for page in 0..BOUND - 1 {
            node.change(VA_OP_MAP, page as u32, ELSEWHERE + page * PAGE, PAGE).unwrap();
        }
        let [last, in_excess] = [(); 2].map(|()| hsa.half_mapped(hsa.vram_handle(BLOCK)));
        assert_served(&nic, last..last + BLOCK);
        assert_refused(register_at(&nic, in_excess, PAGE, 1), EFAULT, "vmm_table_full");

        node.close_handle(5).unwrap();
        let later = hsa.half_mapped(hsa.vram_handle(BLOCK));
        assert_served(&nic, later..later + BLOCK);
    });
}

#[test]
fn the_same_requests_to_other_devices_change_nothing_and_get_their_own_answers() {
    let send_all = |stranger: Device, start: usize| {
        let mut answers =
            vec![stranger.acquire_vm(), stranger.change(VA_OP_UNMAP, 1, start, BLOCK)];
        answers.extend((0..64).map(|handle| stranger.close_handle(handle)));
        answers.push(stranger.change(VA_OP_MAP, 1, start, BLOCK));
        answers.dedup();
        answers
    };
    Launch::default().scenario(|| {
        let nic = first_nic();
        let hsa = Hsa::start();
        let start = hsa.half_mapped(hsa.vram_handle(BLOCK));
        let _live = register_at(&nic, start, BLOCK, 1).unwrap();
        let answers =
            Device::strangers().into_iter().flat_map(|stranger| send_all(stranger, start));
        assert_eq!(answers.collect::<Vec<_>>(), Device::answers_of_strangers());
        assert_served(&nic, start..start + BLOCK);
        assert_logged(&["registered"]);
    });
}

#[test]
fn a_bad_pointer_goes_to_the_driver_and_crashes_nothing() {
    Launch::default().scenario(|| {
        let node = Device::amdgpu();
        node.change(VA_OP_MAP, 7, ELSEWHERE, PAGE).unwrap();
        for (request, pointer) in [(GEM_VA, 0), (GEM_VA, 8), (GEM_CLOSE, usize::MAX)] {
            // SAFETY: this device does not read the argument.
            assert_eq!(unsafe { libc::ioctl(node.0, request.into(), pointer) }, 0);
        }
    });
}

fn map_and_unmap(node: Device, address: usize) {
    node.change(VA_OP_MAP, 7, address, PAGE).unwrap();
    node.change(VA_OP_UNMAP, 7, address, PAGE).unwrap();
}

#[test]
fn a_signal_handler_may_map_while_its_thread_is_mapping() {
    static NODE: AtomicI32 = AtomicI32::new(-1);
    static HANDLED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn handler(_: i32) {
        map_and_unmap(Device(NODE.load(SeqCst)), 2 * ELSEWHERE);
        HANDLED.fetch_add(1, SeqCst);
    }
    Launch::default().within(Duration::from_secs(60)).scenario(|| {
        let node = Device::amdgpu();
        NODE.store(node.0, SeqCst);
        map_and_unmap(node, ELSEWHERE);
        // SAFETY: the handler has the right type, and this thread outlives the one that signals it.
        let this_thread = unsafe {
            libc::signal(libc::SIGUSR1, handler as *const () as usize);
            libc::pthread_self()
        };
        let is_done = || HANDLED.load(SeqCst) >= 2000;
        let has_begun = AtomicBool::new(false);
        thread::scope(|scope| {
            let signaller = scope.spawn(|| {
                while !is_done() {
                    if has_begun.load(SeqCst) {
                        // SAFETY: as above.
                        unsafe { libc::pthread_kill(this_thread, libc::SIGUSR1) };
                    }
                    thread::sleep(Duration::from_micros(50));
                }
            });
            has_begun.store(true, SeqCst);
            while !signaller.is_finished() {
                map_and_unmap(node, ELSEWHERE);
            }
        });
    });
}

#[test]
fn a_child_forked_while_a_thread_maps_has_an_empty_table_and_no_lock_to_wait_for() {
    Launch::default().within(Duration::from_secs(120)).scenario(|| {
        let nic = first_nic();
        let hsa = Hsa::start();
        let is_done = AtomicBool::new(false);
        let (address, node) = unseen_mapping_and_render_node(&hsa);
        node.change(VA_OP_MAP, 8, address, BLOCK).unwrap();
        assert_eq!(offset_at(&nic, address), Some(0));
        let all_children_did = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    map_and_unmap(node, ELSEWHERE);
                }
            });
            let in_child = || {
                map_and_unmap(node, 2 * ELSEWHERE);
                offset_at(&nic, address).is_none()
            };
            let all_did = (0..200).all(|_| holds_in_a_forked_child(in_child));
            is_done.store(true, SeqCst);
            all_did
        });
        assert!(all_children_did);
        assert_eq!(offset_at(&nic, address), Some(0));
    });
}
