//! `--save` and `dmabuf-shim replay`.

use crate::cluster::Job;
use crate::{NO_P2PDMA, WithNics, assert_says, codes, json, node, shim, two_nodes};
use serde_json::Value;
use shim_tests::*;
use std::fs;
use std::path::Path;

const FORMS: [&[&str]; 3] = [&[], &["--json"], &["--prometheus"]];

/// Replays on a machine with no GPU, no NIC and another environment.
fn replay(record: &Path, form: &[&str]) -> Finished {
    let elsewhere = Launch::bare().env("KUBERNETES_SERVICE_HOST", "192.0.2.1").mode("always");
    shim(&elsewhere, &[&["replay", record.to_str().unwrap()], form].concat())
}

#[track_caller]
fn assert_replays_as(live: Finished, launch: &Launch, form: &[&str]) {
    let replayed = replay(&launch.path("record"), form);
    assert_eq!((replayed.status.code(), replayed.stdout), (live.status.code(), live.stdout));
}

#[test]
fn a_replay_prints_what_the_live_run_of_one_node_did() {
    for (launch, arguments) in [
        (node(Vendor::Cuda), &["check", "--bandwidth", "--size", "8M"][..]),
        (node(Vendor::Cuda).nics("a,b:acs_status=4"), &["check", "--expect-rails", "3"]),
        (node(Vendor::Cuda).nics("a:pkey_index=1").env("NCCL_IB_PKEY", "1"), &["check"]),
        (node(Vendor::Cuda).env("MOCK_GPUS", "0"), &["check"]),
        (node(Vendor::Rocm).host(NO_P2PDMA), &["check"]),
        (node(Vendor::Rocm).host(NO_P2PDMA).env("DMABUF_SHIM_LOG", "loud"), &["doctor"]),
    ] {
        for form in FORMS {
            assert_replays_as(
                shim(&launch, &[arguments, &["--save", "record"], form].concat()),
                &launch,
                form,
            );
        }
    }
}

#[test]
fn a_replay_prints_what_the_live_run_of_several_nodes_did() {
    let job = Job::of(3);
    let ranks = job.ranks(&["a,b", "a,b:drops=1", "a,b"]);
    for form in FORMS {
        assert_replays_as(
            job.run(&ranks, &[&["--save", "record"], form].concat(), 1),
            &ranks[0],
            form,
        );
    }
    assert!(!ranks[1].path("record").exists());

    for (live, launch) in
        two_nodes([&ranks[0], &ranks[1]], &["--save", "record"], 1).iter().zip(&ranks)
    {
        let replayed = replay(&launch.path("record"), &["--json"]).stdout;
        assert_eq!(&serde_json::from_str::<Value>(&replayed).unwrap(), live);
    }
}

fn record_of_format_1() -> String {
    fs::read_to_string(top().join("shim-tests/suites/quick/command/released/record-1.json"))
        .unwrap()
}

fn replay_text(text: impl AsRef<[u8]>, form: &[&str]) -> Finished {
    let launch = Launch::bare();
    fs::write(launch.path("record"), text).unwrap();
    replay(&launch.path("record"), form)
}

/// The file is of four ranks on mocks: an AMD node, a node with a dead rail, a healthy one, and one that never came.
#[test]
fn a_record_of_format_1_opens_whole_however_it_was_stored() {
    let saved = record_of_format_1();
    let edited = format!("\u{feff}\r\n{:#}\r\n", serde_json::from_str::<Value>(&saved).unwrap())
        .replace('\n', "\r\n");
    let with_a_newer_field = saved.replace(r#""is_active""#, r#""counters":{},"is_active""#);
    for text in [&saved, &edited, &with_a_newer_field] {
        let report: Value = serde_json::from_str(&replay_text(text, &["--json"]).stdout).unwrap();
        let failures = [0, 1, 2, 3].map(|rank| codes(&report["nodes"][rank], "failure"));
        assert_eq!(failures, [vec![], vec!["no_traffic"], vec![], vec!["node_absent"]]);
        assert_eq!(report["routes"].as_array().unwrap().len(), 6);
        assert!(report["nodes"][0]["pairs"][0]["bandwidth"]["write_gbps"].is_number());
    }
}

/// The file is of two nodes on mocks, with a baseline, on whose second rail the fabric drops MORI's traffic class.
#[test]
fn a_record_of_format_2_opens_whole() {
    let saved = top().join("shim-tests/suites/quick/command/released/record-2.json");
    let report: Value = serde_json::from_str(&replay(&saved, &["--json"]).stdout).unwrap();
    assert_eq!(codes(&report, "failure"), ["client_fails"]);
    assert_eq!(report["findings"][0]["exports"], serde_json::json!({"MORI_RDMA_TC": "0"}));
    assert_eq!(report["pairs"][1]["clients"]["mori"]["traffic_class"], 96);
}

#[test]
fn a_file_that_is_no_whole_record_gets_a_clear_error() {
    let saved = record_of_format_1();
    let report = json(&node(Vendor::Cuda), &["check"], 0).to_string();
    for (text, phrase) in [
        ("", "it is truncated"),
        (&saved[..saved.len() / 2], "it is truncated"),
        (&saved[..saved.len() - 2], "it is truncated"),
        (r#"{"dmabuf_shim_record": 99, "release": "9.0.0", "record": []}"#, "newer release 9.0.0"),
        (&report, "it is no record"),
        ("\x1f\u{8b}", "it is no record"),
        (&saved.replace(r#""rank":1"#, r#""rank":9"#), "it is damaged"),
        (&saved.replace(r#""name":"a""#, r#""name":"z""#), "it is damaged"),
        (&saved.replace(r#""cluster""#, r#""one_node""#), "it is damaged"),
    ] {
        let finished = replay_text(text, &[]);
        assert!(
            finished.status.code() == Some(2) && finished.stderr.contains(phrase),
            "{phrase}: {finished:?}"
        );
    }
    let launch = Launch::bare();
    fs::File::create(launch.path("huge")).unwrap().set_len(2 << 30).unwrap();
    for (file, phrase) in
        [("huge", "larger than 1 GiB"), ("/dev/zero", "no record"), ("absent", "cannot read")]
    {
        assert_says(&json(&launch, &["replay", file], 2), phrase);
    }
}

#[test]
fn text_in_a_record_puts_no_escape_code_on_the_terminal() {
    const CODES: &str = r"\u001b[2J\u009b2J\u0007\r";
    let mut text = record_of_format_1();
    for word in ["b", "n1", "completion status 12", "0000:00:03.0"] {
        text = text.replace(&format!("\"{word}\""), &format!("\"{word}{CODES}\""));
    }
    for form in FORMS {
        let finished = replay_text(&text, form);
        let output = finished.stdout + &finished.stderr;
        assert!(
            output.contains("[2J")
                && !output.contains(|each: char| each.is_control() && each != '\n'),
            "{output:?}"
        );
    }
    let newer = format!(r#"{{"dmabuf_shim_record": 99, "release": "{CODES}"}}"#);
    assert!(!replay_text(newer, &[]).stderr.contains('\x1b'));
}

#[test]
fn a_record_holds_no_secret_and_no_unrelated_variable() {
    let job = Job::of(1);
    let launch = job.rank(0, node(Vendor::Cuda).env("HF_TOKEN", "sesame").env("MC_IB_TC", "96"));
    job.run(std::slice::from_ref(&launch), &["--job-id", "sesame", "--save", "record"], 0);
    let saved = fs::read_to_string(launch.path("record")).unwrap();
    assert!(saved.contains(r#""MC_IB_TC":"96""#) && !saved.contains("sesame"));
}
