//! Memory that is mapped anew under a live region, as sleep mode does. `make test-stacks` runs these
//! on the real ROCr, and `make test-gpu` on the real NVIDIA driver.

use gpu_memory::cuda::Cuda;
use serde_json::json;
use shim_tests::allocators::{Allocator, Kind, map_vmm, remap_vmm, set_vmm_access};
use shim_tests::calls::{VERBS_BY_DESCRIPTOR, call_with_dmabuf};
use shim_tests::vmm::Reservation;
use shim_tests::*;
use std::os::fd::AsRawFd;

const BLOCK: usize = 2 * MIB;

fn on_each_vendor(adjust: impl Fn(Launch) -> Launch, body: impl Fn(&Nic, Vendor)) {
    adjust(Launch::on_cuda().traced()).scenario(|| body(&first_nic(), Vendor::Cuda));
    if std::env::var_os("TEST_REAL_CUDA").is_none() {
        adjust(Launch::default().traced()).scenario(|| body(&first_nic(), Vendor::Rocm));
    }
}

fn mapped(vendor: Vendor, blocks: usize) -> Reservation {
    let memory = Reservation::new(vendor, blocks * BLOCK);
    (0..blocks).for_each(|block| memory.map(block * BLOCK, BLOCK).unwrap());
    memory
}

fn register_block<'a>(nic: &'a Nic, memory: &Reservation, block: usize) -> Region<'a> {
    register_at(nic, memory.start + block * BLOCK, BLOCK, ALL_RIGHTS).unwrap()
}

/// The mock NIC cannot read a real GPU's dma-buf, so on the real driver this asserts only that it is one.
#[track_caller]
fn assert_nic_reads(nic: &Nic, region: &Region, address: usize, expected: &[u8]) {
    if std::env::var_os("TEST_REAL_CUDA").is_some() {
        return assert_eq!(facts(region).is_real_dmabuf, 1);
    }
    assert_eq!(read_through(nic, region, address, expected.len()), expected);
}

fn alarms() -> Vec<String> {
    log().into_iter().filter(|line| line.contains("stale")).collect()
}

fn traced_alarms() -> usize {
    trace().iter().filter(|line| line["cause"] == "stale_region").count()
}

fn wake_under_a_live_region(nic: &Nic, vendor: Vendor) {
    let memory = mapped(vendor, 1);
    let address = memory.start + PAGE;
    let region = register_at(nic, address, MIB, ALL_RIGHTS).unwrap();
    memory.write(PAGE, b"before sleep");
    memory.unmap(0, BLOCK);
    assert_logged(&["registered"]);

    memory.map(0, BLOCK).unwrap();
    memory.write(PAGE, b"after waking");
    assert_nic_reads(nic, &region, address, b"before sleep");
    let [alarm] = &alarms()[..] else { panic!("no single alarm in {:#?}", log()) };
    // A CUDA dma-buf is only the range, and a ROCm one the whole handle.
    let held = if vendor == Vendor::Cuda { "1 MiB of VRAM" } else { "2 MiB of VRAM" };
    for part in [
        &format!("memory at {address:#x}"),
        "1 MiB of",
        "mock0",
        held,
        "deregister before it unmaps",
    ] {
        assert!(alarm.contains(part), "{part:?} is not in {alarm:?}");
    }
    assert_eq!(alarm.contains("only changed the access rights"), vendor == Vendor::Cuda);
    assert_traced(json!({
        "cause": "stale_region", "outcome": "failed", "errno": null, "nic": "mock0",
        "address": format!("{address:#x}"), "length": MIB,
    }));
}

#[test]
fn new_memory_under_a_live_region_is_reported_at_that_moment() {
    for mode in ["auto", "always"] {
        on_each_vendor(|launch| launch.mode(mode), wake_under_a_live_region);
    }
    let body = || wake_under_a_live_region(&first_nic(), Vendor::Cuda);
    Launch::on_cuda().env("DMABUF_SHIM_STALE", " Off\r").scenario_fails("no single alarm", body);
}

#[test]
fn a_program_that_deregisters_first_hears_nothing() {
    let strict = |launch: Launch| launch.env("DMABUF_SHIM_STALE", "fail");
    on_each_vendor(strict, |nic, vendor| {
        let memory = mapped(vendor, 1);
        for text in [b"first", b"again"] {
            let region = register_block(nic, &memory, 0);
            memory.write(0, text);
            assert_nic_reads(nic, &region, memory.start, text);
            // Unmapping just before deregistering does no harm.
            memory.unmap(0, BLOCK);
            drop(region);
            memory.map(0, BLOCK).unwrap();
        }
        assert_logged(&["registered"]);
    });
}

#[test]
fn closing_the_nic_ends_the_watch_too() {
    on_each_vendor(
        |launch| launch,
        |_, vendor| {
            let (nic, memory) = (std::mem::ManuallyDrop::new(first_nic()), mapped(vendor, 1));
            std::mem::forget(register_block(&nic, &memory, 0));
            // SAFETY: the NIC is not used or dropped after this.
            assert_eq!(unsafe { ibverbs_sys::ibv_close_device(nic.context) }, 0);
            memory.remap(0, BLOCK).unwrap();
            assert_logged(&["registered"]);
        },
    );
}

#[test]
fn only_the_regions_on_the_new_memory_are_stale_each_on_its_own_nic() {
    let two_nics = |launch: Launch| launch.env("MOCK_NICS", "first,second");
    on_each_vendor(two_nics, |first, vendor| {
        let (second, memory) = (Nic::open("second").unwrap(), mapped(vendor, 3));
        let _regions =
            [first, &second].map(|nic| [0, 1, 2].map(|block| register_block(nic, &memory, block)));
        memory.remap(BLOCK, BLOCK).unwrap();
        let stale = |nic| format!("{:#x} is still registered on {nic}", memory.start + BLOCK);
        assert_logged(&["registered", &stale("first"), &stale("second")]);
    });
}

#[test]
fn with_fail_the_wake_fails_until_the_region_is_deregistered() {
    let strict = |launch: Launch| launch.env("DMABUF_SHIM_STALE", " FAIL ");
    on_each_vendor(strict, |nic, vendor| {
        let memory = mapped(vendor, 1);
        let region = register_block(nic, &memory, 0);
        memory.write(0, b"before sleep");
        memory.unmap(0, BLOCK);
        for attempts in 1..=2 {
            assert!(memory.map(0, BLOCK).is_err());
            assert_eq!(traced_alarms(), attempts);
        }
        assert!(alarms()[0].contains("DMABUF_SHIM_STALE=fail"));
        assert_traced(json!({"cause": "stale_region", "errno": libc::EBUSY}));
        // The region has not been destroyed behind the program.
        assert_nic_reads(nic, &region, memory.start, b"before sleep");

        drop(region);
        memory.map(0, BLOCK).unwrap();
        memory.write(0, b"after waking");
        assert_nic_reads(nic, &register_block(nic, &memory, 0), memory.start, b"after waking");
    });
}

#[test]
fn a_programs_own_region_is_watched_too() {
    for verb in VERBS_BY_DESCRIPTOR {
        on_each_vendor(
            |launch| launch,
            |nic, vendor| {
                let memory = mapped(vendor, 1);
                let dmabuf = memory.export(BLOCK);
                let (window, range) =
                    ((dmabuf.as_raw_fd(), PAGE as u64), (memory.start + PAGE, MIB));
                let _region = call_with_dmabuf(nic, verb, Binding::Linked, window, range).unwrap();
                drop(dmabuf);
                assert_silent();
                memory.remap(0, BLOCK).unwrap();
                assert_logged(&["stale region: 1 MiB"]);
                assert_traced(json!({"cause": "stale_region", "offset": PAGE}));
            },
        );
    }
}

#[test]
fn ordinary_memory_may_be_freed_and_allocated_again_under_a_lazy_cache() {
    let strict = |launch: Launch| launch.env("DMABUF_SHIM_STALE", "fail");
    on_each_vendor(strict, |nic, vendor| {
        // A watched region elsewhere makes the shim look at every new mapping.
        let (elsewhere, gpu) = (mapped(vendor, 1), vendor.open(0).unwrap());
        let mut cache = vec![register_block(nic, &elsewhere, 0)];
        let cuda = (vendor == Vendor::Cuda).then(|| Cuda::open(0).unwrap());
        let pool = cuda.as_ref().map(|gpu| Allocator(gpu, Kind::Pool));
        for memory in [&*gpu as &dyn Memory].into_iter().chain(pool.iter().map(|pool| pool as _)) {
            let addresses = [(); 3].map(|()| {
                let ordinary = buffer(memory, 32 * MIB);
                let (dmabuf, offset) = gpu.export(&ordinary).unwrap();
                let (window, range) = ((dmabuf.as_raw_fd(), offset), (ordinary.address(), MIB));
                cache.push(
                    call_with_dmabuf(nic, "ibv_reg_dmabuf_mr", Binding::Linked, window, range)
                        .unwrap(),
                );
                cache.push(register(nic, &ordinary, 0..MIB));
                ordinary.address()
            });
            assert_eq!(addresses[1], addresses[2]);
        }
        assert_logged(&["registered"]);
    });
}

#[test]
fn a_flood_is_cut_short_in_the_log_and_whole_in_the_trace() {
    for (level, lines) in [("warn", 17), ("info", 40), ("off", 0)] {
        let at_level = |launch: Launch| launch.env("DMABUF_SHIM_LOG", level);
        on_each_vendor(at_level, |nic, vendor| {
            let memory = mapped(vendor, 1);
            let _regions = [(); 40].map(|()| register_block(nic, &memory, 0));
            memory.remap(0, BLOCK).unwrap();
            assert_eq!((alarms().len(), traced_alarms()), (lines, 40));
        });
    }
}

#[test]
fn on_cuda_new_rights_raise_an_alarm_that_does_not_hide_the_next_wake() {
    Launch::on_cuda().traced().scenario(|| {
        let (nic, gpu) = (first_nic(), Cuda::open(0).unwrap());
        let start = map_vmm(&gpu, 3 * BLOCK, 3 * BLOCK, BLOCK).unwrap();
        let _region = register_at(&nic, start, 3 * BLOCK, 1).unwrap();
        set_vmm_access(&gpu, start, 3 * BLOCK, true).unwrap();
        assert_eq!(traced_alarms(), 0);
        set_vmm_access(&gpu, start, 3 * BLOCK, false).unwrap();
        assert_eq!(traced_alarms(), 1);
        (0..3).for_each(|block| remap_vmm(&gpu, start + block * BLOCK, BLOCK).unwrap());
        assert_eq!(traced_alarms(), 2);
    });
}
