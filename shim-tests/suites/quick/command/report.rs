//! `dmabuf-shim report`.

use crate::{assert_says, json, node, shim};
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use shim_tests::*;
use std::fs;
use std::io::Write;

/// Every later release must read this file whole, so it never changes.
const VERSION_1: &str = include_str!("trace-v1.jsonl");

fn report(trace: impl AsRef<[u8]>, status: i32) -> Value {
    let launch = Launch::bare();
    fs::write(launch.path("input"), trace).unwrap();
    json(&launch, &["report", "input"], status)
}

fn counts(rewritten: u64, plain: u64, repaired: u64, failed: u64) -> Value {
    json!({"rewritten": rewritten, "plain": plain, "repaired": repaired, "failed": failed})
}

fn line(number: usize) -> String {
    format!("{}\n", VERSION_1.lines().nth(number).unwrap())
}

#[test]
fn version_1_is_summed_up_by_process_nic_gpu_and_cause() {
    let micros = json!({"median": 61, "worst": 412});
    let expected = json!({
        "total": counts(1, 1, 1, 2),
        "by_process": {"41": counts(1, 0, 1, 0), "42": counts(0, 1, 0, 2)},
        "by_nic": {"erdma_0": counts(0, 0, 0, 1), "mlx5_0": counts(1, 0, 1, 0), "mlx5_1": counts(0, 1, 0, 1)},
        "by_gpu": {"cuda:1": counts(0, 1, 0, 1), "host": counts(0, 0, 0, 1), "rocm:0000:05:00.0": counts(1, 0, 1, 0)},
        "by_cause": {"memlock": counts(0, 0, 0, 1), "nic_unsupported": counts(0, 0, 0, 1)},
        "by_host": {"(unknown)": counts(1, 1, 1, 2)},
        "micros": micros,
        "micros_by_host": {"(unknown)": micros},
        "registered_again": 0, "skipped_lines": 0,
        "unreadable": [],
        "notes": [],
    });
    assert_eq!(report(VERSION_1, 1), expected);
    assert_eq!(report(format!("\u{feff}{}", VERSION_1.replace('\n', " \r\n\r\n  ")), 1), expected);
}

#[test]
fn a_stale_region_is_a_failure_and_no_registration_time() {
    let mut stale: Value = serde_json::from_str(&line(0)).unwrap();
    stale["outcome"] = "failed".into();
    stale["cause"] = "stale_region".into();
    stale["micros"] = 0.into();
    let sound = report(line(0), 0);
    let with_stale = report(format!("{}{stale}\n{stale}\n", line(0)), 1);
    assert_eq!(with_stale["by_cause"], json!({"stale_region": counts(0, 0, 0, 2)}));
    assert_eq!(
        (&with_stale["total"], &with_stale["micros"]),
        (&counts(1, 0, 0, 2), &sound["micros"])
    );
}

#[test]
fn a_stale_region_is_no_failure_once_its_process_has_registered_all_of_it_again() {
    let with = |changes: Value| {
        let mut record: Value = serde_json::from_str(&line(0)).unwrap();
        record["address"] = "0x1000".into();
        record["length"] = 0x2000.into();
        changes.as_object().unwrap().iter().for_each(|(name, value)| record[name] = value.clone());
        format!("{record}\n")
    };
    let stale = with(json!({"outcome": "failed", "cause": "stale_region"}));
    let first_half = with(json!({"length": 0x1000}));
    let second_half = with(json!({"address": "0x2000", "length": 0x1000}));
    let own = with(json!({"entry": "own_dmabuf"}));
    for again in [with(json!({})), format!("{second_half}{first_half}"), own.clone()] {
        let made_good = report(format!("{}{stale}{again}", line(0)), 0);
        assert_eq!(
            (&made_good["total"]["failed"], &made_good["registered_again"]),
            (&json!(0), &json!(1))
        );
    }
    assert_eq!(report(format!("{}{own}", line(0)), 0)["total"], counts(1, 0, 0, 0));
    for other in [
        first_half,
        with(json!({"pid": 1})),
        with(json!({"nic": "other"})),
        with(json!({"host": "other"})),
    ] {
        assert_eq!(report(format!("{stale}{other}"), 1)["total"]["failed"], 1);
    }
    let failed_wake = with(json!({"outcome": "failed", "cause": "stale_region", "errno": 16}));
    report(format!("{failed_wake}{}", with(json!({}))), 1);
}

#[test]
fn it_reads_what_the_library_writes_from_several_files() {
    let launch = node(Vendor::Cuda).env("DMABUF_SHIM_TRACE", "written");
    let program = launch.compile("register", "register", &[]);
    shim(&launch, &["run", program.to_str().unwrap()]).ok();
    assert_eq!(
        json(&launch, &["report", "written", "-", "written"], 0)["total"],
        counts(4, 0, 0, 0)
    );
}

#[test]
fn the_table_explains_causes_and_keeps_names_as_text() {
    let launch = Launch::bare();
    fs::write(launch.path("input"), VERSION_1.replace("mlx5_1", "odd\\u001b[31m\\t")).unwrap();
    let table = shim(&launch, &["report", "input"]).stdout;
    assert!(
        table.contains("memlock: it likely exceeds") && table.contains(r"NIC odd\u{1b}[31m\t"),
        "{table}"
    );
}

#[test]
fn torn_overlong_and_foreign_lines_are_counted_and_skipped() {
    let whole = line(0);
    let lines = [
        &whole[..70],
        "\n",
        &"x".repeat(20 * MIB),
        "\n",
        &whole,
        &whole.replace(":1,", ":2,"),
        "[]\n",
        &whole,
        &whole[..9],
    ];
    let report = report(lines.concat(), 0);
    assert_eq!((&report["total"], &report["skipped_lines"]), (&counts(2, 0, 0, 0), &json!(5)));
}

#[test]
fn when_nothing_was_rewritten_it_gives_the_likely_reasons() {
    for (trace, phrase) in [
        (String::new(), "RTLD_DEEPBIND"),
        (line(2), "does not prove that transfers reach the right bytes"),
        (line(3), "registration failed"),
    ] {
        assert_says(&report(trace, 1)["notes"], phrase);
    }
}

#[test]
fn an_unproven_offset_is_not_taken_for_working_peer_memory() {
    let mut unproven: Value = serde_json::from_str(&line(2)).unwrap();
    unproven["offset"] = json!(0);
    unproven["cause"] = json!("export_failed");
    let notes = &report(format!("{unproven}\n"), 1)["notes"];
    assert_says(notes, "could not prove its offset");
    assert!(!notes.to_string().contains("plain registration accepted"));
}

fn on(host: &str, line: &str) -> String {
    line.replace("\"pid\"", &format!("\"host\":{},\"pid\"", json!(host)))
}

#[test]
fn a_folder_of_hosts_keeps_equal_names_apart() {
    let launch = Launch::bare();
    fs::create_dir(launch.path("traces")).unwrap();
    let failed = line(0).replace("\"ok\"", "\"failed\"");
    for (name, text) in [
        ("a", on("a", &line(0))),
        ("b", on("b", &failed)),
        ("empty", "".into()),
        (".hidden", "?".into()),
    ] {
        fs::write(launch.path("traces").join(name), text).unwrap();
    }
    let report = json(&launch, &["report", "traces"], 1);
    let good = counts(1, 0, 0, 0);
    let bad = counts(0, 0, 0, 1);
    assert_eq!(report["by_host"], json!({"a": good, "b": bad}));
    assert_eq!(report["by_process"], json!({"a/41": good, "b/41": bad}));
    assert_eq!(report["by_nic"], json!({"a/mlx5_0": good, "b/mlx5_0": bad}));
    assert_eq!(report["by_gpu"]["b/rocm:0000:05:00.0"], bad);
    // A reader of one host's report finds the names that it always found.
    assert_eq!(json(&launch, &["report", "traces/a"], 0)["by_nic"], json!({"mlx5_0": good}));
}

#[test]
fn a_fleets_table_leads_with_the_failure_and_folds_the_rest() {
    let launch = Launch::bare();
    let mut trace = String::new();
    for (host, nic) in (0..64).flat_map(|host| (0..8).map(move |nic| (host, nic))) {
        let outcome = if (host, nic) == (41, 3) { "\"failed\"" } else { "\"ok\"" };
        let line = line(0).replace("mlx5_0", &format!("mlx5_{nic}")).replace("\"ok\"", outcome);
        trace += &on(&format!("n{host}"), &line);
    }
    fs::write(launch.path("input"), trace).unwrap();
    let [folded, whole] = [&[][..], &["--all"]]
        .map(|all| shim(&launch, &[&["report", "input"], all].concat()).stdout);
    for table in [&folded, &whole] {
        assert!(table.lines().nth(3).unwrap().starts_with("NIC n41/mlx5_3"), "{table}");
    }
    assert!(
        folded.lines().count() < 10 && folded.contains("63 of 64 hosts had no failure"),
        "{folded}"
    );
    assert!(whole.lines().count() > 64 * 9);
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn gzip_reads_like_plain_text_also_when_files_were_joined() {
    let (first, rest) = VERSION_1.split_at(line(0).len());
    assert_eq!(report([gzip(first), gzip(rest)].concat(), 1), report(VERSION_1, 1));
}

#[test]
fn an_unreadable_file_in_a_folder_is_named_and_hides_no_other() {
    let launch = Launch::bare();
    let packed = gzip(&line(0));
    let folder = launch.path("traces");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("a.txt"), "notes").unwrap();
    fs::write(folder.join("b.gz"), &packed[..20]).unwrap();
    std::os::unix::fs::symlink("nowhere", folder.join("c")).unwrap();
    fs::write(folder.join("d.gz"), &packed).unwrap();
    let report = json(&launch, &["report", "traces"], 1);
    assert_eq!(report["total"], counts(1, 0, 0, 0));
    for (index, name) in ["a.txt", "b.gz", "traces/c"].into_iter().enumerate() {
        assert_says(&report["unreadable"][index], name);
    }
}

#[test]
fn a_folder_with_no_trace_fails_and_one_process_that_registered_nothing_need_not() {
    let launch = Launch::bare();
    let arguments = ["report", "--failures-only", "traces"];
    fs::create_dir_all(launch.path("traces/inner")).unwrap();
    assert_says(&json(&launch, &arguments, 1)["unreadable"], "holds no trace file");
    fs::write(launch.path("traces/empty"), "").unwrap();
    assert_says(&json(&launch, &arguments, 1)["notes"], "did not reach the worker");
    fs::write(launch.path("traces/plain"), line(2)).unwrap();
    json(&launch, &arguments, 0);
}

#[test]
fn failures_only_accepts_a_node_that_rewrites_nothing() {
    for (trace, status) in [(line(2), 0), (String::new(), 1), (line(3), 1)] {
        let launch = Launch::bare();
        fs::write(launch.path("input"), trace).unwrap();
        json(&launch, &["report", "--failures-only", "input"], status);
    }
}

#[test]
fn a_file_with_no_readable_line_is_an_error_that_says_why() {
    let utf_16: Vec<u8> = line(0).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_says(&report(utf_16, 1)["error"], "in UTF-8");
    assert_says(&report(line(0).replace(":1,", ":2,"), 1)["error"], "it has format 2");
    assert_says(&report("x".repeat(MIB), 1)["error"], "longer than 16 KiB");
}

#[test]
fn one_long_name_does_not_pad_every_row() {
    let launch = Launch::bare();
    let many: String = (0..9000).map(|pid| line(0).replace(":41,", &format!(":{pid},"))).collect();
    fs::write(launch.path("input"), many + &line(0).replace("mlx5_0", &"n".repeat(16_000)))
        .unwrap();
    assert!(shim(&launch, &["report", "input"]).ok().stdout.len() < 2 * MIB);
}

#[test]
fn a_million_lines_fit_in_flat_memory() {
    let lines = "yes \"$1\" | head -n 1000000 | (ulimit -v 32768; exec \"$0\" report - --json)";
    let command = product("dmabuf-shim").display().to_string();
    let finished = Launch::bare().run("sh", &["-c", lines, &command, line(0).trim()]).ok();
    assert_eq!(
        serde_json::from_str::<Value>(&finished.stdout).unwrap()["total"],
        counts(1_000_000, 0, 0, 0)
    );
}

#[test]
fn however_a_trace_is_damaged_each_line_is_counted_or_skipped() {
    let edits = proptest::collection::vec(
        (any::<prop::sample::Index>(), 0..40usize, proptest::collection::vec(any::<u8>(), 0..4)),
        0..12,
    );
    let config = Config {
        cases: 50 * effort() as u32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&edits, |edits| {
        let mut trace = VERSION_1.as_bytes().to_vec();
        for (at, removed, inserted) in edits {
            let at = at.index(trace.len());
            trace.splice(at..trace.len().min(at + removed), inserted);
        }
        let lines =
            trace.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()).count()
                as u64;
        // The intact failure makes the exit status certain.
        let report = report([line(3).as_bytes(), &trace].concat(), 1);
        let counted: u64 =
            report["total"].as_object().unwrap().values().filter_map(Value::as_u64).sum();
        prop_assert_eq!(counted + report["skipped_lines"].as_u64().unwrap(), lines + 1);
        Ok(())
    });
    outcome.unwrap();
}
