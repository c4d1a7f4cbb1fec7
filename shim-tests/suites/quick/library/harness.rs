//! The harness itself: it must not let a test pass for the wrong reason.

use shim_tests::*;
use std::time::Duration;

#[test]
#[should_panic(expected = "the program hung")]
fn a_hang_is_not_taken_for_a_crash() {
    let launch = Launch::bare().within(Duration::from_secs(1));
    launch.scenario_crashes(|| std::thread::sleep(Duration::MAX));
}

#[test]
fn the_default_setup_sets_none_of_the_shims_variables() {
    Launch::default().set_up(Setup::Default).scenario(|| {
        assert_eq!(std::env::vars().find(|(name, _)| name.starts_with("DMABUF_SHIM_")), None);
    });
}
