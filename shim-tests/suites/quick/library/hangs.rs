//! Ways in which the shim could hang or abort its host. Each test is a small program in `shim-tests/fixtures/programs`.

use crate::loader::{Workshop, assert_rewrote, each_library_and_setup, passes, text};

#[test]
fn a_constructor_may_wait_for_a_thread_that_registers() {
    let workshop = Workshop::new();
    passes(workshop.program("load"), &[&text(workshop.library("joining_constructor", &[]))], 1);
}

#[test]
fn from_glibc_2_35_later_registrations_take_no_loader_lock() {
    let workshop = Workshop::new();
    passes(workshop.program("held_lock"), &[], 4);
}

#[test]
fn a_child_whose_loader_lock_is_orphaned_can_register() {
    let workshop = Workshop::new();
    passes(workshop.program("orphaned_lock"), &[], 1);
}

#[test]
fn a_runtime_that_is_loaded_between_two_forks_is_found() {
    let workshop = Workshop::new();
    passes(workshop.program("two_forks"), &[], 1);
}

#[test]
fn a_fork_handler_may_wait_for_a_registration() {
    let workshop = Workshop::new();
    let handler = workshop.library("fork_handler", &[]);
    let program = workshop.program("fork_once");
    each_library_and_setup(|launch, shim| {
        assert_rewrote(&launch.preload([shim, handler.clone()]).run(&program, &[]).ok(), 1);
    });
}

#[test]
fn a_cancellation_waits_for_the_registration() {
    let workshop = Workshop::new();
    let program = workshop.program("cancelled");
    each_library_and_setup(|launch, _| {
        assert_rewrote(&launch.env("MOCK_NICS", "slow:mapping_ms=100").run(&program, &[]).ok(), 1);
    });
}

#[test]
fn malloc_may_fail_at_any_point() {
    let workshop = Workshop::new();
    let program = workshop.program("no_memory");
    each_library_and_setup(|launch, _| {
        for successes in [0, 1, 2, 5, 11, 17, 29, 47] {
            let finished = launch.run(&program, &[&successes.to_string()]).ok();
            assert!(
                finished.stderr.contains("past the end of its allocation"),
                "{}",
                finished.stderr
            );
        }
    });
}
