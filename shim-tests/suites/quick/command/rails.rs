//! `check` on whole nodes: each healthy layout passes, and each fault is laid at its own rail.

use crate::children::with_worker_for;
use crate::layouts::Layout;
use crate::{assert_says, json, shim};
use serde_json::Value;

/// The subjects of the findings with this status, each as its GPU and NIC.
pub fn subjects(report: &Value, status: &str) -> Vec<String> {
    let findings =
        report["findings"].as_array().unwrap().iter().filter(|finding| finding["status"] == status);
    let name = |finding: &Value| {
        [&finding["gpu"], &finding["nic"]].map(|name| name.as_str().unwrap_or("")).concat()
    };
    findings.map(name).collect()
}

#[track_caller]
pub fn check(node: &Layout, options: &[&str], failures: &[&str]) -> Value {
    let report =
        json(&node.launch(), &[&["check"], options].concat(), (!failures.is_empty()).into());
    assert_eq!(subjects(&report, "failure"), failures, "{report:#}");
    report
}

fn failed_pairs(report: &Value) -> Vec<&str> {
    let pairs = report["pairs"].as_array().unwrap().iter().filter(|pair| pair["verdict"] != "pass");
    pairs.map(|pair| pair["nic"].as_str().unwrap()).collect()
}

#[test]
fn a_healthy_node_passes_with_no_warning_and_accounts_for_every_nic() {
    for (node, pair_count, phrase) in [
        (Layout::eight_rails(), 8, "no traffic left this node"),
        (Layout::dgx_h100(), 8, "storage NIC"),
        (Layout::mi300x(), 8, "a spare port"),
        (Layout::aws_p5(), 32, "in a VM"),
        (Layout::flat_vm(), 8, "are assumed to be the rails"),
        (Layout::pod(), 2, "the GPU beside it is not available here"),
    ] {
        let report = check(&node, &[], &[]);
        let pairs = report["pairs"].as_array().unwrap();
        assert_eq!((pairs.len(), subjects(&report, "warning")), (pair_count, vec![]), "{report:#}");
        assert_says(&report["findings"], phrase);
        for nic in node.files.keys().filter_map(|path| path.strip_prefix("/sys/class/infiniband/"))
        {
            let is_tested = pairs
                .iter()
                .any(|pair| pair["nic"] == nic && pair["trials"][0]["result"] == "DATA_OK");
            assert!(
                is_tested || subjects(&report, "skipped").contains(&nic.into()),
                "{nic}: {report:#}"
            );
        }
    }
}

fn with_fault(fault: &str, rail: usize) -> Layout {
    let mut node = Layout::eight_rails();
    let card = node.card_of(rail);
    let name = format!("mlx5_{rail}");
    match fault {
        "slow" => node.set(format!("{card}/infiniband/{name}/ports/1/rate"), "200 Gb/sec (2X NDR)"),
        "narrow" => node.set(format!("{card}/current_link_width"), 4),
        "unlisted" => drop(node.nics.remove(rail)),
        quirk => node.nics[rail] += &format!(":{quirk}"),
    }
    node
}

#[test]
fn a_faulty_rail_fails_alone_wherever_it_is() {
    for (fault, phrase) in [
        ("down=1", "no active port"),
        ("slow", "runs at 200 Gb/s"),
        ("narrow", "32 GT/s x4 of 32 GT/s x16"),
        ("unlisted", "libibverbs leaves it out"),
        ("acs_status=4", "cannot reach it"),
        ("largest_mapping=8388608", "one buffer on every NIC"),
    ] {
        for rail in [0, 3, 7] {
            let name = format!("mlx5_{rail}");
            let report = check(&with_fault(fault, rail), &[], &[&name]);
            assert_eq!(failed_pairs(&report), [name]);
            assert_says(&report["findings"][0], phrase);
        }
    }
}

/// Each trial that hangs costs one limit of 15 s, so their number bounds the time.
#[test]
fn a_rail_that_hangs_fails_alone_after_two_trials() {
    let launch = with_fault("freezes=1", 3).launch();
    let finished =
        launch.run(with_worker_for(&launch, "mlx5_3", "echo >>trials"), &["check", "--json"]);
    let report = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!(subjects(&report, "failure"), ["mlx5_3"]);
    assert_eq!(failed_pairs(&report), ["mlx5_3"]);
    assert_eq!(std::fs::read(launch.path("trials")).unwrap().len(), 2);
}

#[test]
fn a_rail_that_hangs_when_it_is_opened_fails_alone() {
    let report = check(&with_fault("freezes_on_open=1", 3), &[], &["mlx5_3"]);
    assert_eq!(failed_pairs(&report), ["mlx5_3"]);
    assert_eq!(report["findings"][0]["code"], "nic_unresponsive");
}

#[test]
fn with_every_rail_down_the_front_end_nic_does_not_stand_in() {
    let mut node = Layout::eight_rails();
    node.nics[..8].iter_mut().for_each(|nic| *nic += ":down=1");
    let rails: Vec<_> = (0..8).map(|rail| format!("mlx5_{rail}")).collect();
    check(&node, &[], &Vec::from_iter(rails.iter().map(String::as_str)));
}

#[test]
fn the_front_end_nics_state_and_rate_change_nothing() {
    assert_says(&check(&with_fault("down=1", 8), &[], &[])["findings"], "also, the NIC is down");
    let mut node = Layout::eight_rails();
    node.set(node.card_of(8) + "/infiniband/mlx5_8/ports/1/rate", "800 Gb/sec (4X XDR)");
    assert_eq!(
        check(&node, &["--expect-rails", "8", "--expect-rate", "400"], &[])["pairs"][7]["nic"],
        "mlx5_7"
    );
}

#[test]
fn a_device_that_is_expected_and_not_here_fails() {
    let node = Layout::pod();
    check(&node, &["--expect-rails", "3"], &[""]);
    check(&node, &["--expect-rails", "4", "--all-pairs", "--gpu", "0"], &[""]);
    assert!(subjects(&check(&node, &[], &[]), "skipped").contains(&"0000:00:17.0".into()));
    check(&node, &["--expect-gpus", "8"], &[""]);
    assert_says(&json(&node.launch(), &["doctor", "--expect-gpus", "8"], 1), "too_few_gpus");
}

#[test]
fn gpu_and_nic_limit_the_verdict() {
    let node = with_fault("slow", 3);
    check(&node, &["--gpu", "2"], &[]);
    check(&node, &["--gpu", "3"], &["mlx5_3"]);
    check(&node, &["--gpu", "0", "--nic", "mlx5_0"], &[]);
    check(&node, &["--gpu", "0", "--nic", "mlx5_3"], &["mlx5_3"]);
}

#[test]
fn the_text_the_metrics_doctor_and_loopback_name_the_same_culprit() {
    let launch = with_fault("narrow", 3).launch();
    for command in [&["check"][..], &["doctor"], &["loopback", "--gpu", "3", "--size", "4K"]] {
        let finished = shim(&launch, command);
        let failures: Vec<_> = finished
            .stdout
            .lines()
            .filter(|line| line.starts_with("failure") && line.contains("mlx5_"))
            .collect();
        assert!(
            finished.status.code() == Some(1)
                && failures.len() == 1
                && failures[0].contains("mlx5_3"),
            "{finished:?}"
        );
    }
    let metrics = shim(&launch, &["check", "--prometheus"]).stdout;
    let failures: Vec<_> = metrics.lines().filter(|line| line.contains("\"failure\"")).collect();
    let labels = r#"gpu="",nic="mlx5_3",status="failure"} 1"#;
    let expected = [r#"finding_codes{code="pcie_degraded","#, "findings{"];
    assert_eq!(failures, expected.map(|start| format!("dmabuf_shim_check_{start}{labels}")));
}

#[test]
fn the_text_fits_100_columns_and_has_colour_only_on_a_terminal() {
    let launch = with_fault("narrow", 3).launch().env("TERM", "xterm");
    let text = shim(&launch, &["check"]).stdout;
    // A wrapped line could not be pasted into a shell.
    let mut prose = text.lines().filter(|line| !line.trim_start().starts_with("export "));
    assert!(prose.all(|line| line.len() <= 100) && !text.contains('\x1b'), "{text}");
    assert!(text.contains("cuda:3  mlx5_3  400 Gb/s  32 GT/s x4   fail\n"), "{text}");

    let on_a_terminal = |setting| {
        let command =
            format!("env {setting} {:?} check --gpu 3", shim_tests::product("dmabuf-shim"));
        launch.run("script", &["--quiet", "--command", &command, "/dev/null"]).stdout
    };
    assert!(on_a_terminal("-u NO_COLOR").contains("\x1b[31mfail"));
    let plain = on_a_terminal("NO_COLOR=1");
    assert!(plain.contains("Verdict: fail") && !plain.contains("\x1b[31m"), "{plain}");
}

#[test]
fn the_findings_are_wrapped_to_the_terminals_width() {
    let launch = with_fault("narrow", 3).launch().env("NO_COLOR", "1");
    for command in ["check --gpu 3", "doctor"] {
        let command = format!(
            "stty rows 24 cols 60; {:?} {command} 2>/dev/null",
            shim_tests::product("dmabuf-shim")
        );
        let text = launch.run("script", &["--quiet", "--command", &command, "/dev/null"]).stdout;
        assert!(
            text.contains("Reseat") && text.lines().all(|line| line.trim_end().len() <= 60),
            "{text}"
        );
    }
}

#[test]
fn a_default_route_on_a_vlan_over_a_bond_marks_the_front_end_nic() {
    let mut node = Layout::flat_vm();
    let card = node.card_of(8);
    node.set(format!("{card}/device"), "0x101e");
    node.files.remove(&format!("{card}/net/front/mtu"));
    node.set(format!("{card}/net/eth0/upper_bond0/upper_front/mtu"), 1500);
    assert_says(&check(&node, &[], &[])["findings"], "its card has the default route");
}
