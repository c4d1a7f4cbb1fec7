//! The ioctl hook on a real kernel, with bytes compared.

use endpoint::check::Target;
use libloading::os::unix::{Library, RTLD_NOW};
use serde_json::json;
use shim_tests::*;
use std::fs;

fn transfers_land(
    vendor: Vendor,
    entry: &str,
    register: impl for<'a> Fn(&'a Nic, usize, usize) -> Result<Region<'a>, Errno>,
) {
    let (nic, gpu) = first_nic_and_gpu(vendor);
    let buffer = buffer(&*gpu, 256 * KIB);
    let range = 33 * PAGE + 3000..40 * PAGE + 1001;
    let region = register(&nic, buffer.address() + range.start, range.len())
        .unwrap_or_else(|errno| panic!("registration failed: {errno}"));
    assert_right_bytes(&nic, Target::new(&buffer, range, &region));
    assert_traced(json!({"entry": entry, "nic": "rxe0", "route": "dmabuf", "outcome": "ok"}));
    assert_trace_length(1);
}

fn is_served(body: impl Fn(Vendor)) {
    each_setup_and_vendor(|launch, vendor| launch.scenario(|| body(vendor)));
    Launch::default()
        .without_shim()
        .scenario_fails("registration failed: EFAULT", || body(Vendor::Rocm));
}

#[test]
fn a_client_that_finds_the_verbs_with_dlsym() {
    is_served(|vendor| {
        transfers_land(vendor, "ioctl", |nic, address, length| {
            Region::plain(nic, Binding::Dlsym, address, length, ALL_RIGHTS)
        })
    });
}

#[test]
fn a_deepbound_plugin() {
    // Compiling is slow here, so the scenarios use the plugin that their parent has made.
    let plugin = "/dev/shm/libdeepbound.so";
    if !fs::exists(plugin).unwrap() {
        let workshop = Launch::bare();
        fs::copy(workshop.compile_library("deepbound", &["-l:libibverbs.so.1"]), plugin).unwrap();
    }
    type Register =
        extern "C" fn(*mut ibverbs_sys::ibv_pd, usize, usize) -> *mut ibverbs_sys::ibv_mr;
    is_served(|vendor| {
        // SAFETY: the plugin has no constructor, and this is its function's type.
        transfers_land(vendor, "ioctl", |nic, address, length| unsafe {
            let plugin = Library::open(Some(plugin), RTLD_NOW | libc::RTLD_DEEPBIND).unwrap();
            Region::returned(plugin.get::<Register>("register_memory").unwrap()(
                nic.pd, address, length,
            ))
        });
    });
}

#[test]
fn a_provider_that_has_no_dmabuf_verb() {
    // Soft-RoCE's own provider is such a one, without the guest's preload.
    let preloads = fs::read("/etc/ld.so.preload").unwrap();
    fs::write("/etc/ld.so.preload", "").unwrap();
    let outcome = std::panic::catch_unwind(|| {
        is_served(|vendor| {
            transfers_land(vendor, "ibv_reg_mr_iova2", |nic, address, length| {
                register_at(nic, address, length, ALL_RIGHTS)
            })
        });
    });
    fs::write("/etc/ld.so.preload", preloads).unwrap();
    outcome.unwrap();
}

#[test]
fn a_request_that_is_not_wholly_understood_gets_exactly_the_kernels_answer() {
    let workshop = Launch::bare();
    let program = workshop.compile("flawed_requests", "flawed_requests", &["-l:libibverbs.so.1"]);
    let expected = Launch::default().without_shim().run(&program, &["flawed"]).ok().stdout;
    assert!(expected.lines().count() > 300);
    for setup in Setup::ALL {
        let finished = Launch::default().set_up(setup).run(&program, &["flawed"]).ok();
        assert!(
            finished.stdout == expected
                && finished.trace.iter().flatten().all(|line| line["outcome"] == "failed")
        );
    }
    // The control: the request from which they are made is served.
    assert!(Launch::default().run(&program, &["sound"]).ok().stdout.starts_with("result 0"));
}

#[test]
fn under_a_seccomp_filter_that_kills_for_process_vm_readv() {
    let workshop = Launch::bare();
    let filter = workshop.compile("seccomp", "seccomp", &[]);
    let program = workshop.compile("flawed_requests", "flawed_requests", &["-l:libibverbs.so.1"]);
    for (mode, answer) in [("auto", "result 0"), ("off", "result -1, errno 14")] {
        let launch = Launch::default().mode(mode);
        let finished = launch.run(&filter, &[program.to_str().unwrap(), "sound"]).ok();
        assert!(finished.stdout.starts_with(answer), "{finished:?}");
    }
}
