//! What is said of a stale region, and what each setting does. `stale_endings` has the bytes.
//! `make test-stacks` runs these on the real ROCr, and `make test-gpu` on the real NVIDIA driver.

use crate::stale_endings::{assert_ended, assert_nic_reads};
use serde_json::json;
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
    (0..blocks).for_each(|block| {
        memory.map(block * BLOCK, BLOCK).unwrap();
    });
    memory
}

fn register_block<'a>(nic: &'a Nic, memory: &Reservation, block: usize) -> Region<'a> {
    register_at(nic, memory.start + block * BLOCK, BLOCK, ALL_RIGHTS).unwrap()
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
    let [alarm] = &alarms()[..] else { panic!("no single alarm in {:#?}", log()) };
    let consequence = if std::env::var_os("DMABUF_SHIM_STALE").is_some() {
        assert_nic_reads(nic, &region, address, b"before sleep");
        "reach the old bytes"
    } else {
        assert_ended(nic, &region, address);
        "remote access error"
    };
    let place = format!("memory at {address:#x}");
    for part in [&place, "1 MiB of", "mock0", consequence, "deregister before it unmaps"] {
        assert!(alarm.contains(part), "{part:?} is not in {alarm:?}");
    }
    assert_traced(json!({
        "cause": "stale_region", "outcome": "failed", "errno": null, "nic": "mock0",
        "address": format!("{address:#x}"), "length": MIB,
    }));
    memory.remap(0, BLOCK).unwrap();
    assert_eq!((alarms().len(), traced_alarms()), (1, 1));
}

#[test]
fn new_memory_under_a_live_region_is_reported_once_at_that_moment() {
    for mode in ["auto", "always"] {
        on_each_vendor(|launch| launch.mode(mode), wake_under_a_live_region);
    }
    on_each_vendor(|launch| launch.env("DMABUF_SHIM_STALE", "warn"), wake_under_a_live_region);
    let body = || wake_under_a_live_region(&first_nic(), Vendor::Cuda);
    Launch::on_cuda().env("DMABUF_SHIM_STALE", " Off\r").scenario_fails("no single alarm", body);
}

#[test]
fn releasing_vmm_memory_just_before_deregistering_is_not_reported() {
    on_each_vendor(
        |launch| launch,
        |nic, vendor| {
            let memory = Reservation::new(vendor, BLOCK);
            for _ in 0..2 {
                memory.wake(0, BLOCK);
                let _region = register_block(nic, &memory, 0);
                memory.unmap(0, BLOCK);
            }
            assert_logged(&["registered"]);
            assert_eq!(traced_alarms(), 0);
        },
    );
}

#[test]
fn a_region_on_ordinary_memory_is_named_only_at_info() {
    for (level, lines) in [("warn", 0), ("info", 1)] {
        on_each_vendor(
            |launch| launch.env("DMABUF_SHIM_LOG", level),
            |nic, vendor| {
                let gpu = vendor.open(0).unwrap();
                let _region = register(nic, &buffer(&*gpu, 32 * MIB), 0..MIB);
                let _again = buffer(&*gpu, 32 * MIB);
                assert_eq!((alarms().len(), traced_alarms()), (lines, 0));
            },
        );
    }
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
            let nic = std::mem::ManuallyDrop::new(first_nic());
            let memory = mapped(vendor, 1);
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
        let second = Nic::open("second").unwrap();
        let memory = mapped(vendor, 3);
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
                let memory = Reservation::new(vendor, BLOCK);
                let dmabuf = memory.export(memory.map(0, BLOCK).unwrap(), BLOCK);
                let window = (dmabuf.as_raw_fd(), PAGE as u64);
                let range = (memory.start + PAGE, MIB);
                let _region = call_with_dmabuf(nic, verb, Binding::Linked, window, range).unwrap();
                drop(dmabuf);
                assert_silent();
                memory.remap(0, BLOCK).unwrap();
                assert_logged(&["stale region: 1 MiB"]);
                assert_traced(json!({"cause": "stale_region", "offset": PAGE}));
                // From then on the trace shows such registrations, so that `report` can tell.
                let dmabuf = memory.export(memory.remap(0, BLOCK).unwrap(), BLOCK);
                let window = (dmabuf.as_raw_fd(), PAGE as u64);
                let _again = call_with_dmabuf(nic, verb, Binding::Linked, window, range).unwrap();
                assert_traced(json!({"entry": "own_dmabuf", "outcome": "ok", "length": MIB}));
            },
        );
    }
}

#[test]
fn the_other_settings_leave_ordinary_memory_alone() {
    for setting in ["warn", "fail", "off"] {
        on_each_vendor(
            |launch| launch.env("DMABUF_SHIM_STALE", setting),
            |nic, vendor| {
                let gpu = vendor.open(0).unwrap();
                let cache = [(); 3].map(|()| register(nic, &buffer(&*gpu, 32 * MIB), 0..MIB));
                assert_eq!(cache[1].mr().addr, cache[2].mr().addr);
                assert!(cache.iter().all(|region| mock_nic_has_key(nic, region)));
                assert_ne!(cache[1].mr().lkey, cache[2].mr().lkey);
                assert_logged(&["registered"]);
            },
        );
    }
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
