//! A coherent GPU, whose dma-buf encodes one of two paths. The mocks follow NVIDIA's source and public
//! reports: none of this has run on Grace.

use shim_tests::*;

const GPU: (&str, &str) = (
    "/sys/bus/pci/devices/0000:00:10.0",
    "-> ../../../devices/pci0000:00/0000:00:01.0/0000:00:10.0",
);
const UNDER_SWITCH: (&str, &str) = (
    "/sys/class/infiniband/nic",
    "-> ../../devices/pci0000:00/0000:00:01.0/0000:00:02.0/infiniband/nic",
);
const ON_ANOTHER_PORT: (&str, &str) = (
    "/sys/class/infiniband/nic",
    "-> ../../devices/pci0000:00/0000:00:03.0/0000:00:02.0/infiniband/nic",
);

const GPUS_GROUP: (&str, &str) = (
    "/sys/devices/pci0000:00/0000:00:01.0/0000:00:10.0/iommu_group",
    "-> ../../../kernel/iommu_groups/7",
);
const NICS_GROUP: &str = "/sys/bus/pci/devices/0000:00:02.0/iommu_group";

/// `nic` says where the NIC really is, and `sysfs` what can be seen of that.
fn grace(driver: &str, nic: &str, sysfs: &[(&str, &str)]) -> Launch {
    Launch::default().env("MOCK_GRACE", driver).env("MOCK_NICS", nic).host(sysfs.iter().copied())
}

fn bytes_arrive(expected_exports: u64) {
    let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
    register_and_check(&nic, &buffer(&*gpu, MIB), PAGE + 8..5 * PAGE);
    assert_eq!((exports(Vendor::Cuda), open_dmabufs()), (expected_exports, 0));
}

fn is_refused(cause: &str) {
    let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
    let memory = buffer(&*gpu, PAGE);
    assert_refused(register_at(&nic, memory.address(), PAGE, 1), libc::EFAULT, cause);
    assert_eq!(open_dmabufs(), 0);
    assert_closes(nic);
}

#[test]
fn each_nic_gets_the_mapping_that_reaches_the_gpu() {
    let cases: [(&str, &[_], u64); 3] = [
        ("nic:under_switch=1", &[GPU, UNDER_SWITCH], 1),
        ("nic", &[GPU, ON_ANOTHER_PORT], 1),
        // With no sysfs, the driver's refusal tells.
        ("nic", &[], 2),
    ];
    for (nic, sysfs, exports) in cases {
        for (driver, setup) in ["570", "580", "580"].into_iter().zip(Setup::ALL) {
            grace(driver, nic, sysfs).set_up(setup).scenario(|| {
                bytes_arrive(exports);
                assert_logged(&["registered"]);
                assert_trace_length(1);
            });
        }
    }
}

#[test]
fn a_virtual_bus_hides_the_position_so_the_drivers_consent_counts_only_within_an_iommu_group() {
    let hyper_v = "devices/LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:00";
    let buses = [
        ["devices/pci0000:00".to_owned(), "devices/pci0000:00".to_owned()],
        [format!("{hyper_v}/a1/pci0000:00"), format!("{hyper_v}/b2/pci0001:00")],
    ];
    for [gpus_bus, nics_bus] in buses {
        let gpu = format!("-> ../../../{gpus_bus}/0000:00:10.0");
        let nic = format!("-> ../../{nics_bus}/0000:00:02.0/infiniband/nic");
        let launch =
            || grace("580", "nic:under_switch=1", &[(GPU.0, &gpu), (UNDER_SWITCH.0, &nic)]);
        launch().scenario(|| is_refused("mapping_unsettled"));
        let gpus_group = format!("/sys/{gpus_bus}/0000:00:10.0/iommu_group");
        let one_group = [(&*gpus_group, GPUS_GROUP.1), (NICS_GROUP, GPUS_GROUP.1)];
        launch().host(one_group).scenario(|| bytes_arrive(1));
    }
}

#[test]
fn with_no_iommu_the_driver_accepts_a_wrong_guess_so_the_shim_makes_none() {
    let launch = || grace("580", "nic:no_iommu=1", &[]);
    for setup in Setup::ALL {
        launch().set_up(setup).scenario(|| is_refused("mapping_unsettled"));
    }
    launch().env("DMABUF_SHIM_CUDA_MAPPING", "default").scenario(|| bytes_arrive(1));
    launch().env("DMABUF_SHIM_CUDA_MAPPING", "pcie").scenario_fails("Mismatch", || bytes_arrive(1));
}

/// libfabric 12019
#[test]
fn a_gibibyte_cache_with_64_kib_pages_under_the_switch() {
    let body = || {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let cache = buffer(&*gpu, GIB);
        let pair = QueuePair::looped(&nic).unwrap();
        assert_right_ends(
            &pair,
            endpoint::check::Target::new(&cache, 0..GIB, &register(&nic, &cache, 0..GIB)),
        );
    };
    let launch =
        || grace("580", "nic:under_switch=1", &[GPU, UNDER_SWITCH]).env("MOCK_PAGE_SIZE", "65536");
    launch().scenario(body);
    launch().env("DMABUF_SHIM_CUDA_MAPPING", " Default").scenario_fails("wrong bytes", body);
}

/// What is under the switch is then the NIC's side channel, which the ordinary verb does not use.
#[test]
fn data_direct_falls_back_to_the_default_mapping() {
    for driver in ["570", "580"] {
        let groups = [GPUS_GROUP, (NICS_GROUP, "-> ../../../kernel/iommu_groups/8")];
        grace(driver, "nic", &[GPU, UNDER_SWITCH]).host(groups).scenario(|| bytes_arrive(2));
    }
}

#[test]
fn the_default_mapping_is_no_fallback_for_an_old_driver_or_for_efa() {
    for sysfs in [&[GPU, UNDER_SWITCH][..], &[]] {
        grace("565", "nic:under_switch=1", sysfs).scenario(|| is_refused("mapping_unsettled"));
    }
    grace("565", "nic", &[GPU, ON_ANOTHER_PORT]).scenario(|| bytes_arrive(1));
    grace("580", "efa_0", &[]).scenario(|| is_refused("mapping_unsettled"));
}

#[test]
fn a_real_lack_of_room_does_not_lead_to_the_wrong_mapping() {
    let one_group = [GPUS_GROUP, (NICS_GROUP, GPUS_GROUP.1)];
    // The second host has no IOMMU, and so no groups.
    for groups in [&one_group[..], &[]] {
        let launch = grace("570", "nic:under_switch=1", &[GPU, UNDER_SWITCH]);
        launch.host(groups.iter().copied()).scenario(|| {
            VERBS.fail("dmabuf", libc::ENOMEM as u32, 1);
            is_refused("mapping_exhausted");
        });
    }
}

#[test]
fn the_variable_overrides_the_choice_and_has_no_fallback() {
    let forced = |launch: Launch| launch.env("DMABUF_SHIM_CUDA_MAPPING", "PCIe");
    forced(grace("580", "nic:under_switch=1", &[GPU, ON_ANOTHER_PORT]))
        .scenario(|| bytes_arrive(1));
    forced(grace("580", "nic", &[GPU, ON_ANOTHER_PORT])).scenario(|| is_refused("topology"));
    forced(Launch::default()).scenario(|| is_refused("pcie_mapping_refused"));
}

#[test]
fn a_gpu_that_is_not_coherent_costs_no_export_and_no_look_at_sysfs() {
    let launch = Launch::default().env("MOCK_NICS", "nic").host([GPU, UNDER_SWITCH]);
    launch.scenario(|| {
        bytes_arrive(1);
        // Coherence alone. The PCI address, which sysfs needs, would be three more.
        assert_eq!(CUDA.calls("cuDeviceGetAttribute"), 1);
    });
}
