//! The host's own tools: programs that merely inherit the preload, allocators and checkers.

use crate::loader::{Workshop, assert_rewrote, each_library_and_setup, rewritten, text};
use shim_tests::*;
use std::path::PathBuf;
use std::process::Command;

fn system_library(name: &str) -> PathBuf {
    let found = Command::new("cc").arg(format!("-print-file-name={name}")).output().unwrap();
    PathBuf::from(String::from_utf8(found.stdout).unwrap().trim()).canonicalize().expect(name)
}

#[test]
fn bystanders_behave_as_without_the_shim() {
    make("system-tools");
    let python = text(cached("tools/bin", "python"));
    let scripts = [
        ("for n in 1 2 3; do (echo $n) | cat; done; exit 7", 7),
        ("git init -q . && echo text >file && git add file && git write-tree && git log", 128),
        ("echo 'int main(void) { return 3; }' | gcc -x c -O2 - && sha256sum a.out && ./a.out", 3),
        (
            "\"$0\" -c 'import ssl, ctypes, numpy; print(ssl.OPENSSL_VERSION, ctypes.CDLL(\"libm.so.6\").ilogb, numpy.eye(9).sum())' | sed 's/0x.*>//'",
            0,
        ),
    ];
    for (script, status) in scripts {
        let run = |shims: &[&str]| {
            let launch = Launch::bare()
                .traced()
                .preload(shims.iter().map(|shim| product(shim)))
                .env("DMABUF_SHIM_LOG", "debug")
                .mode("nonsense");
            let finished = launch.run("bash", &["-o", "pipefail", "-c", script, &python]);
            assert!(!launch.path("trace").exists());
            (finished.status.code(), finished.stdout, finished.stderr)
        };
        let expected = run(&[]);
        assert!(expected.0 == Some(status) && !expected.1.is_empty(), "{expected:?}");
        assert_eq!([run(&[SHIM]), run(&[DLSYM_SHIM])], [expected.clone(), expected]);
    }
}

#[test]
fn jemalloc_and_address_sanitizer_in_both_orders() {
    make("system-tools");
    let workshop = Workshop::new();
    let program = workshop.program("register");
    for allocator in ["libjemalloc.so.2", "libasan.so"].map(system_library) {
        for is_first in [true, false] {
            each_library_and_setup(|launch, shim| {
                let order =
                    if is_first { [allocator.clone(), shim] } else { [shim, allocator.clone()] };
                // ASan refuses to start behind any other preload unless it is told to.
                let launch = launch
                    .preload(order)
                    .env("ASAN_OPTIONS", "verify_asan_link_order=0:detect_leaks=0");
                assert_rewrote(&launch.run(&program, &[]).ok(), 2);
            });
        }
    }
}

#[test]
fn a_seccomp_filter_that_kills_for_process_vm_readv_is_not_set_off() {
    let workshop = Workshop::new();
    let filter = workshop.program("seccomp");
    let program = text(workshop.program("ioctls"));
    let expected = Launch::default().without_shim().run(&filter, &[&program]).ok().stdout;
    for mode in ["off", "auto"] {
        assert_eq!(Launch::default().mode(mode).run(&filter, &[&program]).ok().stdout, expected);
    }
}

#[test]
fn clean_under_valgrind() {
    make("system-tools");
    let workshop = Workshop::new();
    let suppressions = format!(
        "--suppressions={}",
        text(top().join("shim-tests/fixtures/programs/valgrind.supp"))
    );
    let options = [
        "-q",
        "--error-exitcode=9",
        "--fair-sched=yes",
        "--leak-check=full",
        "--errors-for-leak-kinds=definite",
        "--show-leak-kinds=definite",
        &suppressions,
    ];
    let program = text(workshop.program("churn"));
    for (shim, mode) in [(SHIM, "auto"), (DLSYM_SHIM, "always")] {
        let launch = Launch::default().traced().preload([product(shim)]).mode(mode);
        let finished = launch.run("valgrind", &[&options[..], &[&program, "3"]].concat()).ok();
        assert!(rewritten(&finished) > 0 && !finished.stderr.contains("=="), "{}", finished.stderr);
    }
}

#[test]
fn a_host_registration_in_auto_adds_no_system_call_and_nothing_starts_a_thread() {
    make("system-tools");
    let workshop = Workshop::new();
    let host_only = text(workshop.program("allocations"));
    let with_gpu = text(workshop.program("register"));
    let calls = |launch: Launch, program: &[&str]| launch.run("strace", program).ok().stderr;
    let per_hundred = |launch: fn() -> Launch| {
        calls(launch(), &[&host_only, "101"]).lines().count()
            - calls(launch(), &[&host_only, "1"]).lines().count()
    };
    assert_eq!(per_hundred(Launch::default), per_hundred(|| Launch::default().without_shim()));
    let made = calls(Launch::default(), &[&with_gpu]);
    assert!(!made.lines().any(|call| call.starts_with("clone")), "{made}");
}
