//! `check` with the settings, the NICs and the needs of the user's own client.

use crate::cluster::Job;
use crate::layouts::Layout;
use crate::rails::subjects;
use crate::{WithNics, assert_says, codes, json, node, shim, two_nodes};
use serde_json::{Value, json};
use shim_tests::*;

fn with(nics: &str) -> Launch {
    node(Vendor::Cuda).nics(nics)
}

#[track_caller]
pub fn finding<'a>(report: &'a Value, code: &str) -> &'a Value {
    let found = report["findings"].as_array().unwrap().iter().find(|each| each["code"] == code);
    found.unwrap_or_else(|| panic!("no {code} in {report:#}"))
}

/// NCCL 1333
#[test]
fn a_variable_that_names_an_empty_gid_fails_unless_an_option_overrides_it() {
    for variable in ["NCCL_IB_GID_INDEX", "MC_GID_INDEX", "MORI_IB_GID_INDEX", "UCX_IB_GID_INDEX"] {
        let launch = with("a").env(variable, "3");
        let report = json(&launch, &["check"], 1);
        assert_eq!(codes(&report, "failure"), ["client_fails"]);
        assert_says(&report["findings"][0]["reason"], &format!("({variable}=3"));
        assert_eq!(report["findings"][0]["exports"], json!({variable: "1"}));
        json(&launch, &["check", "--gid-index", "1"], 0);
        json(&launch.env(variable, "1"), &["check"], 0);
    }
    let launch = with("a").env("NCCL_IB_GID_INDEX", "3");
    assert_says(&json(&launch, &["check", "--client", "mooncake"], 1), "NCCL_IB_GID_INDEX=3");
    json(&launch, &["check", "--client", " MORI "], 0);
}

#[test]
fn the_clients_files_count_and_the_environment_beats_them() {
    for (file, text, variable) in [
        (
            ".nccl.conf",
            "# ours\r\n\r\nNCCL_IB_GID_INDEX=3\r\nNCCL_IB_GID_INDEX=1\r\n",
            "NCCL_IB_GID_INDEX",
        ),
        (
            "ucx.conf",
            "UCX_IB_GID_INDEX=1\nUCX_IB_GID_INDEX = 3\n[Grace]\nCPU model=Grace\nUCX_IB_GID_INDEX=1",
            "UCX_IB_GID_INDEX",
        ),
    ] {
        let launch = with("a");
        std::fs::write(launch.path(file), text).unwrap();
        let home = launch.path("");
        let launch = launch.env("HOME", home);
        assert_says(&json(&launch, &["check"], 1), &format!("{variable}=3 in "));
        json(&launch.env(variable, "1"), &["check"], 0);
    }
}

#[test]
fn a_class_that_the_fabric_drops_fails_between_two_nodes_and_names_its_variable() {
    let dropping = || with("a:dropped_class=104");
    for variable in ["MORI_RDMA_TC", "MC_IB_TC"] {
        for report in two_nodes([&dropping(), &dropping().env(variable, "104")], &[], 1) {
            let failure = finding(&report, "client_fails");
            assert_says(&failure["reason"], &format!("{variable}=104"));
            assert_says(&failure["reason"], "It works with the traffic class 0");
        }
    }
    let overridden = || dropping().env("MORI_RDMA_TC", "104").env("MORI_IO_TC", "96");
    two_nodes([&overridden(), &overridden()], &[], 0);
}

#[test]
fn in_a_cluster_the_node_with_the_wrong_variable_is_blamed() {
    let job = Job::of(4);
    let mut ranks = job.ranks(&["a:dropped_class=104,b:dropped_class=104"; 4]);
    let last = ranks.pop().unwrap().env("MC_IB_TC", "104");
    ranks.push(last);
    let report = job.report(&ranks, &[], 1);
    let failures = [0, 1, 2, 3].map(|rank| codes(&report["nodes"][rank], "failure"));
    assert_eq!(failures, [vec![], vec![], vec![], vec!["client_fails"; 2]]);
    assert_eq!(report["nodes"][3]["findings"][0]["exports"], json!({"MC_IB_TC": "0"}));
}

#[test]
fn with_nothing_set_a_named_client_has_its_own_class_and_gid() {
    let dropping = || with("a:dropped_class=106");
    two_nodes([&dropping(), &dropping()], &[], 0);
    let [report, _] = two_nodes([&dropping(), &dropping()], &["--client", "nixl"], 1);
    assert_says(&report["findings"][0], "its default traffic class of 106");
    assert_eq!(report["findings"][0]["exports"], json!({"UCX_IB_TRAFFIC_CLASS": "0"}));
    two_nodes([&dropping(), &dropping()], &["--client", "nixl", "--traffic-class", "0"], 0);

    let dual_stack = with("a:private_address=1:ipv6_address=1");
    let note = json(&dual_stack, &["check"], 0);
    assert_says(finding(&note, "client_choice"), "Mooncake would use the GID 2001:db8::1");
    assert_eq!(finding(&note, "client_choice")["exports"], json!({"MC_GID_INDEX": "1"}));
    json(&dual_stack, &["check", "--client", "mooncake"], 1);
    json(&dual_stack, &["check", "--client", "mori,nixl,nccl"], 0);
}

/// Mooncake 1076
#[test]
fn a_client_that_does_without_relaxed_ordering_gets_its_own_speed_and_the_cause() {
    let host = || with("a:mbps=100:strict_mbps=30");
    let strict = || host().env("MC_IB_PCI_RELAXED_ORDERING", "0");
    json(&host(), &["check", "--bandwidth", "--client", "mooncake"], 0);
    let [of_two, _] = two_nodes([&strict(), &strict()], &["--bandwidth"], 1);
    for (report, cause) in [
        (json(&strict(), &["check", "--bandwidth"], 1), "by MC_IB_PCI_RELAXED_ORDERING=0"),
        (json(&host(), &["check", "--bandwidth", "--client", "mori"], 1), "no relaxed ordering"),
        (of_two, "by MC_IB_PCI_RELAXED_ORDERING=0"),
    ] {
        assert_eq!(codes(&report, "failure"), ["client_slow"]);
        assert_says(&report["findings"][0]["reason"], cause);
        assert!(report["pairs"][0]["bandwidth"]["write_gbps"].as_f64().unwrap() < 0.04);
    }
}

#[test]
fn a_need_that_is_unmet_fails_a_named_client_and_is_otherwise_a_note() {
    for (quirk, unfit, phrase) in [
        (
            "max_srq=0",
            &["nixl"][..],
            "NIXL cannot work here as it is: it needs shared receive queues",
        ),
        (
            "atomics_errno=22",
            &["mori", "nixl", "nccl"],
            "MORI cannot work here as it is: it needs the right to remote atomics",
        ),
    ] {
        let launch = with(&format!("a:{quirk}"));
        let report = json(&launch, &["check"], 0);
        assert_eq!(finding(&report, "client_need")["status"], "skipped");
        assert_says(&report["findings"], phrase);
        for client in ["mooncake", "mori", "nixl", "nccl"] {
            json(&launch, &["check", "--client", client], unfit.contains(&client).into());
        }
    }
}

#[test]
fn the_lines_to_export_keep_each_client_to_the_rails() {
    let mut layout = Layout::with_rails(2);
    layout.nics[2] += ":acs_status=4";
    let text = shim(&layout.launch(), &["check"]).ok().stdout;
    let lines =
        Vec::from_iter(text.lines().map(str::trim).filter(|line| line.starts_with("export ")));
    assert_eq!(lines.len(), 3, "{text}");
    json(&layout.launch(), &["check", "--client", "mori"], 0);
    for client in ["mooncake", "nixl", "nccl"] {
        let report = json(&layout.launch(), &["check", "--client", client], 1);
        assert_eq!(subjects(&report, "failure"), ["mlx5_2"]);
        assert_eq!(codes(&report, "warning"), ["client_choice"]);

        let script = format!("{}; exec \"$0\" check --json --client {client}", lines.join("; "));
        let finished =
            layout.launch().run("sh", &["-c", &script, product("dmabuf-shim").to_str().unwrap()]);
        assert!(!finished.ok().stdout.contains("client_choice"));
    }
}

#[test]
fn a_list_that_leaves_a_client_no_nic_fails_and_a_misread_number_warns() {
    for (variable, list) in
        [("UCX_NET_DEVICES", "a"), ("NCCL_IB_HCA", "^a"), ("MC_TE_FILTERS", "A")]
    {
        let report = json(&with("a").env(variable, list), &["check"], 1);
        assert_says(finding(&report, "client_fails"), &format!("{variable}={list} leaves"));
    }
    for (variable, phrase) in
        [("MC_IB_TC", "takes MC_IB_TC=0x68 for 0"), ("MORI_IO_TC", "does not accept")]
    {
        assert_says(
            finding(&json(&with("a").env(variable, "0x68"), &["check"], 0), "client_variable"),
            phrase,
        );
    }
    assert!(
        codes(&json(&with("a").env("NCCL_IB_TC", "0x68"), &["check"], 0), "warning").is_empty()
    );
}

/// Mooncake 3828
#[test]
fn a_client_that_crosses_rails_fails_where_they_are_isolated() {
    let isolated = || with("a:subnet=1,b:subnet=2");
    for (client, variable, value) in [
        ("mooncake", "MC_ENABLE_DEST_DEVICE_AFFINITY", "1"),
        ("mori", "MORI_IO_RAIL_AFFINITY", "1"),
    ] {
        let [report, _] = two_nodes([&isolated(), &isolated()], &["--client", client], 1);
        assert_eq!(finding(&report, "rails_isolated")["exports"], json!({variable: value}));
        let kept = || isolated().env(variable, value);
        two_nodes([&kept(), &kept()], &["--client", client], 0);
    }
    two_nodes([&isolated(), &isolated()], &["--client", "nccl"], 0);
}

#[test]
fn run_checks_as_the_client_and_on_the_nics_that_its_command_names() {
    let launch = with("a,b:acs_status=4,c:max_srq=0");
    let starts = |line: &str| {
        let arguments =
            [&["run", "--check", "--", "echo"], &Vec::from_iter(line.split(' '))[..]].concat();
        let finished = shim(&launch, &arguments);
        assert_eq!(finished.status.success(), !finished.stdout.is_empty());
        if finished.status.success() { Ok(()) } else { Err(finished.stderr) }
    };
    let sglang = "--disaggregation-mode prefill --disaggregation-ib-device";
    assert_eq!(starts(&format!("{sglang} a,c")), Ok(()));
    assert!(starts(&format!("{sglang} a,b")).unwrap_err().contains("cannot reach it"));
    assert!(starts(&format!("{sglang} a,mlx5_9")).unwrap_err().contains("names the NIC mlx5_9"));
    assert!(
        starts(&format!("{sglang} absent.json"))
            .unwrap_err()
            .contains("cannot read \"absent.json\"")
    );
    let of_nixl =
        starts(&format!("{sglang} a --disaggregation-transfer-backend nixl")).unwrap_err();
    assert!(of_nixl.contains("NIXL ignores") && of_nixl.contains("NIXL cannot work"), "{of_nixl}");
    let vllm = r#"--kv-transfer-config {"kv_connector":"MooncakeConnector","kv_connector_extra_config":{"device_name":"c"}}"#;
    assert_eq!(starts(vllm), Ok(()));
}
