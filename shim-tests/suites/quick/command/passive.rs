//! `doctor --passive` and `--brief`.

use crate::cluster::Job;
use crate::layouts::Layout;
use crate::metrics::metrics;
use crate::{WithNics, assert_says, json, node, shim};
use shim_tests::*;

#[track_caller]
fn brief(launch: &Launch, arguments: &[&str], status: i32) -> String {
    let finished = shim(launch, &[arguments, &["--brief"]].concat());
    let line = finished.stdout.strip_suffix('\n').unwrap();
    assert!(
        finished.status.code() == Some(status) && line.len() <= 80 && !line.contains('\n'),
        "{finished:?}"
    );
    line.into()
}

#[test]
fn it_loads_no_runtime_and_no_libibverbs_and_starts_no_process() {
    let launch = Layout::with_rails(2).launch().env("LD_DEBUG", "files");
    let loads = |log: &str| {
        ["libcuda", "libibverbs", "dmabuf-shim-loopback"].map(|name| log.contains(name))
    };
    let passive = shim(&launch, &["doctor", "--passive"]).ok().stderr;
    assert_eq!((loads(&passive), passive.matches("transferring control").count()), ([false; 3], 1));
    assert!(loads(&shim(&launch, &["doctor"]).stderr)[1]);
}

#[test]
fn it_finds_from_sysfs_what_is_down_slow_narrow_or_gone() {
    type Change = fn(&mut Layout);
    let table: [(Change, &str); 7] = [
        (|_| (), "pass"),
        (|node| node.files.retain(|path, _| !path.starts_with("/dev/")), "pass"),
        (|node| node.set(node.nic(2) + "/ports/1/state", "1: DOWN"), "fail: mlx5_2 nic_down"),
        (|node| node.set(node.nic(2) + "/ports/1/rate", "200 Gb/sec"), "fail: mlx5_2 port_slow"),
        (|node| node.set(node.card_of(2) + "/current_link_width", 4), "fail: mlx5_2 pcie_degraded"),
        (|node| node.unplug_nic(2), "fail: 0000:00:12.0 gpu_without_rail"),
        (
            |node| {
                (0..3).for_each(|gpu| node.set(node.gpu_folder(gpu) + "/driver", "-> ../nvidia"))
            },
            "fail: 0000:00:13.0 gpu_unlisted",
        ),
    ];
    for (change, expected) in table {
        let mut node = Layout::with_rails(4);
        change(&mut node);
        assert_eq!(
            brief(&node.launch(), &["doctor", "--passive"], (expected != "pass").into()),
            expected
        );
    }
}

#[test]
fn it_takes_expectations_and_names_and_prints_metrics() {
    let launch = Layout::with_rails(2).launch();
    for (options, expected) in [
        (["--expect-gpus", "3"], "fail: too_few_gpus"),
        (["--expect-rails", "3"], "fail: too_few_rails"),
        (["--expect-rate", "800G"], "fail: mlx5_0 port_slow, mlx5_1 port_slow"),
        (["--nic", "mlx5_0,mlx5_9"], "fail: mlx5_9 device_missing"),
    ] {
        assert_eq!(brief(&launch, &[&["doctor", "--passive"], &options[..]].concat(), 1), expected);
    }
    assert!(metrics(&launch, &["doctor", "--passive"], 0).contains("dmabuf_shim_doctor_pass 1"));
    assert_says(&json(&launch, &["doctor", "--passive"], 0), "only sysfs was read");
}

#[test]
fn the_brief_line_is_one_short_line_whatever_happens() {
    assert_eq!(brief(&node(Vendor::Cuda), &["check"], 0), "pass");
    assert_eq!(
        brief(&node(Vendor::Cuda).env("MOCK_GPUS", "0"), &["check"], 1),
        "fail: gpu_runtime"
    );
    let all_slow =
        brief(&Layout::eight_rails().launch(), &["doctor", "--passive", "--expect-rate", "1T"], 1);
    assert!(all_slow.ends_with("mlx5_2 port_slow, and 5 more"), "{all_slow}");
    let long_name = node(Vendor::Cuda).nics(&format!("{}:down=1", "é".repeat(30)));
    assert!(brief(&long_name, &["check", "--nic", &"é\n".repeat(60)], 1).starts_with("fail: ??"));
    assert!(
        brief(&long_name, &["doctor", "--baseline", "absent"], 2).starts_with("error: cannot read")
    );

    let job = Job::of(3);
    let first = job.run(&job.ranks(&["a", "a:drops=1", "a"]), &["--brief"], 1);
    assert_eq!(first.stdout, "fail: n1 a no_traffic\n");
}
