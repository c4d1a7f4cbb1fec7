//! Runs part of a test in a process of its own, since a preload cannot be added to a running one.
//!
//! The child is this test program again. It runs the same test, passes over every scenario but the
//! one that it was started for, and exits at that one's end.

use crate::{Finished, Launch, Vendor};
use std::cell::Cell;
use std::os::unix::process::ExitStatusExt;
use std::{env, process, thread};

/// Not 0, which a child that found no test to run would also return.
const RAN_TO_THE_END: i32 = 42;

/// The configurations that most tests run in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setup {
    /// No variable is set, as for most users.
    Default,
    TracedAuto,
    TracedAlways,
}

impl Setup {
    pub const ALL: [Self; 3] = [Self::Default, Self::TracedAuto, Self::TracedAlways];
}

pub fn each_setup_and_vendor(test: impl Fn(Launch, Vendor)) {
    for setup in Setup::ALL {
        Vendor::ALL.into_iter().for_each(|vendor| test(Launch::default().set_up(setup), vendor));
    }
}

impl Launch {
    pub fn set_up(self, setup: Setup) -> Self {
        match setup {
            Setup::Default => self.env("TEST_TRACE_IS_CHECKED_ELSEWHERE", "yes"),
            Setup::TracedAuto => self.traced(),
            Setup::TracedAlways => self.traced().mode("always"),
        }
    }

    #[track_caller]
    pub fn scenario(self, body: impl FnOnce()) {
        scenario_of(|| self, body);
    }

    /// A control: shows that a scenario can fail, and for the stated reason.
    #[track_caller]
    pub fn scenario_fails(self, reason: &str, body: impl FnOnce()) {
        if let Some((number, Finished { status, stderr, .. })) = in_child(|| self, body) {
            let failed = status.code() != Some(RAN_TO_THE_END) && stderr.contains(reason);
            assert!(
                failed,
                "scenario {number} should fail with {reason:?}, but ended with {status}:\n{stderr}"
            );
        }
    }

    /// The mocks abort where a real runtime would dereference null.
    #[track_caller]
    pub fn scenario_crashes(self, body: impl FnOnce()) {
        if let Some((number, Finished { status, stderr, .. })) = in_child(|| self, body) {
            assert!(
                matches!(status.signal(), Some(libc::SIGSEGV | libc::SIGABRT)),
                "scenario {number} should crash, but ended with {status}:\n{stderr}"
            );
        }
    }
}

/// As [`Launch::scenario`], for a loop of hundreds. The launch is made only in the parent, since each
/// child would otherwise make and remove a scratch folder for every scenario before its own.
#[track_caller]
pub fn scenario_of(launch: impl FnOnce() -> Launch, body: impl FnOnce()) {
    if let Some((number, Finished { status, stderr, .. })) = in_child(launch, body) {
        assert_eq!(
            status.code(),
            Some(RAN_TO_THE_END),
            "scenario {number} ended with {status}:\n{stderr}"
        );
    }
}

fn in_child(launch: impl FnOnce() -> Launch, body: impl FnOnce()) -> Option<(u32, Finished)> {
    thread_local!(static SCENARIOS: Cell<u32> = const { Cell::new(0) });
    let number = SCENARIOS.replace(SCENARIOS.get() + 1);
    let Ok(wanted) = env::var("TEST_SCENARIO") else {
        let test = thread::current().name().expect("tests run on named threads").to_owned();
        let launch = launch().env("TEST_SCENARIO", number.to_string());
        return Some((
            number,
            launch.run(env::current_exe().unwrap(), &["--exact", &test, "--nocapture"]),
        ));
    };
    // An exit runs no destructor, which would leave a scratch folder behind.
    drop(launch);
    if wanted == number.to_string() {
        body();
        process::exit(RAN_TO_THE_END);
    }
    None
}

pub fn holds_in_a_forked_child(claim: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: the child only evaluates the claim, and leaves without running any handler.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(i32::from(!claim())),
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    status == 0
}
