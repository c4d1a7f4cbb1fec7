//! Ways in which other interposers have broken their hosts. Each test is a small program in
//! `shim-tests/fixtures/programs`, run under both libraries in every setup.

use shim_tests::*;
use std::path::PathBuf;

pub fn each_library_and_setup(test: impl Fn(Launch, PathBuf)) {
    for shim in [SHIM, DLSYM_SHIM].map(product) {
        for setup in Setup::ALL {
            test(Launch::default().set_up(setup).preload([shim.clone()]), shim.clone());
        }
    }
}

/// Holds the programs that a test compiles.
pub struct Workshop(Launch);

impl Workshop {
    pub fn new() -> Self {
        Self(Launch::bare())
    }

    pub fn program(&self, source: &str) -> PathBuf {
        self.0.compile(source, source, &[])
    }

    pub fn library(&self, source: &str, options: &[&str]) -> PathBuf {
        self.0.compile_library(source, options)
    }

    pub fn plugin(&self, name: &str, id: u32, options: &[&str]) -> String {
        let fixed =
            ["-shared", "-Wl,--version-script,plugin.map,--no-as-needed", &format!("-DID={id}")];
        text(self.0.compile("plugin", name, &[&fixed, options].concat()))
    }
}

pub fn text(path: PathBuf) -> String {
    path.into_os_string().into_string().unwrap()
}

pub fn passes(program: PathBuf, arguments: &[&str], rewrites: usize) {
    each_library_and_setup(|launch, _| {
        assert_rewrote(&launch.run(&program, arguments).ok(), rewrites)
    });
}

/// With no trace, the log shows only the first rewrite.
#[track_caller]
pub fn assert_rewrote(finished: &Finished, times: usize) {
    assert_eq!(finished.stderr.contains("through dma-buf"), times > 0, "{finished:?}");
    if finished.trace.is_some() {
        assert_eq!(rewritten(finished), times);
    }
}

pub fn rewritten(finished: &Finished) -> usize {
    let trace = finished.trace.as_ref().expect("the launch is traced");
    trace.iter().filter(|line| is_rewrite(line)).count()
}

pub fn is_rewrite(line: &serde_json::Value) -> bool {
    line["route"] == "dmabuf" && line["outcome"] == "ok"
}

#[test]
fn pseudo_handles_are_answered_for_the_caller() {
    let workshop = Workshop::new();
    let local = workshop.plugin("local.so", 1, &[]);
    let third = workshop.plugin("third.so", 3, &[]);
    let second = workshop.plugin("second.so", 2, &[&third]);
    let program = workshop.program("caller");
    passes(program.clone(), &[&local, &second], 0);
    // The control: a hook that is an ordinary call.
    let naive = Launch::default().preload([workshop.library("dlvsym_wrapper", &[])]);
    assert!(naive.run(program, &[&local, &second]).stderr.contains("not so"));
}

#[test]
fn repeated_look_ups_are_not_recursion() {
    let workshop = Workshop::new();
    passes(workshop.program("repeated"), &[], 0);
}

#[test]
fn only_exact_names_and_known_versions_are_substituted_whatever_the_shim_is_called() {
    let workshop = Workshop::new();
    let program = workshop.program("exact_names");
    let plugin = workshop.plugin("plugin.so", 1, &["-DOWN_VERB"]);
    each_library_and_setup(|launch, shim| {
        let renamed = launch.path("renamed.so");
        std::fs::copy(shim, &renamed).unwrap();
        launch.preload([renamed]).run(&program, &[&plugin]).ok();
    });
}

#[test]
fn dlerror_and_errno_are_as_without_the_shim() {
    let workshop = Workshop::new();
    let program = workshop.program("dlerror");
    let expected = Launch::default().without_shim().run(&program, &[]).ok().stdout;
    assert_eq!(expected.matches("undefined symbol: pending").count(), 4);
    each_library_and_setup(|launch, _| {
        let finished = launch.run(&program, &[]).ok();
        assert_eq!(finished.stdout, expected);
        assert_rewrote(&finished, 2);
    });
}

#[test]
fn a_plugin_keeps_its_runpath() {
    let workshop = Workshop::new();
    workshop.plugin("libsibling.so", 2, &[]);
    passes(
        workshop.program("runpath"),
        &[&workshop.plugin("plugin.so", 1, &["-Wl,-rpath,$ORIGIN"])],
        0,
    );
}

#[test]
fn look_ups_and_host_registrations_allocate_nothing() {
    let workshop = Workshop::new();
    let program = workshop.program("allocations");
    let expected = Launch::default().without_shim().run(&program, &["100"]).ok().stdout;
    each_library_and_setup(|launch, _| {
        assert_eq!(launch.run(&program, &["100"]).ok().stdout, expected)
    });
}

#[test]
fn calls_before_the_shims_constructor_inside_dlopen_and_at_exit() {
    let workshop = Workshop::new();
    let constructor = workshop.library("constructor", &[]);
    let program = workshop.program("register");
    each_library_and_setup(|launch, shim| {
        assert_rewrote(&launch.preload([shim, constructor.clone()]).run(&program, &[]).ok(), 3)
    });
    passes(workshop.program("late_calls"), &[&text(constructor)], 4);
}

#[test]
fn two_copies_of_the_shim_rewrite_once() {
    let workshop = Workshop::new();
    let program = workshop.program("register");
    for other in [SHIM, DLSYM_SHIM] {
        each_library_and_setup(|launch, shim| {
            let copy = launch.path("copy.so");
            std::fs::copy(product(other), &copy).unwrap();
            assert_rewrote(&launch.preload([shim, copy]).run(&program, &[]).ok(), 2);
        });
    }
}

#[test]
fn a_local_plugin_is_served_but_a_deepbound_one_that_brings_libibverbs_escapes() {
    let workshop = Workshop::new();
    let host = workshop.program("plugin_host");
    let plugin = text(workshop.library("linked_plugin", &[&text(mock("verbs/libibverbs.so.1"))]));
    passes(host.clone(), &[&plugin], 1);
    each_library_and_setup(|launch, _| {
        let finished = launch.run(&host, &[&plugin, "deepbind"]);
        assert!(finished.stderr.contains("not so: region"), "{finished:?}");
        assert_rewrote(&finished, 0);
    });
}

#[test]
fn each_domain_goes_to_its_own_libibverbs() {
    let workshop = Workshop::new();
    passes(
        workshop.program("two_libibverbs"),
        &[&text(mock("verbs-bundled/libibverbs-1de1263b.so.1.14.48.0"))],
        8,
    );
}

#[test]
fn runtimes_come_and_go_under_any_name() {
    let workshop = Workshop::new();
    let program = workshop.program("runtime_lifecycle");
    let names = [
        ("rocm-7.0/libhsa-runtime64.so.1", "libhsa-runtime64.so"),
        ("rocm-7.0/libhsa-runtime64.so.1", "libhsa-runtime64-0a1b2c3d.so.1.18.0"),
        ("cuda/libcuda.so.1", "libcuda.so.580.178.04"),
    ];
    for (runtime, name) in names {
        std::fs::copy(mock(runtime), workshop.0.path(name)).unwrap();
        passes(program.clone(), &[&text(workshop.0.path(name))], 3);
    }
}

#[test]
fn other_preloads_still_get_their_calls_in_either_order() {
    let workshop = Workshop::new();
    let program = workshop.program("register");
    for (source, calls) in [("verb_wrapper", 2), ("dlsym_wrapper", 1), ("dlvsym_wrapper", 1)] {
        let wrapper = workshop.library(source, &[]);
        for shim in [SHIM, DLSYM_SHIM].map(product) {
            for order in [[shim.clone(), wrapper.clone()], [wrapper.clone(), shim]] {
                let finished =
                    Launch::default().traced().preload(order.clone()).run(&program, &[]).ok();
                assert_eq!(
                    (finished.stdout.matches("wrapped").count(), rewritten(&finished)),
                    (calls, 2),
                    "{order:?}"
                );
            }
        }
    }
}
