//! One round between two nodes. Each writes into the other's memory and reads from it, and then
//! compares the whole of its own buffer. Host memory goes first, to tell the fabric from PCIe.

use crate::answer;
use crate::connection::{Connection, Shape};
use crate::flush::Flush;
use crate::measure::{self, Stop};
use crate::scratch::{Arrival, Layout, Scratch, remote_piece};
use endpoint::{Nic, Operation};
use jobs::{CaseResult, GpuId, Link, Measurement, OfferedMemory, Role};
use std::ops::Range;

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

pub fn run(id: GpuId, link: &Link, measurement: &mut Measurement) -> Result<CaseResult, Stop> {
    let nic = Nic::open(&link.nic)?;
    let device = id.vendor.open(id.index)?;
    let layout = layout(&nic, link);
    let gpu = Scratch::new(&nic, Some(&*device), &layout)?;
    let host = Scratch::new(&nic, None, &layout)?;
    measurement.registered = true;
    answer(measurement);

    let shape = Shape { queue_pairs: 1, depth: 1, is_looped: false };
    let connection = Connection::open(&nic, link, shape, &host, &gpu)?;
    measurement.on_host_memory = true;
    answer(measurement);
    exchange(&connection, &host, connection.theirs.host)?;
    measurement.on_host_memory = false;
    answer(measurement);
    exchange(&connection, &gpu, connection.theirs.gpu)?;
    measurement.transfers = 2;
    Ok(CaseResult::DataOk)
}

/// Moves host memory alone, which needs no GPU runtime and so starts at once.
pub fn experiment(
    link: &Link,
    role: Role,
    measurement: &mut Measurement,
) -> Result<CaseResult, Stop> {
    let nic = Nic::open(&link.nic)?;
    let host = Scratch::new(&nic, None, &layout(&nic, link))?;
    let shape = Shape { queue_pairs: 1, depth: 1, is_looped: role == Role::Alone };
    let connection = Connection::open(&nic, link, shape, &host, &host)?;
    measurement.on_host_memory = true;
    exchange(&connection, &host, connection.theirs.host).map(|()| CaseResult::DataOk)
}

fn layout(nic: &Nic, link: &Link) -> Layout {
    let rights = nic.rights() | measure::ordering(link, false);
    Layout { length: BUFFER, registered: WRITTEN_FROM.start..READ_INTO.end, rights }
}

fn exchange(connection: &Connection, ours: &Scratch, theirs: OfferedMemory) -> Result<(), Stop> {
    // If either node cannot write, each reads what the other would have written.
    let first = match connection.can_write {
        true => (Operation::Write, WRITTEN_FROM, WRITTEN_TO),
        false => (Operation::Read, WRITTEN_TO, WRITTEN_FROM),
    };
    connection.wait_for_the_other()?;
    for (operation, local, remote) in [first, (Operation::Read, READ_INTO, READ_FROM)] {
        connection.pairs[0].run(operation, ours.piece(&local), remote_piece(theirs, &remote))?;
    }
    connection.wait_for_the_other()?;
    Flush::new(&connection.pairs[0])?.run(remote_piece(theirs, &READ_INTO))?;
    connection.wait_for_the_other()?;
    let arrival = |from: Range<usize>, to| Arrival { seed: theirs.seed, from: from.start, to };
    ours.verify(&[arrival(WRITTEN_FROM, WRITTEN_TO), arrival(READ_FROM, READ_INTO)])
}
