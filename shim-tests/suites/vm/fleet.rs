//! `enable` and `status` on a whole machine, which only the guest may be used for.

use serde_json::Value;
use shim_tests::*;
use std::os::unix::process::CommandExt;
use std::process::Command;

fn shim(arguments: &[&str]) -> Finished {
    assert!(in_guest(), "this changes /etc/ld.so.preload");
    Launch::bare().run(product("dmabuf-shim"), arguments)
}

/// As Ray starts its workers: none of the launch line's variables reach it.
fn result_of_a_scrubbed_worker() -> Value {
    let job = r#"{"Case": {"case": "shim_linked", "gpu": {"vendor": "cuda", "index": 0}, "size": 65536,
        "link": {"nic": "rxe0", "patience": {"secs": 20, "nanos": 0}}}}"#;
    let mut worker = Command::new(product("dmabuf-shim-loopback"));
    // These stand for the GPU and for soft-RoCE's dma-buf verb.
    worker
        .arg(job)
        .env_clear()
        .env("LD_LIBRARY_PATH", mock("cuda"))
        .env("MOCK_UDMABUF", "/dev/udmabuf");
    let answers = String::from_utf8(worker.output().unwrap().stdout).unwrap();
    serde_json::from_str::<Value>(answers.lines().last().unwrap()).unwrap()["result"].take()
}

#[test]
fn a_worker_with_a_scrubbed_environment_is_served_while_the_shim_is_enabled() {
    let before = result_of_a_scrubbed_worker();
    shim(&["enable"]).ok();
    let during = result_of_a_scrubbed_worker();
    shim(&["disable"]).ok();
    assert_eq!(
        [before, during, result_of_a_scrubbed_worker()],
        ["REG_FAILED", "DATA_OK", "REG_FAILED"]
    );
}

#[test]
fn status_finds_who_holds_a_nic_and_calls_what_it_cannot_read_unknown() {
    let _nic = first_nic();
    let pid = std::process::id();
    let finished = shim(&["status", "--json"]);
    let found = &serde_json::from_str::<Value>(&finished.stdout).unwrap()["processes"];
    assert_eq!((finished.status.code(), found.as_array().unwrap().len()), (Some(1), 1));
    assert_eq!((&found[0]["pid"], &found[0]["shim"]), (&pid.into(), &"absent".into()));

    let copy = "/dev/shm/dmabuf-shim";
    install_program(&product("dmabuf-shim"), copy.as_ref());
    let as_nobody =
        Command::new(copy).args(["status", &pid.to_string()]).uid(65534).output().unwrap();
    assert!(
        String::from_utf8_lossy(&as_nobody.stdout).contains("unknown  Permission denied"),
        "{as_nobody:?}"
    );
}

#[test]
fn status_says_when_no_process_holds_a_nic_and_a_strict_call_then_fails() {
    assert!(shim(&["status"]).ok().stdout.contains("Nothing was checked"));
    assert_eq!(shim(&["status", "--strict"]).status.code(), Some(1));
}
