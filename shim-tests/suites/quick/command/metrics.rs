//! `--prometheus`, as Prometheus's own checker reads it.

use crate::{WithNics, node, shim};
use serde_json::json;
use shim_tests::*;
use std::fs;
use std::process::Command;

const PROMTOOL: &str = ".cache/prometheus/usr/bin/promtool";

const HOSTILE: &str = "a\"b\\c\nd} 1";
const ESCAPED: &str = r#""a\"b\\c\nd} 1""#;

#[track_caller]
pub fn metrics(launch: &Launch, arguments: &[&str], status: i32) -> String {
    let finished = shim(launch, &[arguments, &["--prometheus"]].concat());
    assert_eq!(finished.status.code(), Some(status), "{finished:?}");
    assert_promtool_accepts(launch);
    assert!(
        finished
            .stdout
            .lines()
            .all(|line| line.starts_with("# ") || line.starts_with("dmabuf_shim_"))
    );
    finished.stdout
}

/// Checks what the launch has printed last.
#[track_caller]
pub fn assert_promtool_accepts(launch: &Launch) {
    let mut promtool = Command::new(made_by(PROMTOOL, PROMTOOL));
    let input = fs::File::open(launch.path("stdout")).unwrap();
    let checked = promtool.args(["check", "metrics"]).stdin(input).output().unwrap();
    assert!(checked.status.success(), "{checked:?}");
}

#[test]
fn check_gives_its_verdict_even_when_it_cannot_run() {
    let passed = metrics(&node(Vendor::Cuda).nics(HOSTILE), &["check"], 0);
    assert!(
        passed.contains("\ndmabuf_shim_check_pass 1\n")
            && passed.contains(&format!("nic={ESCAPED},verdict=\"pass\"}} 1")),
        "{passed}"
    );
    for broken in [("MOCK_NICS", "mock0:attach_errno=524"), ("MOCK_GPUS", "0")] {
        assert!(
            metrics(&node(Vendor::Cuda).env(broken.0, broken.1), &["check"], 1)
                .contains("\ndmabuf_shim_check_pass 0\n")
        );
    }
}

#[test]
fn report_keeps_hostile_names_as_labels() {
    let launch = Launch::bare();
    let names = format!("\"host\":{0},\"nic\":{0}", json!(HOSTILE));
    fs::write(
        launch.path("input"),
        include_str!("trace-v1.jsonl").replace("\"nic\":\"erdma_0\"", &names),
    )
    .unwrap();
    let text = metrics(&launch, &["report", "input"], 1);
    let line = format!(
        "dmabuf_shim_registrations_total{{host={ESCAPED},nic={ESCAPED},result=\"failed\"}} 1\n"
    );
    assert!(text.contains(&line), "{text}");
}

#[test]
fn names_that_join_to_the_same_text_stay_apart() {
    let launch = Launch::bare();
    let line = include_str!("trace-v1.jsonl").lines().next().unwrap();
    let ends = [("node1", "1mlx"), ("node11", "mlx")];
    let lines =
        ends.map(|(host, nic)| line.replace(r#""mlx5_0""#, &format!(r#""{nic}","host":"{host}""#)));
    fs::write(launch.path("input"), lines.join("\n")).unwrap();
    let text = metrics(&launch, &["report", "input"], 0);
    for (host, nic) in ends {
        let series = format!("{{host=\"{host}\",nic=\"{nic}\",result=\"rewritten\"}} 1\n");
        assert!(text.contains(&series), "{text}");
    }
}
