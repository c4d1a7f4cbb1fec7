//! What `run` says of torch_memory_saver. `make test-frameworks` runs the released savers themselves.

use crate::shim;
use shim_tests::*;
use std::fs;
use std::os::unix::fs::symlink;

const PACKAGES: &str = "venv/lib/python3.12/site-packages";
const SERVER: [&str; 3] = ["-m", "sglang.launch_server", "--enable-memory-saver"];

/// A virtual environment on the path, whose Python does nothing.
fn with_saver(version: &str) -> Launch {
    let launch = Launch::bare().host([]);
    let metadata = launch.path(PACKAGES).join(format!("torch_memory_saver-{version}.dist-info"));
    let programs = launch.path("venv/bin");
    [&metadata, &programs].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    symlink("/bin/true", programs.join("python")).unwrap();
    launch.env("PATH", programs).env("HOME", "/nonexistent").env("PYTHONPATH", "")
}

fn warning(launch: &Launch, program: &str, arguments: &[&str]) -> String {
    shim(launch, &[&["run", "--", program], arguments].concat()).ok().stderr
}

#[track_caller]
fn assert_names_both_cures(warning: &str, finding: &str) {
    for phrase in [finding, "torch_memory_saver>=0.0.10", "dmabuf-shim enable"] {
        assert!(warning.contains(phrase), "{phrase:?} is not in {warning:?}");
    }
}

#[test]
fn sglangs_option_gets_a_warning_only_with_an_old_saver() {
    for program in ["python", "venv/bin/python"] {
        for version in ["0.0.8", "0.0.9.post1", "0.0.10rc1"] {
            let said = warning(&with_saver(version), program, &SERVER);
            assert_names_both_cures(&said, &format!("Version {version} is installed"));
        }
        for version in ["0.0.10", "0.0.10.post1", "0.0.11+cu13", "0.1"] {
            assert_eq!(warning(&with_saver(version), program, &SERVER), "");
        }
    }
    assert_eq!(warning(&with_saver("0.0.9"), "python", &SERVER[..2]), "");
}

#[test]
fn a_shell_may_start_any_python_so_the_version_is_unknown() {
    let said =
        warning(&with_saver("0.0.10"), "/bin/sh", &["-c", &format!("python {}", SERVER.join(" "))]);
    assert_names_both_cures(&said, "version here is unknown");
}

#[test]
fn a_preloaded_saver_gets_a_warning_only_if_it_is_old() {
    let preloading = |version| {
        let launch = with_saver(version);
        let saver = launch.path(PACKAGES).join("torch_memory_saver_hook_mode_preload.abi3.so");
        fs::copy(mock("libmock_host.so"), &saver).unwrap();
        warning(&launch.env("LD_PRELOAD", saver), "python", &[])
    };
    assert_names_both_cures(&preloading("0.0.9"), "fails to load");
    assert_eq!(preloading("0.0.10"), "");
}

#[test]
fn an_enabled_shim_leaves_nothing_to_warn_of() {
    let launch = with_saver("0.0.9");
    fs::copy(product(SHIM), launch.path(SHIM)).unwrap();
    // The path is relative, since the list cannot hold a space that the scratch folder's may have.
    let launch = launch.host([("/etc/ld.so.preload", SHIM)]);
    assert_eq!(warning(&launch, "python", &SERVER), "");
}
