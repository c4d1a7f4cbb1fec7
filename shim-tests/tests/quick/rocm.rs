//! Each kind of ROCm memory, on each version of the runtime.

use libc::EFAULT;
use probe::rocm_call;
use serde_json::json;
use shim_tests::*;

const CPU_POOL: u64 = 0x1000;
const FIRST_GPU_POOL: u64 = 0x2000;

fn on_profiles(profiles: &[&str], body: impl Fn(&Nic, &dyn Gpu)) {
    for mode in MODES {
        for profile in profiles {
            Launch::default().mode(mode).mocks(&format!("rocm-{profile}")).scenario(|| {
                let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
                body(&nic, &*gpu);
            });
        }
    }
}

fn reserve(flags: u64) -> usize {
    let mut address = 0usize;
    // SAFETY: `address` is a valid place for a pointer.
    unsafe { rocm_call!("hsa_amd_vmem_address_reserve", &raw mut address, 4 * MIB, 0u64, flags) }
        .unwrap();
    address
}

/// A reservation of 4 MiB, whose first half is mapped from `pool`.
fn map_vmm(pool: u64) -> usize {
    let (address, mut handle) = (reserve(0), 0u64);
    // SAFETY: `handle` is a valid place, and is then mapped inside the reservation.
    unsafe {
        rocm_call!("hsa_amd_vmem_handle_create", pool, 2 * MIB, 0u32, 0u64, &raw mut handle)
            .unwrap();
        rocm_call!("hsa_amd_vmem_map", address, 2 * MIB, 0usize, handle, 0u64).unwrap();
    }
    address
}

#[test]
fn fragments_get_their_place_in_the_block() {
    on_profiles(&["6", "7.0", "2026"], |nic, gpu| {
        let fragments = [1000, 3 * PAGE, 70_001].map(|length| buffer(gpu, length));
        for (fragment, offset) in fragments.iter().zip([0, PAGE, 4 * PAGE]) {
            register_and_check(nic, fragment, 7..fragment.length());
            assert_traced(json!({"offset": offset + 7}));
        }
    });
}

#[test]
fn a_freed_fragment_is_not_taken_for_its_block() {
    on_profiles(&["6", "2026"], |nic, gpu| {
        let (_kept, freed) = (buffer(gpu, PAGE), buffer(gpu, PAGE).address());
        assert_refused(register_at(nic, freed, PAGE, 1), EFAULT, "plain_refused");
        assert_eq!(exports(Vendor::Rocm), 0);
    });
}

#[test]
fn a_null_address_or_a_stopped_runtime_is_no_failure_of_the_runtime() {
    on_profiles(&["6", "2026"], |nic, _| {
        assert_refused(register_at(nic, 0, PAGE, 1), EFAULT, "plain_refused");
        // SAFETY: nothing uses the runtime's memory after this.
        unsafe { rocm_call!("hsa_shut_down") }.unwrap();
        assert_refused(register_at(nic, PAGE, PAGE, 1), EFAULT, "plain_refused");
    });
}

#[test]
fn a_runtime_without_the_export_is_named() {
    on_profiles(&["5.5"], |nic, gpu| {
        assert_refused(
            register_at(nic, buffer(gpu, PAGE).address(), PAGE, 1),
            EFAULT,
            "runtime_too_old",
        );
        assert_logged(&["Upgrade to ROCm 5.6"]);
    });
}

#[test]
fn pinned_locked_and_managed_memory_is_host_memory() {
    on_profiles(&["5.5", "6", "7.0", "2026"], |nic, _| {
        let (mut pinned, locked) = (0usize, buffer(&Host, PAGE));
        // SAFETY: `pinned` is a valid place for a pointer, and `locked` is allocated.
        unsafe {
            rocm_call!("hipHostMalloc", &raw mut pinned, PAGE, 0u32).unwrap();
            rocm_call!("hipHostRegister", locked.address(), PAGE, 0u32).unwrap();
        }
        register_at(nic, pinned, PAGE, 1).unwrap();
        register_and_check(nic, &locked, 0..PAGE);
        assert_eq!((trace().len(), log().len()), (0, 0));
    });
    on_profiles(&["2026"], |nic, _| {
        for managed_or_host_vmm in [reserve(1), map_vmm(CPU_POOL)] {
            register_at(nic, managed_or_host_vmm, PAGE, 1).unwrap();
        }
        assert_eq!((trace().len(), log().len()), (0, 0));
    });
}

#[test]
fn imports_are_refused_before_the_runtime_can_crash() {
    on_profiles(&["6", "7.0", "2026"], |nic, _| {
        let (mut ipc, mut graphics, mut length) = (0usize, 0usize, 0usize);
        // SAFETY: the outputs are valid places, and the mock reads nothing else.
        unsafe {
            rocm_call!("hsa_amd_ipc_memory_attach", 0usize, MIB, 0u32, 0usize, &raw mut ipc)
                .unwrap();
            rocm_call!(
                "hsa_amd_interop_map_buffer",
                0u32,
                0usize,
                0,
                0u32,
                &raw mut length,
                &raw mut graphics
            )
            .unwrap();
        }
        for address in [ipc, graphics] {
            assert_refused(register_at(nic, address, PAGE, 1), EFAULT, "imported");
        }
        assert_logged(&["Register it in the process that allocated it"]);
    });
}

#[test]
fn vmm_is_refused_with_its_cure() {
    on_profiles(&["6", "7.0", "2026"], |nic, _| {
        let address = map_vmm(FIRST_GPU_POOL);
        for mapped_or_not in [address + PAGE, address + 3 * MIB] {
            assert_refused(register_at(nic, mapped_or_not, PAGE, 1), EFAULT, "vmm");
        }
        assert_logged(&["expandable_segments:False"]);
        assert_eq!(exports(Vendor::Rocm), 0);
    });
}

#[test]
fn only_a_kernel_known_to_migrate_is_refused_and_only_for_rocm() {
    let no_p2pdma = "# CONFIG_PCI_P2PDMA is not set\nCONFIG_DMABUF_MOVE_NOTIFY=y\n";
    let no_move_notify = "CONFIG_PCI_P2PDMA=y\r\n# CONFIG_DMABUF_MOVE_NOTIFY is not set\r\n";
    let cases = [
        ("/boot/config-6.12", no_p2pdma, "", true),
        ("/lib/modules/6.12/build/.config", no_move_notify, "off", true),
        ("/boot/config-6.12", no_p2pdma, " ON ", false),
        ("/boot/config-6.12", "CONFIG_PCI_P2PDMA=y\n", "", false),
        ("/proc/config.gz", no_p2pdma, "", false),
    ];
    for (path, config, allow, is_refused) in cases {
        each_mode_and_vendor(|launch, vendor| {
            let host = [("/proc/sys/kernel/osrelease", "6.12\n"), (path, config)];
            launch.host(host).env("DMABUF_SHIM_ALLOW_MIGRATION", allow).scenario(|| {
                let (nic, gpu) = first_nic_and_gpu(vendor);
                let buffer = buffer(&*gpu, 2 * PAGE);
                if is_refused && vendor == Vendor::Rocm {
                    assert_refused(
                        register_at(&nic, buffer.address(), PAGE, 1),
                        EFAULT,
                        "would_migrate",
                    );
                    assert_eq!(exports(vendor), 0);
                } else {
                    register_and_check(&nic, &buffer, PAGE..2 * PAGE);
                }
            })
        });
    }
}
