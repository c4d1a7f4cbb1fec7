//! One round between two nodes. Each writes into the other's GPU memory and reads from it, and
//! then compares the whole of its own buffer.

use crate::answer;
use crate::measure::{self, Stop};
use anyhow::{Context, Result, anyhow};
use endpoint::check::{Failure, pattern};
use endpoint::{Binding, Nic, Operation, Piece, Region};
use gpu_memory::Buffer;
use jobs::{CaseResult, GpuId, Link, Measurement, Offer, Step};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

const BUFFER: usize = 4 << 20;
const PART: usize = 128 << 10;

/// The parts of each side's buffer, with untouched bytes between them.
const fn part(index: usize) -> Range<usize> {
    let start = (1 << 20) + 0x1200 + 2 * index * PART;
    start..start + PART
}
const WRITTEN_FROM: Range<usize> = part(0);
const WRITTEN_TO: Range<usize> = part(1);
const READ_FROM: Range<usize> = part(2);
const READ_INTO: Range<usize> = part(3);
const REGISTERED: Range<usize> = WRITTEN_FROM.start..READ_INTO.end;

/// Gives the command this node's step, and waits for the other node's. The command keeps the time.
fn swap(ours: Step) -> Result<Step> {
    let mut command = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    writeln!(command, "{}", serde_json::json!(ours))?;
    let theirs = io::stdin().lines().next().context("the other node did not go on")?;
    Ok(serde_json::from_str(&theirs?)?)
}

pub fn run(id: GpuId, link: &Link, measurement: &mut Measurement) -> Result<CaseResult, Stop> {
    let nic = Nic::open(&link.nic)?;
    let gpu = id.vendor.open(id.index)?;
    let (buffer, seed) = (Buffer::new(&*gpu, BUFFER)?, RandomState::new().hash_one(id.index));
    buffer.write(0, &pattern(seed, BUFFER))?;
    let start = buffer.address() + REGISTERED.start;
    let region = Region::plain(&nic, Binding::Linked, start, REGISTERED.len(), nic.rights())
        .map_err(Stop::RefusedPlain)?;
    measurement.registered = true;
    answer(measurement);

    let mut pair = measure::queue_pair(&nic, link)?;
    let (iova, rkey) = (buffer.address() as u64, region.mr().rkey);
    let ours =
        Offer { address: pair.address, iova, rkey, seed, can_write: nic.abilities.can_write };
    let Step::Offer(theirs) = swap(Step::Offer(ours))? else {
        return Err(anyhow!("the other node made no offer").into());
    };
    let Offer { address, iova, rkey, .. } = theirs;
    pair.connect_to(address, nic.rights())?;
    answer(measurement);
    swap(Step::Ready)?;

    // Each node reads what the other would have written, if either cannot write.
    let first = match ours.can_write && theirs.can_write {
        true => (Operation::Write, WRITTEN_FROM, WRITTEN_TO),
        false => (Operation::Read, WRITTEN_TO, WRITTEN_FROM),
    };
    for (operation, local, remote) in [first, (Operation::Read, READ_INTO, READ_FROM)] {
        let local = region.piece(buffer.address() + local.start, PART);
        let remote = Piece { iova: iova.wrapping_add(remote.start as u64), rkey, ..local };
        pair.run(operation, local, remote)
            .map_err(|error| Stop::Check(Failure::Transfer(error)))?;
        measurement.transfers += 1;
        answer(measurement);
    }
    swap(Step::Ready)?;
    match first_fault(&buffer.read(0, BUFFER)?, seed, theirs.seed) {
        Some(fault) => Err(Stop::Check(Failure::Mismatch(fault.into()))),
        None => Ok(CaseResult::DataOk),
    }
}

fn first_fault(found: &[u8], our_seed: u64, their_seed: u64) -> Option<&'static str> {
    let (mut expected, theirs) = (pattern(our_seed, BUFFER), pattern(their_seed, BUFFER));
    expected[WRITTEN_TO].copy_from_slice(&theirs[WRITTEN_FROM]);
    expected[READ_INTO].copy_from_slice(&theirs[READ_FROM]);
    let parts = [
        (WRITTEN_TO, "the GPU does not hold the bytes that the peer wrote"),
        (READ_INTO, "the GPU does not hold the bytes that were read from the peer"),
        (0..BUFFER, "bytes outside the transfers changed"),
    ];
    let wrong = parts.into_iter().find(|(part, _)| found[part.clone()] != expected[part.clone()]);
    wrong.map(|(_, fault)| fault)
}
