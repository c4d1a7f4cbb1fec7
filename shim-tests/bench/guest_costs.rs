//! What the shim costs over a real kernel: in a host registration, and in bandwidth.

use shim_tests::*;
use std::os::fd::AsRawFd;
use std::time::Instant;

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

fn main() {
    let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
    let (device, host) = (buffer(&*gpu, LENGTH), buffer(&Host, LENGTH));

    type Verb = unsafe extern "C" fn(
        *mut ibverbs_sys::ibv_pd,
        usize,
        usize,
        usize,
        u32,
    ) -> *mut ibverbs_sys::ibv_mr;
    // SAFETY: the type is the verb's own. The default library does not hook dlsym.
    let verbs = [Binding::Dlsym, Binding::Linked]
        .map(|binding| unsafe { binding.find::<Verb>(c"ibv_reg_mr_iova2", c"") }.unwrap());
    let cycle = |verb: Verb| {
        // SAFETY: the domain is live, and the range is allocated.
        let region = unsafe {
            Region::returned(verb(nic.pd, host.address(), MIB, host.address(), ALL_RIGHTS))
        };
        drop(region.unwrap());
    };
    compare(
        "Registering and deregistering 1 MiB of host memory",
        2001,
        [&|| cycle(verbs[0]), &|| cycle(verbs[1])],
    );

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
    let (by_shim, source) = (register(&nic, &device, 0..LENGTH), register(&nic, &host, 0..LENGTH));
    let pair = QueuePair::connect(&nic, None, None).unwrap();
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
