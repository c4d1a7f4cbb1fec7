//! Every ioctl of the process passes the shim's hook, and none that is for another device may notice.

use crate::loader::{Workshop, each_library_and_setup};
use shim_tests::*;

#[test]
fn results_and_errno_are_the_kernels_also_in_a_signal_handler_and_before_any_constructor() {
    let workshop = Workshop::new();
    let program = workshop.program("ioctls");
    let early = workshop.library("ioctls", &["-DAS_CONSTRUCTOR"]);
    let expected = Launch::default().preload([early.clone()]).run(&program, &[]).ok().stdout;
    assert_eq!(expected.lines().count(), 3 * 10);
    each_library_and_setup(|launch, shim| {
        let finished = launch.preload([shim, early.clone()]).run(&program, &[]).ok();
        assert_eq!((&finished.stdout, finished.stderr.as_str()), (&expected, ""));
    });
}

#[test]
fn another_wrapper_gets_each_call_once_in_either_order() {
    let workshop = Workshop::new();
    let program = workshop.program("ioctls");
    let wrapper = workshop.library("ioctl_wrapper", &[]);
    let expected = Launch::default().preload([wrapper.clone()]).run(&program, &[]).ok().stdout;
    assert_eq!(expected.matches("wrapped").count(), 2 * 10);
    each_library_and_setup(|launch, shim| {
        assert_eq!(
            launch.preload([shim.clone(), wrapper.clone()]).run(&program, &[]).ok().stdout,
            expected
        );
        assert_eq!(
            Launch::default().preload([wrapper.clone(), shim]).run(&program, &[]).ok().stdout,
            expected
        );
    });
}
