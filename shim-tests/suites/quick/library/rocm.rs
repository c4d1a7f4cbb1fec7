//! Each kind of ROCm memory, on each version of the runtime. `make test-stacks` runs these on the
//! real ones.

use libc::EFAULT;
use serde_json::json;
use shim_tests::hsa::{Allocator, COARSE_GRAINED, FINE_GRAINED, Hsa};
use shim_tests::*;

const RESERVE_NO_REGISTER: u64 = 1;

pub fn on_profiles(profiles: &[Profile], body: impl Fn(&Nic)) {
    for setup in Setup::ALL {
        for &profile in profiles {
            Launch::default().set_up(setup).rocm(profile).scenario(|| body(&first_nic()));
        }
    }
}

#[test]
fn fragments_get_their_place_in_the_block() {
    on_profiles(&Profile::ALL, |nic| {
        let hsa = Hsa::start();
        let vram = Allocator::Pool { hsa: &hsa, pool: hsa.vram_pool(), options: 0 };
        let fragments = [1000, 3 * PAGE, 70_001].map(|length| buffer(&vram, length));
        for (fragment, offset) in fragments.iter().zip([0, PAGE, 4 * PAGE]) {
            register_and_check(nic, fragment, 7..fragment.length());
            assert_traced(json!({"offset": offset + 7}));
        }
    });
}

#[test]
fn every_kind_of_vram_gets_its_own_bytes() {
    const PCIE: u32 = 1;
    const UNCACHED: u32 = 8;
    on_profiles(&Profile::ALL, |nic| {
        let hsa = Hsa::start();
        let pool = |gpu: usize, flags, options| Allocator::Pool {
            hsa: &hsa,
            pool: hsa.pool(hsa.gpus[gpu], flags),
            options,
        };
        let mut kinds = vec![
            pool(1, COARSE_GRAINED, 0),
            pool(0, FINE_GRAINED, 0),
            pool(0, COARSE_GRAINED, PCIE),
        ];
        kinds.extend((Profile::current() >= ROCM_7_0).then(|| pool(0, COARSE_GRAINED, UNCACHED)));
        kinds.extend([0, 1, 3].map(|flags| Allocator::Hip { flags }));
        for kind in &kinds {
            let [_neighbour, small, large] =
                [PAGE, 5 * PAGE, 3 * MIB].map(|length| buffer(kind, length));
            register_and_check(nic, &small, 0..5 * PAGE);
            register_and_check(nic, &large, MIB + 9..2 * MIB + PAGE);
        }
    });
}

#[test]
fn padding_and_a_freed_fragment_are_not_taken_for_their_block() {
    on_profiles(&Profile::ALL, |nic| {
        let hsa = Hsa::start();
        let vram = Allocator::Pool { hsa: &hsa, pool: hsa.vram_pool(), options: 0 };
        let kept = buffer(&vram, 1000);
        let freed = buffer(&vram, PAGE).address();
        for address in [kept.address() + 1000, freed] {
            assert_refused(register_at(nic, address, 8, 1), EFAULT, "plain_refused");
        }
        assert_eq!(exports(Vendor::Rocm), 0);
    });
}

#[test]
fn a_null_address_or_a_stopped_runtime_is_no_failure_of_the_runtime() {
    on_profiles(&Profile::ALL, |nic| {
        Hsa::start();
        assert_refused(register_at(nic, 0, PAGE, 1), EFAULT, "plain_refused");
        // SAFETY: nothing has been allocated.
        assert_eq!(unsafe { status_of!("hsa_shut_down") }, 0);
        assert_refused(register_at(nic, PAGE, PAGE, 1), EFAULT, "plain_refused");
    });
}

#[test]
fn a_runtime_without_the_export_is_named() {
    on_profiles(&[ROCM_5_5], |nic| {
        assert_refused(
            register_at(nic, Hsa::start().vram(PAGE), PAGE, 1),
            EFAULT,
            "runtime_too_old",
        );
        assert_logged(&["Upgrade to ROCm 5.6"]);
    });
}

#[test]
fn pinned_locked_and_managed_memory_is_host_memory() {
    on_profiles(&[&[ROCM_5_5][..], &Profile::ALL].concat(), |nic| {
        let hsa = Hsa::start();
        let locked = buffer(&Host, PAGE);
        hsa.lock(locked.address(), PAGE);
        register_and_check(nic, &locked, 0..PAGE);
        let short = hsa.allocate(hsa.pool(hsa.cpu, FINE_GRAINED), 1000, 0);
        // Its padding looks much like VMM memory on ROCm 6.0 to 6.3.
        register_at(nic, short + 1000, 8, 1).unwrap();
        let mut others = vec![hsa.allocate(hsa.pool(hsa.cpu, FINE_GRAINED), PAGE, 0)];
        if Profile::current() >= ROCM_7_2 {
            others.push(hsa.reserve(PAGE, RESERVE_NO_REGISTER));
        }
        if Profile::current() == ROCM_2026 {
            let host_vmm = hsa.create_handle(hsa.pool(hsa.cpu, COARSE_GRAINED), 2 * MIB).unwrap();
            others.push(hsa.half_mapped(host_vmm));
        }
        for address in others {
            register_at(nic, address, PAGE, 1).unwrap();
        }
        assert_silent();
    });
}

#[test]
fn imports_are_refused_before_the_runtime_can_crash() {
    on_profiles(&Profile::ALL, |nic| {
        let (hsa, ipc) = Hsa::start_with_ipc_memory();
        for address in [ipc, hsa.interop_memory()] {
            assert_refused(register_at(nic, address, PAGE, 1), EFAULT, "imported");
        }
        assert_logged(&["Register it in the process that allocated it"]);
    });
}

#[test]
fn working_peer_memory_keeps_pool_memory_on_every_version() {
    for profile in Profile::ALL {
        Launch::default().mock_rocm(profile).env("MOCK_PEER_MEMORY", "1").scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
            register_and_check(&nic, &buffer(&*gpu, 2 * PAGE), 8..PAGE);
            assert_eq!(exports(Vendor::Rocm), 0);
        });
    }
}
