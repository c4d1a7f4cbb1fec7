//! Registrations that would succeed and might still lose bytes: AMD buffers that move to system RAM, and
//! regions above 4 GiB. The rules are read from the kernel's source.

use shim_tests::hsa::Hsa;
use shim_tests::*;
use std::io::Write;

const BOTH_ON: &str = "CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y\n";
const NO_P2PDMA: &str = "# CONFIG_PCI_P2PDMA is not set\nCONFIG_DMABUF_MOVE_NOTIFY=y\n";
const NO_MOVE_NOTIFY: &str = "CONFIG_PCI_P2PDMA=y\r\n# CONFIG_DMABUF_MOVE_NOTIFY is not set\r\n";
const SYMBOLS: &str = "0000000000000000 T dma_buf_move_notify\n";
const SYMBOLS_WITH_P2PDMA: &str =
    "0000000000000000 T _text\n0000000000000000 T pci_p2pdma_distance_many\n";

#[derive(Clone, Copy)]
enum Expect {
    Quiet,
    Warning(&'static str),
    Refusal(&'static str),
}
use Expect::*;

fn on_linux(release: &str, files: &[(&str, &str)]) -> Launch {
    Launch::default().host([("/proc/sys/kernel/osrelease", release)]).host(files.iter().copied())
}

fn register_twice(vendor: Vendor, expect: Expect) {
    let (nic, gpu) = first_nic_and_gpu(vendor);
    let buffer = buffer(&*gpu, 2 * PAGE);
    for _ in 0..2 {
        match expect {
            Refusal(cause) => {
                assert_refused(register_at(&nic, buffer.address(), PAGE, 1), libc::EFAULT, cause)
            }
            _ => register_and_check(&nic, &buffer, PAGE..2 * PAGE),
        }
    }
    match expect {
        Quiet => assert_logged(&["registered"]),
        Warning(phrase) => assert!(
            matches!(&log()[..], [_, line] if line.contains(phrase) && line.contains("`dmabuf-shim ")),
            "{:?}",
            log()
        ),
        Refusal("buffer_moved") => assert_eq!(exports(vendor), 1),
        Refusal(_) => assert_eq!(exports(vendor), 0),
    }
    assert_closes(nic);
}

/// The variable overrides whatever is expected of ROCm, and none of it concerns CUDA.
fn holds(launch: impl Fn() -> Launch, expect: Expect) {
    for setup in Setup::ALL {
        launch().set_up(setup).scenario(|| register_twice(Vendor::Rocm, expect));
    }
    launch()
        .env("DMABUF_SHIM_ALLOW_MIGRATION", " ON ")
        .scenario(|| register_twice(Vendor::Rocm, Quiet));
    launch().scenario(|| register_twice(Vendor::Cuda, Quiet));
}

#[test]
fn the_kernels_options_are_found_wherever_a_host_or_a_container_has_them() {
    let refusal = Refusal("would_migrate");
    let unknown = Warning("is unknown");
    let cases: [(&[_], _); 8] = [
        (&[("/boot/config-6.16", NO_P2PDMA)], refusal),
        (&[("/lib/modules/6.16/build/.config", NO_MOVE_NOTIFY)], refusal),
        (&[("/boot/config-6.16", "CONFIG_PCI_P2PDMA=y\n"), ("/proc/kallsyms", SYMBOLS)], Quiet),
        (&[("/proc/kallsyms", SYMBOLS)], refusal),
        (&[("/proc/kallsyms", SYMBOLS_WITH_P2PDMA)], unknown),
        (&[("/proc/kallsyms", "")], unknown),
        (&[("/proc/config.gz", "not compressed")], unknown),
        (&[], unknown),
    ];
    for (files, expect) in cases {
        holds(|| on_linux("6.16\n", files), expect);
    }
    for (config, expect) in [(NO_MOVE_NOTIFY, refusal), (BOTH_ON, Quiet)] {
        let launch = || {
            let launch = on_linux("6.16\n", &[]);
            let file = std::fs::File::create(launch.path("host/proc/config.gz")).unwrap();
            flate2::write::GzEncoder::new(file, Default::default())
                .write_all(config.as_bytes())
                .unwrap();
            launch
        };
        holds(launch, expect);
    }
}

#[test]
fn a_nic_that_pins_is_refused_on_an_old_amdgpu() {
    let dkms = "/sys/module/amdgpu/version";
    let refusal = Refusal("pinning_would_migrate");
    let renamed =
        ("/sys/class/infiniband/rocep9s0/device/driver", "-> ../../../bus/pci/drivers/ionic");
    let cases: [(&str, &str, &[_], _); 8] = [
        ("6.8.0", "bnxt_re0", &[], refusal),
        ("6.8.0", "rocep9s0", &[renamed], refusal),
        ("6.8.0", "efa_0", &[(dkms, "6.12.12\n")], refusal),
        ("6.8.0", "ionic_0", &[(dkms, "6.14.14\n")], Quiet),
        ("6.15.0", "ionic_0", &[], Quiet),
        ("6.8.0", "mlx5_0", &[], Quiet),
        ("6.8.0", "newnic0", &[], Warning("may pin")),
        ("5.14.0-570.el9", "ionic_0", &[], Refusal("placement_unproven")),
    ];
    for (release, nic, files, expect) in cases {
        holds(
            || {
                on_linux(release, files)
                    .host([(&*format!("/boot/config-{release}"), BOTH_ON)])
                    .env("MOCK_NICS", nic)
            },
            expect,
        );
    }
}

/// Its cure would only lead to the next refusal.
#[test]
fn placement_is_not_blamed_for_memory_that_cannot_be_exported_anyway() {
    let launch =
        |profile| on_linux("6.16\n", &[("/boot/config-6.16", NO_P2PDMA)]).mock_rocm(profile);
    let is_refused = |address, cause| {
        assert_refused(register_at(&first_nic(), address, PAGE, 1), libc::EFAULT, cause)
    };
    launch(ROCM_5_5).scenario(|| is_refused(Hsa::start().vram(PAGE), "runtime_too_old"));
    launch(ROCM_7_0).scenario(|| is_refused(Hsa::start().interop_memory(), "imported"));
}

const GPU: &str = "/sys/devices/pci0000:00/0000:00:01.0/0000:00:10.0";

/// The first mock GPU under a root port, with these files in its folder.
fn with_gpu(launch: Launch, files: &[(&str, &str)]) -> Launch {
    let link = GPU.replace("/sys", "-> ../../..");
    let launch = launch.host([
        (&*format!("{GPU}/vendor"), "0x1002\n"),
        ("/sys/bus/pci/devices/0000:00:10.0", &link),
        ("/sys/bus/pci/drivers/amdgpu/0000:00:10.0", ""),
    ]);
    files
        .iter()
        .fold(launch, |launch, (name, text)| launch.host([(&*format!("{GPU}/{name}"), *text)]))
}

/// Folders in the counters' place can be neither read nor written.
fn without_counters(launch: Launch) -> Launch {
    with_gpu(launch, &[("mem_info_gtt_used/hidden", ""), ("mem_info_vram_used/hidden", "")])
}

#[test]
fn an_apu_whose_buffers_are_in_system_ram_is_not_refused() {
    let strix_halo = |carve_out| {
        [("device", "0x1586"), ("mem_info_vram_total", carve_out), ("mem_info_gtt_total", "64")]
    };
    let cases: [(&[_], _); 4] = [
        (&[("device", "0x74a0\n")], Quiet),
        (&strix_halo("1"), Quiet),
        (&strix_halo("96"), Refusal("would_migrate")),
        (
            &[("device", "0x74a1"), ("mem_info_vram_total", "1"), ("mem_info_gtt_total", "64")],
            Refusal("would_migrate"),
        ),
    ];
    let launch = |files| with_gpu(on_linux("6.16\n", &[("/boot/config-6.16", NO_P2PDMA)]), files);
    for (files, expect) in cases {
        holds(|| launch(files), expect);
    }
    // This runtime does not say which GPU holds VMM memory.
    launch(cases[0].0).mock_rocm(ROCM_6_4).scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
        register_and_check(&nic, &gpu.map_vmm(2 * MIB).unwrap(), 8..PAGE);
    });
}

#[test]
fn a_path_through_a_host_bridge_that_the_kernel_does_not_list_is_refused_unless_it_can_be_measured()
{
    let qemu = "0x29c0";
    let xeon = "0x09a2";
    let refusal = Refusal("placement_unproven");
    let beside_the_gpu = "0000:00:01.0";
    let on_another_port = "0000:00:03.0";
    let acs = |control| format!("{}\x0d\0\x01\0\x1f\0{control}\0", "\0".repeat(0x100));
    let cases = [
        ("GenuineIntel", qemu, on_another_port, acs('\0'), refusal),
        ("GenuineIntel", qemu, beside_the_gpu, acs('\x1d'), refusal),
        // Only root can read this far.
        ("GenuineIntel", qemu, beside_the_gpu, String::new(), refusal),
        ("GenuineIntel", qemu, beside_the_gpu, acs('\0'), Quiet),
        ("GenuineIntel", xeon, on_another_port, acs('\0'), Quiet),
        ("AuthenticAMD", qemu, on_another_port, acs('\0'), Quiet),
    ];
    for (cpu, host_bridge, port, config, expect) in cases {
        let launch = || {
            with_gpu(Launch::default(), &[]).host([
                ("/proc/cpuinfo", &*format!("processor\t: 0\nvendor_id\t: {cpu}\n\n")),
                ("/sys/bus/pci/devices/0000:00:00.0/vendor", "0x8086\n"),
                ("/sys/bus/pci/devices/0000:00:00.0/device", host_bridge),
                ("/sys/bus/pci/devices/0000:00:01.0/config", &config),
                (
                    "/sys/class/infiniband/mock0",
                    &format!("-> ../../devices/pci0000:00/{port}/0000:00:02.0/infiniband/mock0"),
                ),
            ])
        };
        holds(|| without_counters(launch()), expect);
        with_gpu(launch(), &[("mem_info_gtt_used", "0")])
            .scenario(|| register_twice(Vendor::Rocm, Quiet));
    }
}

#[test]
fn a_later_nic_that_moves_the_buffer_is_refused_and_the_first_is_still_served() {
    let launch = with_gpu(Launch::default().mock_rocm(ROCM_7_0), &[]);
    launch.env("MOCK_NICS", "near,far:moves_buffers=1").scenario(|| {
        let gpu = Vendor::Rocm.open(0).unwrap();
        let buffer = buffer(&*gpu, 2 * MIB);
        let [near, far] = ["near", "far"].map(|name| Nic::open(name).unwrap());
        let _first = register(&near, &buffer, 0..2 * MIB);
        assert_logged(&["registered"]);
        for _ in 0..2 {
            assert_refused(
                register_at(&far, buffer.address(), 2 * MIB, 1),
                libc::EFAULT,
                "buffer_moved",
            );
        }
        assert_closes(far);
        register_and_check(&near, &shim_tests::buffer(&*gpu, 2 * MIB), 8..PAGE);
    });
}

#[test]
fn counters_that_show_a_move_give_a_refusal_unless_another_job_could_have_caused_them() {
    let moved = Refusal("buffer_moved");
    let container = "6.16\n";
    let cases = [
        ("7.1.0\n", "moves", moved),
        ("7.1.0\n", "", Quiet),
        (container, "splits", moved),
        (container, "", Quiet),
    ];
    for (release, behaviour, expect) in cases {
        let launch = with_gpu(on_linux(release, &[]), &[]).mock_rocm(ROCM_7_0);
        launch.env("MOCK_AMDGPU", behaviour).scenario(|| register_twice(Vendor::Rocm, expect));
    }
    let launch = with_gpu(Launch::default(), &[]).mock_rocm(ROCM_7_0);
    launch.env("MOCK_AMDGPU", "splits").scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
        register(&nic, &buffer(&*gpu, PAGE), 0..PAGE);
        assert_logged(&["registered", "seems to have moved"]);
        let cache = buffer(&*gpu, 64 * MIB);
        assert_refused(register_at(&nic, cache.address(), PAGE, 1), libc::EFAULT, "buffer_moved");
    });
}

#[test]
fn an_mi355x_with_ionic_in_a_container_with_no_boot_needs_no_variable() {
    let driver = [("/sys/module/amdgpu/version", "6.16.6\n")];
    let launch =
        || on_linux("6.8.0-79-generic\n", &driver).env("MOCK_NICS", "ionic_0").mock_rocm(ROCM_7_0);
    with_gpu(launch(), &[("device", "0x75a3")]).scenario(|| register_twice(Vendor::Rocm, Quiet));
    launch().scenario(|| register_twice(Vendor::Rocm, Warning("is unknown")));
}

#[test]
fn a_region_that_the_kernel_may_map_in_blocks_of_4_gib_is_refused() {
    const ALIGNED: u64 = 12 << 30;
    let out_of_tree = ("/sys/module/mlx5_ib/taint", "OE\n");
    let cases: [(_, _, &[_], _, _, _, _); 13] = [
        ("6.17.0", "mlx5_0", &[], "DMA-FQ", 4 * GIB + PAGE, ALIGNED, true),
        ("6.12.93", "mlx5_0", &[out_of_tree], "DMA", 5 * GIB, ALIGNED, true),
        ("5.14.0-570.el9", "mlx5_0", &[], "DMA", 5 * GIB, 0, true),
        ("6.1.175", "newnic0", &[], "DMA", 5 * GIB, ALIGNED, true),
        ("6.8.200", "efa_0", &[], "DMA", 5 * GIB, ALIGNED, true),
        ("6.8.200", "efa_0", &[], "DMA", 5 * GIB, ALIGNED + (2 << 30), false),
        ("6.12.93", "mlx5_0", &[], "DMA", 5 * GIB, ALIGNED, false),
        ("6.17.0", "mlx5_0", &[], "DMA", 4 * GIB, ALIGNED, false),
        ("6.17.0", "mlx5_0", &[], "identity", 5 * GIB, ALIGNED, false),
        ("6.12.0", "bnxt_re0", &[], "DMA", 5 * GIB, ALIGNED, false),
        ("6.1.176", "efa_0", &[], "DMA", 5 * GIB, ALIGNED, false),
        ("6.12.94+deb13-amd64", "efa_0", &[], "DMA", 5 * GIB, ALIGNED, false),
        ("7.1.0", "mlx5_0", &[], "DMA", 5 * GIB, ALIGNED, false),
    ];
    for (release, name, files, iommu, length, iova, is_at_risk) in cases {
        let link = format!("/sys/class/infiniband/{name}");
        let nic = [
            (&*link, "-> ../../devices/pci0000:00/0000:00:02.0/infiniband/nic"),
            ("/sys/bus/pci/devices/0000:00:02.0/iommu_group/type", iommu),
        ];
        for has_fix in ["off", "on"] {
            let launch = on_linux(release, files).host(nic).env("MOCK_NICS", name);
            launch.env("DMABUF_SHIM_KERNEL_HAS_IOMMU_FIX", has_fix).scenario(|| {
                let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
                let cache = buffer(&*gpu, length);
                let (dmabuf, offset) = gpu.export(&cache).unwrap();
                let range = (cache.address(), length);
                let rewritten =
                    calls::call(&nic, "ibv_reg_mr_iova2", Binding::Linked, range, iova, 1);
                let location = (std::os::fd::AsRawFd::as_raw_fd(&dmabuf), offset);
                let own = Region::dmabuf(&nic, Binding::Linked, location, iova as usize, length, 1);
                if is_at_risk && has_fix == "off" {
                    assert_refused(rewritten, libc::EFAULT, "large_behind_iommu");
                    assert_refused(own, libc::EINVAL, "large_behind_iommu");
                } else {
                    assert!(rewritten.is_ok() && own.is_ok());
                }
            });
        }
    }
}
