//! The modes, the log and the trace.

use serde_json::json;
use shim_tests::*;

/// Two rewrites, two refusals for one cause, and a host registration.
fn mixed_work() {
    let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
    let device = buffer(&*gpu, 2 * PAGE);
    let host = buffer(&Host, PAGE);
    for length in [PAGE, PAGE, 0, 0] {
        let _is_checked_by_the_caller = register_at(&nic, device.address() + 16, length, 1);
    }
    register(&nic, &host, 0..PAGE);
}

#[test]
fn modes_ignore_case_and_space() {
    // Plain attempts: `auto` makes one for each call, and `always` none for the two that it rewrites.
    let cases = [
        ("", 5, 2),
        (" Auto\r\n", 5, 2),
        ("1", 5, 2),
        ("on", 5, 2),
        ("ALWAYS ", 3, 2),
        ("Off", 5, 0),
        (" 0", 5, 0),
    ];
    for (value, plain, rewritten) in cases {
        Launch::default().traced().mode(value).scenario(|| {
            mixed_work();
            assert_eq!((VERBS.calls("plain"), VERBS.calls("dmabuf")), (plain, rewritten));
            assert_eq!((log().len(), trace().len()), if rewritten == 0 { (0, 0) } else { (2, 4) });
        });
    }
}

#[test]
fn an_unknown_value_gets_one_warning_and_the_default() {
    Launch::default().mode("some\ntimes").env("DMABUF_SHIM_REPAIR", "x".repeat(100_000)).scenario(
        || {
            mixed_work();
            let mode =
                r#"DMABUF_SHIM_MODE="some\ntimes" is not one of auto, always, off. Using auto."#;
            assert_logged(&[mode, "is not one of on, off. Using on.", "registered", "empty"]);
            assert!(log()[1].len() < 200);
        },
    );
}

#[test]
fn log_levels() {
    let rewrite = "registered 4 KiB of CUDA memory at 0x";
    let refusal = "cannot register 0 B of CUDA memory at 0x";
    let cases: [(&str, &[&str]); 5] = [
        ("OFF", &[]),
        ("0", &[]),
        ("warn", &[rewrite, refusal]),
        ("Info", &[rewrite, rewrite, refusal, refusal]),
        (
            "debug",
            &[
                "found a GPU runtime",
                rewrite,
                rewrite,
                refusal,
                refusal,
                "plain registration accepted 4 KiB of host memory",
            ],
        ),
    ];
    for (level, lines) in cases {
        Launch::default().env("DMABUF_SHIM_LOG", level).scenario(|| {
            mixed_work();
            assert_logged(lines);
        });
    }
}

#[test]
fn auto_asks_no_runtime_about_memory_that_registers() {
    Launch::default().env("DMABUF_SHIM_TRACE", "off").scenario(|| {
        let (nic, _gpu) = first_nic_and_gpu(Vendor::Cuda);
        register(&nic, &buffer(&Host, PAGE), 0..PAGE);
        assert_eq!(CUDA.calls("cuPointerGetAttributes"), 0);
        assert!(!std::fs::exists("off").unwrap());
    });
}

#[test]
fn a_trace_line_has_exactly_the_documented_fields() {
    Launch::default().traced().env("MOCK_NICS", "odd\"name\\").scenario(|| {
        mixed_work();
        let mut line = trace().remove(0);
        assert!(line["micros"].take().is_u64() && line["address"].take().as_str().unwrap().ends_with("010"));
        let age = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64 - line["time"].take().as_u64().unwrap();
        assert!(age < 60_000_000);
        let expected = json!({
            "version": 1, "pid": std::process::id(), "entry": "ibv_reg_mr_iova2", "nic": "odd\"name\\", "gpu": "cuda:0",
            "address": null, "length": 4096, "offset": 16, "route": "dmabuf", "outcome": "ok", "cause": null, "errno": null,
            "micros": null, "host": host_name(), "time": null,
        });
        assert_eq!(line, expected);
    });
}

fn host_name() -> String {
    String::from_utf8(std::process::Command::new("uname").arg("-n").output().unwrap().stdout)
        .unwrap()
        .trim()
        .into()
}

#[test]
fn the_traces_path_expands_host_and_process() {
    Launch::default().env("DMABUF_SHIM_TRACE", "100%-%h-%p").scenario(|| {
        mixed_work();
        assert_eq!(
            read_trace(format!("100%-{}-{}", host_name(), std::process::id()).as_ref()).len(),
            4
        );
    });
}

#[test]
fn a_relative_trace_stays_put_when_the_program_changes_directory() {
    Launch::default().env("DMABUF_SHIM_TRACE", " My Trace.jsonl\r\n").scenario(|| {
        let start = std::env::current_dir().unwrap();
        mixed_work();
        std::env::set_current_dir("/").unwrap();
        mixed_work();
        assert_eq!(read_trace(&start.join("My Trace.jsonl")).len(), 8);
    });
}

#[test]
fn a_word_for_on_or_off_is_not_taken_for_the_traces_name() {
    for (value, is_meant_as_on) in
        [("1", true), ("TRUE", true), ("on", true), ("false", false), (" No", false)]
    {
        Launch::default().env("DMABUF_SHIM_TRACE", value).scenario(|| {
            mixed_work();
            assert!(!std::fs::exists(value.trim()).unwrap());
            assert_logged(&["is no path", "registered", "empty"][usize::from(!is_meant_as_on)..]);
        });
    }
}

#[test]
fn a_trace_path_that_names_a_descriptor_is_refused() {
    for path in ["/dev/fd/77", "/proc/self/fd/77", "link"] {
        Launch::default().env("DMABUF_SHIM_TRACE", path).scenario(|| {
            let programs_own = tempfile::tempfile().unwrap();
            std::os::unix::fs::symlink("/dev/fd/77", "link").unwrap();
            // SAFETY: nothing in this process uses that number.
            unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&programs_own), 77) };
            mixed_work();
            assert_eq!(programs_own.metadata().unwrap().len(), 0);
            assert_logged(&["can mean another file in each process", "registered", "empty"]);
        });
    }
}

#[test]
fn the_trace_may_go_to_standard_output_or_error() {
    let workshop = crate::loader::Workshop::new();
    let program = workshop.program("register");
    for (path, expected) in
        [("/dev/stdout", [2, 0]), ("/dev/stderr", [0, 2]), ("/dev/fd/2", [0, 2])]
    {
        let Finished { stdout, stderr, .. } =
            Launch::default().env("DMABUF_SHIM_TRACE", path).run(&program, &[]).ok();
        let records = |text: &str| {
            text.lines()
                .filter(|line| serde_json::from_str::<serde_json::Value>(line).is_ok())
                .count()
        };
        assert_eq!([records(&stdout), records(&stderr)], expected);
    }
}
