//! A KV cache as Mooncake treats it: one buffer that every NIC registers, each from its own thread.

use crate::answer;
use crate::measure::{self, Meter, Stop, Transfer};
use diagnosis::Size;
use endpoint::check::{Failure, Target};
use endpoint::{Binding, Nic, Region};
use gpu_memory::Buffer;
use jobs::{CaseResult, GpuId, Link, Measurement};
use std::thread::{self, ScopedJoinHandle};

/// The cache starts this far into its allocation, so that a dropped offset shows.
const LEAD: usize = 1 << 20;
const WINDOW: usize = 16 << 10;
const GUARD: usize = 512;
const SPREAD: usize = 8;
const BOUNDARY: usize = 4 << 30;

/// Where the compared windows start: from end to end, and across and just past each 4 GiB.
fn places(size: usize) -> Vec<usize> {
    let last = size - WINDOW;
    let spread = (0..=SPREAD).map(|step| last * step / SPREAD);
    let boundaries =
        (BOUNDARY..size).step_by(BOUNDARY).flat_map(|at| [at - WINDOW / 2, at + WINDOW]);
    spread.chain(boundaries.map(|start| start.min(last))).collect()
}

pub fn run(
    id: GpuId,
    links: &[Link],
    size: usize,
    measurement: &mut Measurement,
) -> Result<CaseResult, Stop> {
    let nics = links.iter().map(|link| Nic::open(&link.nic)).collect::<Result<Vec<_>, _>>()?;
    let gpu = id.vendor.open(id.index)?;
    let allocation = Buffer::new(&*gpu, LEAD + size)?;
    let cache = allocation.part(LEAD..LEAD + size)?;
    measurement.allocation = allocation.length() as u64;

    let meter = Meter::start(Some(&*gpu), &cache.part(0..WINDOW)?)?;
    let register =
        |nic| Region::plain(nic, Binding::Linked, cache.address(), size, Nic::rights(nic));
    let regions = thread::scope(|scope| {
        let threads: Vec<_> = nics.iter().map(|nic| scope.spawn(move || register(nic))).collect();
        let wait = |(nic, thread): (&Nic, ScopedJoinHandle<_>)| {
            announce(nic, measurement);
            thread.join().expect("it does not panic")
        };
        nics.iter().zip(threads).map(wait).collect::<Result<Vec<_>, _>>()
    });
    let regions = regions.map_err(Stop::RefusedPlain)?;
    measurement.registered = true;
    meter.sample(measurement);

    for ((nic, link), region) in nics.iter().zip(links).zip(&regions) {
        announce(nic, measurement);
        let Some(pair) = measure::looped_pair(nic, link, nic.rights())? else { continue };
        for start in places(size) {
            let window = cache.part(start..start + WINDOW)?;
            let target = Target::new(&window, GUARD..WINDOW - GUARD, region);
            for transfer in Transfer::both_sides(nic) {
                transfer
                    .check(&pair, &target, &meter, measurement)
                    .map_err(|stop| placed(stop, start))?;
            }
        }
    }
    measurement.failed_on = None;
    Ok(if nics.iter().all(Nic::can_move_bytes) {
        CaseResult::DataOk
    } else {
        CaseResult::Registered
    })
}

/// Tells the command which NIC is at work, before that NIC has the chance to hang or crash.
fn announce(nic: &Nic, measurement: &mut Measurement) {
    measurement.failed_on = Some(nic.name.clone());
    answer(measurement);
}

fn placed(stop: Stop, start: usize) -> Stop {
    let Stop::Check(Failure::Mismatch(what)) = stop else { return stop };
    Stop::Check(Failure::Mismatch(format!("{} into the region, {what}", Size(start as u64))))
}
