//! The command's child processes: they end with it, and nothing around them spoils a result.

use crate::{json, node};
use shim_tests::*;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

fn eventually<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(20), "never: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn assert_ends(pid: &str) {
    // A zombie has no command line either.
    let has_ended = || fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
    eventually("the process ended", || has_ended().then_some(()));
}

/// A copy of the command whose worker runs `for_a_case`, with `$real` the true worker.
pub fn with_worker(launch: &Launch, for_a_case: &str) -> std::path::PathBuf {
    with_worker_for(launch, "Case", for_a_case)
}

/// The same for each job that has this word.
pub fn with_worker_for(launch: &Launch, word: &str, for_that_job: &str) -> std::path::PathBuf {
    for name in ["dmabuf-shim", SHIM] {
        install_program(&product(name), &launch.path(name));
    }
    let real = product("dmabuf-shim-loopback");
    let source = launch.path("worker.sh");
    let script = format!(
        "#!/bin/sh\nreal={real:?}\ncase $1 in *{word}*) {for_that_job};; esac\nexec \"$real\" \"$1\"\n"
    );
    fs::write(&source, script).unwrap();
    install_program(&source, &launch.path("dmabuf-shim-loopback"));
    launch.path("dmabuf-shim")
}

#[test]
fn a_hung_case_ends_with_the_command() {
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let launch = node(Vendor::Cuda).env("MOCK_NICS", "mock0:freezes=1");
        let mut command = launch.command(with_worker(&launch, "echo $$ >pid"));
        let mut command = command.arg("check").stdout(Stdio::null()).spawn().unwrap();
        let read_pid =
            || fs::read_to_string(launch.path("pid")).ok().filter(|pid| pid.ends_with('\n'));
        let case = eventually("a case started", read_pid);
        // SAFETY: it takes integers, and the process is this test's child.
        unsafe { libc::kill(command.id() as i32, signal) };
        command.wait().unwrap();
        assert_ends(case.trim());
    }
}

#[test]
fn a_grandchild_neither_holds_the_command_up_nor_outlives_it() {
    let launch = node(Vendor::Cuda).within(Duration::from_secs(25));
    launch.run(with_worker(&launch, "sleep 60 & echo $! >>pids"), &["check"]).ok();
    fs::read_to_string(launch.path("pids")).unwrap().lines().for_each(assert_ends);

    let launch = node(Vendor::Cuda).within(Duration::from_secs(25));
    let hung = launch
        .run(with_worker(&launch, "exec >&- sleep 60"), &["check", "--timeout", "1", "--json"]);
    assert!(hung.stdout.contains("it hung, and was stopped"), "{hung:?}");
}

#[test]
fn an_unusable_tmpdir_or_an_ignored_sigchld_changes_nothing() {
    json(&node(Vendor::Cuda).env("TMPDIR", "/no/such/folder"), &["check"], 0);

    let launch = node(Vendor::Cuda);
    let mut command = launch.command(product("dmabuf-shim"));
    command.args(["run", "--check", "--", "grep", "SigIgn", "/proc/self/status"]);
    // SAFETY: the closure makes one system call.
    let ignoring = unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGCHLD, libc::SIG_IGN);
            Ok(())
        })
    };
    let output = ignoring.output().unwrap();
    let mask = String::from_utf8_lossy(&output.stdout).replace("SigIgn:", "");
    assert!(
        u64::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask & 1 << (libc::SIGCHLD - 1) != 0),
        "{output:?}"
    );
}
