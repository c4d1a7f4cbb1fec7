//! Where the files under test, and what they run on, are.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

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

/// The tests preload the libraries instead of linking them, so cargo does not rebuild them.
/// Whoever sets `TEST_PRODUCT` has done that already.
fn is_up_to_date() -> bool {
    let is_built = ["TEST_PRODUCT", "TEST_SCENARIO"].iter().any(|name| env::var_os(name).is_some());
    let mut make = Command::new("make");
    make.args(["--silent", "quick-fixtures"]).current_dir(top());
    is_built || in_guest() || make.status().is_ok_and(|status| status.success())
}

/// A file in the checkout, which the make target of that name would have made.
pub fn made_by(target: &str, path: impl Into<PathBuf>) -> PathBuf {
    static IS_UP_TO_DATE: LazyLock<bool> = LazyLock::new(is_up_to_date);
    assert!(*IS_UP_TO_DATE, "the libraries under test could not be built: run `make test-quick`");
    let path = top().join(path.into());
    assert!(path.exists(), "{path:?} is missing: run `make {target}`");
    path
}

fn folder(variable: &str, default: &str) -> PathBuf {
    env::var_os(variable).unwrap_or(default.into()).into()
}

/// A file under test. `TEST_PRODUCT` names another build's folder.
pub fn product(name: &str) -> PathBuf {
    made_by("build", folder("TEST_PRODUCT", "target/release").join(name))
}

pub fn mock(name: &str) -> PathBuf {
    made_by("mocks planted", folder("TEST_MOCKS", "target/mocks").join(name))
}

pub fn emulator(name: &str) -> PathBuf {
    made_by("emulators", format!("target/emulators/{name}"))
}
