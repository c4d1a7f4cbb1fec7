//! What the shim costs over a real kernel: in a host registration, and in bandwidth.

use shim_tests::*;
use std::cell::RefCell;
use std::env;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

const CYCLES: usize = 50;
const LENGTH: usize = 4 * MIB;

/// Runs the two in turn, and prints the quartiles of each in microseconds.
fn compare(name: &str, rounds: usize, sides: [&dyn Fn(); 2]) {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (work, times) in sides.iter().zip(&mut times) {
            let start = Instant::now();
            work();
            times.push(start.elapsed().as_secs_f64() * 1e6);
        }
    }
    let [baseline, shim] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quartile| times[quartile * rounds / 4])
    });
    println!(
        "{name}, in microseconds: baseline {baseline:.0?}, shim {shim:.0?}; {:.2}x",
        shim[1] / baseline[1]
    );
}

/// Registers and deregisters host memory a batch for each byte of input, and answers with a line.
fn serve_cycles() {
    let nic = first_nic();
    let host = buffer(&Host, MIB);
    let mut byte = [0];
    while io::stdin().read_exact(&mut byte).is_ok() {
        (0..CYCLES).for_each(|_| drop(register(&nic, &host, 0..MIB)));
        println!();
    }
}

/// In two processes, since every registration of a process with the shim passes one of its hooks.
fn compare_host_registration() {
    let sides = [false, true].map(|has_shim| {
        let mut command = Command::new(env::current_exe().unwrap());
        if !has_shim {
            command.env_remove("LD_PRELOAD");
        }
        let child = command.arg("cycles").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        RefCell::new(child.unwrap())
    });
    let batch = |side: &RefCell<Child>| {
        side.borrow_mut().stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        side.borrow_mut().stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    };
    let name = format!("Registering and deregistering 1 MiB of host memory {CYCLES} times");
    compare(&name, 401, [&|| batch(&sides[0]), &|| batch(&sides[1])]);
    sides.into_iter().for_each(|side| assert!(side.into_inner().wait().unwrap().success()));
}

fn main() {
    if env::args().len() > 1 {
        return serve_cycles();
    }
    compare_host_registration();

    let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
    let device = buffer(&*gpu, LENGTH);
    let host = buffer(&Host, LENGTH);
    let (fd, offset) = gpu.export(&device).unwrap();
    let by_hand = Region::dmabuf(
        &nic,
        Binding::Linked,
        (fd.as_raw_fd(), offset),
        device.address(),
        LENGTH,
        ALL_RIGHTS,
    )
    .unwrap();
    let by_shim = register(&nic, &device, 0..LENGTH);
    let source = register(&nic, &host, 0..LENGTH);
    let pair = QueuePair::looped(&nic).unwrap();
    let write = |region: &Region| {
        pair.run(
            Operation::Write,
            source.piece(host.address(), LENGTH),
            region.piece(device.address(), LENGTH),
        )
        .unwrap();
    };
    compare("Writing 4 MiB to GPU memory", 41, [&|| write(&by_hand), &|| write(&by_shim)]);
}
