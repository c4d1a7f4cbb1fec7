//! What `dmabuf-shim status` shows of the shim's work in a running process. In a scenario, the process
//! asks about itself.

use crate::{assert_says, json, shim};
use diagnosis::statistics::{Counts, DESCRIPTION_AT, FILE_WORDS, FORMAT};
use serde_json::{Value, json};
use shim_tests::vmm::Reservation;
use shim_tests::*;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{env, fs, thread};

const BLOCK: usize = 2 * MIB;
const MW_BIND: u32 = 1 | 16;

/// A scenario has no make, so it is told where the command is.
fn with_command(launch: Launch) -> Launch {
    launch.env("COMMAND", product("dmabuf-shim"))
}

fn own_status(options: &[&str]) -> (bool, String) {
    let mut command = Command::new(env::var_os("COMMAND").unwrap());
    let output = command.arg("status").args(options).arg(std::process::id().to_string()).output();
    let output = output.unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

fn own_report(options: &[&str]) -> Value {
    serde_json::from_str(&own_status(&[options, &["--json"]].concat()).1).unwrap()
}

fn own() -> Value {
    own_report(&[])["processes"][0].take()
}

fn passes_strict() -> bool {
    own_status(&["--strict"]).0
}

/// The counts that are not named must be zero.
#[track_caller]
fn assert_total(named: Value) {
    let mut expected = json!(Counts::default());
    expected.as_object_mut().unwrap().extend(named.as_object().unwrap().clone());
    assert_eq!(own()["total"], expected);
}

#[test]
fn it_counts_live_regions_by_gpu_and_nic_whatever_is_done_about_stale_ones() {
    for (vendor, stale) in
        [(Vendor::Rocm, "revoke"), (Vendor::Cuda, "revoke"), (Vendor::Cuda, "off")]
    {
        let launch = Launch::default().env("MOCK_NICS", "a,b").env("DMABUF_SHIM_STALE", stale);
        with_command(launch).scenario(|| {
            let [a, b] = ["a", "b"].map(|name| Nic::open(name).unwrap());
            let gpus = [0, 1].map(|index| vendor.open(index).unwrap());
            let [first, second] = [0, 1].map(|index| buffer(&*gpus[index], BLOCK));
            let _on_a = [register(&a, &first, 0..MIB), register(&a, &first, MIB..BLOCK)];
            let _looked_up = Region::plain(&b, Binding::Dlvsym, second.address(), PAGE, 1).unwrap();
            drop(register(&b, &first, 0..BLOCK));

            let process = own();
            let pairs = process["pairs"].as_array().unwrap();
            let row = |pair: &Value| json!([pair["regions"], pair["bytes"], pair["rewritten"]]);
            let rows = Value::from_iter(pairs.iter().map(row));
            assert_eq!(rows, json!([[2, BLOCK, 2], [1, PAGE, 1], [0, 0, 1]]));
            assert_eq!([&pairs[0]["nic"], &pairs[2]["nic"]], ["a", "b"]);
            assert!(pairs[0]["gpu"] == pairs[2]["gpu"] && pairs[0]["gpu"] != pairs[1]["gpu"]);
            assert!(process["needed"] == "yes" && passes_strict());

            let pid = std::process::id();
            let gpu = &pairs[0]["gpu"];
            let series =
                format!("dmabuf_shim_process_regions{{gpu={gpu},nic=\"a\",pid=\"{pid}\"}} 2\n");
            assert!(own_status(&["--prometheus"]).1.contains(&series));
            assert!(own_status(&[]).1.contains("needs the shim"));
        });
    }
}

#[test]
fn a_refusal_fails_a_strict_call_until_its_whole_range_is_registered_on_that_nic() {
    for by_own_dmabuf in [false, true] {
        with_command(Launch::default().env("MOCK_NICS", "a,b")).scenario(|| {
            let [a, b] = ["a", "b"].map(|name| Nic::open(name).unwrap());
            let gpu = Vendor::Cuda.open(0).unwrap();
            let cache = buffer(&*gpu, BLOCK);
            for _ in 0..2 {
                assert!(register_at(&a, cache.address(), BLOCK, MW_BIND).is_err());
            }
            assert_total(json!({"refused": 2, "still_refused": 2}));
            assert_eq!(own()["last_cause"]["code"], "mw_bind");
            let (passes, text) = own_status(&[]);
            assert!(passes && text.contains("Turn memory windows off"), "{text}");

            let _others = [register(&b, &cache, 0..BLOCK), register(&a, &cache, 0..MIB)];
            assert!(!passes_strict());
            let dmabuf = gpu.export(&cache).unwrap().0;
            let location = (dmabuf.as_raw_fd(), MIB as u64);
            let _rest = match by_own_dmabuf {
                true => {
                    Region::dmabuf(&a, Binding::Linked, location, cache.address() + MIB, MIB, 1)
                        .unwrap()
                }
                false => register(&a, &cache, MIB..BLOCK),
            };
            assert!(passes_strict());
            let rewritten = 3 - u32::from(by_own_dmabuf);
            assert_total(
                json!({"refused": 2, "regions": 3, "bytes": 2 * BLOCK, "rewritten": rewritten}),
            );
        });
    }
}

#[test]
fn a_stale_vmm_region_fails_a_strict_call_until_it_is_registered_again() {
    for (vendor, stale) in
        [(Vendor::Rocm, "revoke"), (Vendor::Cuda, "revoke"), (Vendor::Cuda, "warn")]
    {
        with_command(Launch::default().env("DMABUF_SHIM_STALE", stale)).scenario(|| {
            let nic = first_nic();
            let memory = Reservation::new(vendor, BLOCK);
            memory.wake(0, BLOCK);
            let _old = register_at(&nic, memory.start, BLOCK, 1).unwrap();
            memory.unmap(0, BLOCK);
            assert!(passes_strict(), "a server that sleeps has no failure");

            memory.wake(0, BLOCK);
            let kept = usize::from(stale == "warn");
            assert_total(json!({"rewritten": 1, "stale": 1, "still_stale": 1, "regions": kept, "bytes": kept * BLOCK}));
            assert!(!passes_strict() && own()["last_cause"]["code"] == "stale_region");
            let _new = register_at(&nic, memory.start, BLOCK, 1).unwrap();
            assert!(passes_strict());
        });
    }
}

#[test]
fn a_region_on_freed_ordinary_memory_is_counted_and_is_no_failure() {
    with_command(Launch::default()).scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let cache = buffer(&*gpu, 4 * BLOCK);
        let _region = register(&nic, &cache, 0..BLOCK);
        drop(cache);
        assert_total(json!({"rewritten": 1, "freed": 1}));
        assert!(passes_strict());
    });
}

#[test]
fn it_says_whether_the_shim_was_needed() {
    for (mode, peer_memory, needed) in [("auto", "1", "no"), ("always", "1", "unknown")] {
        with_command(Launch::default().mode(mode).env("MOCK_PEER_MEMORY", peer_memory)).scenario(
            || {
                let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
                register_and_check(&nic, &buffer(&*gpu, MIB), 0..MIB);
                assert_eq!(own()["needed"], needed);
            },
        );
    }
    for (offset, corrected, needed) in [(0, 1, "yes"), (MIB, 0, "no")] {
        with_command(Launch::default()).scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
            let cache = buffer(&*gpu, 2 * BLOCK);
            let dmabuf = gpu.export(&cache).unwrap().0;
            let location = (dmabuf.as_raw_fd(), offset as u64);
            let _own =
                Region::dmabuf(&nic, Binding::Linked, location, cache.address() + MIB, MIB, 1)
                    .unwrap();
            assert_total(json!({"corrected": corrected, "regions": 1, "bytes": MIB}));
            assert_eq!(own()["needed"], needed);
        });
    }
}

fn has_statistics_mapped() -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains("shim-statistics")
}

#[test]
fn a_process_that_registers_only_host_memory_gets_no_file() {
    with_command(Launch::default()).scenario(|| {
        let (nic, _gpu) = first_nic_and_gpu(Vendor::Cuda);
        register_and_check(&nic, &buffer(&Host, MIB), 0..MIB);
        assert!(register_at(&nic, PAGE, PAGE, 1).is_err());
        assert!(!has_statistics_mapped() && open_files() == open_files_but_statistics());
        assert!(own()["statistics"] == "none_yet" && passes_strict());
    });
}

#[test]
fn what_happens_while_no_file_can_be_made_is_shown_once_one_can() {
    with_command(Launch::default()).scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let cache = buffer(&*gpu, MIB);
        let mut taken = take_every_descriptor();
        assert!(register_at(&nic, cache.address(), MIB, 1).is_err());
        taken.truncate(taken.len() - 4);
        drop(register(&nic, &cache, 0..PAGE));
        assert!(!has_statistics_mapped(), "the program's last descriptors are its own");
        drop(taken);
        drop(register(&nic, &cache, 0..PAGE));
        assert_total(json!({"refused": 1, "still_refused": 1, "rewritten": 2}));
    });
}

#[test]
fn a_forked_child_neither_shows_nor_changes_its_parents_statistics() {
    with_command(Launch::default()).scenario(|| {
        // CUDA claims no memory in a child, and ROCr does.
        let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
        let cache = buffer(&*gpu, MIB);
        let region = register(&nic, &cache, 0..MIB);
        assert!(holds_in_a_forked_child(|| {
            let starts_blank = own()["statistics"] == "none_yet";
            let _refused = register_at(&nic, cache.address(), MIB, MW_BIND);
            starts_blank && own()["total"]["refused"] == 1 && own()["total"]["rewritten"] == 0
        }));

        // The raw system call runs no fork handler.
        let mut status = -1;
        // SAFETY: no other thread is at work, and the child leaves without running any handler.
        unsafe {
            match libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) {
                0 => libc::_exit(deregister(region, Binding::Linked)),
                child => libc::waitpid(child as i32, &mut status, 0),
            };
        }
        assert_eq!(status, 0);
        assert_total(json!({"regions": 1, "bytes": MIB, "rewritten": 1}));
    });
}

#[test]
fn rising_counters_are_read_in_the_light_of_stale_regions() {
    const FOLDER: &str = "/sys/class/infiniband/mock0/ports/1/hw_counters";
    let counters = ["resp_remote_access_errors", "local_ack_timeout_err"];
    let files = counters.map(|name| format!("{FOLDER}/{name}"));
    with_command(Launch::default().host(files.iter().map(|file| (&**file, "7")))).scenario(|| {
        let while_rising = |file: &str| {
            let is_done = AtomicBool::new(false);
            thread::scope(|scope| {
                scope.spawn(|| {
                    for value in (8u64..).take_while(|_| !is_done.load(SeqCst)) {
                        fs::write("value", value.to_string()).unwrap();
                        fs::rename("value", format!("host{file}")).unwrap();
                    }
                });
                let rising = own_report(&["--watch", "1"])["rising"].take();
                is_done.store(true, SeqCst);
                assert_eq!(rising.as_array().unwrap().len(), 1, "{rising}");
                rising
            })
        };
        let nic = first_nic();
        let memory = Reservation::new(Vendor::Cuda, BLOCK);
        memory.wake(0, BLOCK);
        let _old = register_at(&nic, memory.start, BLOCK, 1).unwrap();
        assert_eq!(own_report(&[])["rising"], json!([]), "a total is no rise");
        assert_says(&while_rising(&files[0]), "none of these processes has a stale region");
        memory.remap(0, BLOCK).unwrap();
        assert_says(
            &while_rising(&files[0]),
            &format!("stale regions of process {}", std::process::id()),
        );
        assert_says(&while_rising(&files[1]), "Packets are lost");
    });
}

/// The program has started once it prints, and ends when it is dropped.
fn start(launch: &Launch, program: &Path, arguments: &[&str]) -> (Child, String) {
    let mut command = launch.command(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let pid = child.id().to_string();
    (child, pid)
}

#[test]
fn the_settings_in_force_are_shown_after_the_process_has_set_its_title() {
    let launch = Launch::default().mode(" ALWAYS\r").env("DMABUF_SHIM_STALE", "wran");
    let program = launch.compile("hold_regions", "server", &[]);
    for (regions, settings) in [
        ("0", Value::Null),
        ("1", json!({"DMABUF_SHIM_MODE": "always", "DMABUF_SHIM_STALE": "revoke"})),
    ] {
        let (_server, pid) = start(&launch, &program, &[regions, "0"]);
        assert_eq!(
            json(&Launch::bare(), &["status", &pid], 0)["processes"][0]["settings"],
            settings
        );
    }
}

#[test]
fn a_mode_that_is_off_is_seen_after_the_process_has_set_its_title() {
    let launch = Launch::default().mode("off");
    let (_server, pid) =
        start(&launch, &launch.compile("hold_regions", "server", &[]), &["1", "0"]);
    assert_eq!(json(&Launch::bare(), &["status", &pid], 1)["processes"][0]["off"], true);
}

#[test]
fn every_reading_is_whole_while_32_threads_register_and_while_the_process_is_killed() {
    let launch = Launch::default();
    let program = launch.compile("hold_regions", "server", &[]);
    let reader = Launch::bare();
    let mut readings_that_rose = 0;
    for round in 0..6 {
        let (mut server, pid) = start(&launch, &program, &["100", "32"]);
        let mut rewritten = 0;
        let mut read = || {
            let stdout = shim(&reader, &["status", "--json", &pid]).ok().stdout;
            let process = serde_json::from_str::<Value>(&stdout).unwrap()["processes"][0].take();
            if process["shim"] == "unknown" {
                return false;
            }
            let count = |name| process["total"][name].as_u64().unwrap();
            assert!((100..=132).contains(&count("regions")), "{process:#}");
            assert_eq!(count("bytes"), count("regions") * PAGE as u64);
            assert!(count("rewritten") >= rewritten);
            readings_that_rose += u32::from(rewritten > 0 && count("rewritten") > rewritten);
            rewritten = count("rewritten");
            true
        };
        assert!((0..4).all(|_| read()));
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(std::time::Duration::from_millis(7 * round));
                server.kill().unwrap();
            });
            while read() {}
        });
        server.wait().unwrap();
    }
    assert!(readings_that_rose > 0);
}

fn forged_file(format: u64, sequence: u64, length: Option<u64>, description: &str) -> Vec<u8> {
    let header = [format, sequence, length.unwrap_or(description.len() as u64)];
    let mut file = header.map(u64::to_ne_bytes).concat();
    file.resize(DESCRIPTION_AT * 8, 0xff);
    file.extend(description.bytes());
    file.resize(file.len().max(FILE_WORDS * 8), 0);
    file
}

#[test]
fn nothing_in_the_file_is_trusted() {
    let launch = Launch::default();
    let program = launch.compile("forged_statistics", "forger", &[]);
    let with_pairs =
        |pairs: Value| json!({"settings": {"\u{1b}[2J": "\n"}, "pairs": pairs}).to_string();
    let hostile = with_pairs(json!([["\u{1b}[2J", "../../../etc"], ["\"\n", "\u{9b}"]]));
    let too_many = with_pairs(json!(vec![["a", "b"]; 2000]));
    let too_long = with_pairs(json!([["a".repeat(50_000), "b"]]));
    for (file, arguments, reading) in [
        (forged_file(FORMAT, 2, None, &hostile), &["file"][..], "read"),
        (forged_file(FORMAT, 3, None, &hostile), &["file"], "read"),
        (forged_file(FORMAT + 1, 2, None, &hostile), &["file"], "newer_library"),
        (forged_file(FORMAT, 2, None, &hostile), &["file", "closed"], "unreadable"),
        (forged_file(FORMAT, 2, Some(u64::MAX), &hostile), &["file"], "unreadable"),
        (forged_file(FORMAT, 2, None, &too_many), &["file"], "unreadable"),
        (forged_file(FORMAT, 2, None, &too_long), &["file"], "unreadable"),
        (forged_file(FORMAT, 2, None, &"[".repeat(99_999)), &["file"], "unreadable"),
        (vec![1], &["file"], "unreadable"),
    ] {
        fs::write(launch.path("file"), file).unwrap();
        let (_forger, pid) = start(&launch, &program, arguments);
        let report = json(&Launch::bare(), &["status", "--strict", &pid], 1);
        assert_eq!(report["processes"][0]["statistics"], reading);
        for form in [&[][..], &["--prometheus"], &["--json"]] {
            let printed = shim(&Launch::bare(), &[&["status", &pid], form].concat()).ok().stdout;
            assert!(
                !printed.contains(|each: char| each.is_control() && each != '\n'),
                "{printed:?}"
            );
        }
    }
}

#[test]
fn a_library_that_keeps_no_statistics_is_not_taken_for_one_that_was_not_needed() {
    let launch = Launch::bare();
    let mut library = fs::read(product(SHIM)).unwrap();
    let label = diagnosis::statistics_label!().as_bytes();
    while let Some(at) = library.windows(label.len()).position(|bytes| bytes == label) {
        library[at] = b' ';
    }
    fs::write(launch.path(SHIM), library).unwrap();
    let older = launch.path(SHIM);
    let launch = launch.preload([older]);
    let (_shell, pid) = start(&launch, Path::new("sh"), &["-c", "echo; read line"]);
    let process = &json(&Launch::bare(), &["status", "--strict", &pid], 0)["processes"][0];
    assert_eq!([&process["statistics"], &process["needed"]], ["older_library", "unknown"]);
}
