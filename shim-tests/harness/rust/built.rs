//! Where the files under test, and what they run on, are.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

pub const SHIM: &str = "libdmabuf_shim.so";
pub const DLSYM_SHIM: &str = "libdmabuf_shim_dlsym.so";

/// Found from the running test, so that a copy of the tree works on another machine.
pub fn top() -> PathBuf {
    let test = env::current_exe().unwrap();
    test.ancestors()
        .find(|folder| folder.join("shim-tests").is_dir())
        .expect("the test is inside the checkout")
        .into()
}

pub fn in_guest() -> bool {
    env::var_os("MOCK_UDMABUF").is_some()
}

/// How many times longer than usual the searches and soaks run.
pub fn effort() -> u64 {
    env::var("TEST_EFFORT").map_or(1, |effort| effort.parse().expect("TEST_EFFORT is a number"))
}

/// Has make bring a target up to date, once in this process.
///
/// The tests preload the libraries instead of linking them, so cargo does not rebuild them. Whoever
/// sets `TEST_PRODUCT` has made everything already, and so has the parent of a scenario.
pub fn make(target: &str) {
    static MADE: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());
    let is_set = |name| env::var_os(name).is_some();
    if is_set("TEST_PRODUCT") || is_set("TEST_SCENARIO") || in_guest() {
        return;
    }
    let run_make = || {
        // Test runners such as nextest start a process for each test.
        let lock = File::create(top().join("target/make.lock")).unwrap();
        lock.lock().unwrap();
        let status = Command::new("make").args(["--silent", target]).current_dir(top()).status();
        status.is_ok_and(|status| status.success())
    };
    let is_made = *MADE.lock().unwrap().entry(target.into()).or_insert_with(run_make);
    assert!(is_made, "`make {target}` failed");
}

/// A file in the checkout, which this make target brings up to date.
pub fn made_by(target: &str, path: impl Into<PathBuf>) -> PathBuf {
    make(target);
    let path = top().join(path.into());
    assert!(path.exists(), "{path:?} is missing: run `make {target}`");
    path
}

/// A download in `.cache/NAME`, or a path within it.
pub fn cached(name: &str, path: &str) -> PathBuf {
    made_by(&format!(".cache/{name}/installed"), format!(".cache/{name}/{path}"))
}

fn folder(variable: &str, default: &str) -> PathBuf {
    env::var_os(variable).unwrap_or(default.into()).into()
}

/// A file under test. `TEST_PRODUCT` names another build's folder.
pub fn product(name: &str) -> PathBuf {
    made_by("build-debug", folder("TEST_PRODUCT", "target/debug").join(name))
}

pub fn mock(name: &str) -> PathBuf {
    made_by("mocks", folder("TEST_MOCKS", "target/mocks").join(name))
}

/// A build of the library that drops the dma-buf offset.
pub fn planted_shim() -> PathBuf {
    made_by("planted", folder("TEST_MOCKS", "target/mocks").join("planted").join(SHIM))
}

pub fn emulator(name: &str) -> PathBuf {
    made_by("emulators", format!("target/emulators/{name}"))
}
