//! Transfer bandwidth into a region that the shim made, and into one registered by hand.

use shim_tests::*;
use std::os::fd::AsRawFd;
use std::time::Instant;

const LENGTH: usize = 4 * MIB;
const ROUNDS: usize = 41;

fn main() {
    let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
    let (device, host) = (buffer(&*gpu, LENGTH), buffer(&Host, LENGTH));
    let (fd, offset) = gpu.export(&device).unwrap();
    let by_hand = Region::dmabuf(
        &nic,
        Binding::Linked,
        (fd.as_raw_fd(), offset),
        device.address(),
        LENGTH,
        ALL_RIGHTS,
    );
    let regions = [by_hand.unwrap(), register(&nic, &device, 0..LENGTH)];
    let (source, pair) =
        (register(&nic, &host, 0..LENGTH), QueuePair::connect(&nic, None, None).unwrap());

    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (region, rates) in regions.iter().zip(&mut rates) {
            let start = Instant::now();
            pair.run(
                Operation::Write,
                source.piece(host.address(), LENGTH),
                region.piece(device.address(), LENGTH),
            )
            .unwrap();
            rates.push(LENGTH as f64 / 1e6 / start.elapsed().as_secs_f64());
        }
    }
    let [by_hand, by_shim] = rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quartile| rates[quartile * ROUNDS / 4])
    });
    println!(
        "Bandwidth in MB/s, as quartiles: by hand {by_hand:.0?}, shim {by_shim:.0?}; {:.2}x",
        by_shim[1] / by_hand[1]
    );
}
