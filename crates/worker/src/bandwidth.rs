//! Measures how fast RDMA reaches this node's GPU memory, and its host memory as the control.
//!
//! The other node posts the requests, from host memory of its own, so that each figure depends on
//! one GPU only. Then the nodes change places. A node that is alone plays both parts.

use crate::connection::{Connection, Shape};
use crate::flush::Flush;
use crate::measure::{self, Stop};
use crate::scratch::{Arrival, Layout, Scratch, remote_piece};
use crate::{answer, numa};
use anyhow::anyhow;
use endpoint::bandwidth::{DEPTH, QUEUE_PAIRS, Streamed};
use endpoint::{Nic, Operation};
use jobs::{Bandwidth, CaseResult, GpuId, Link, Measurement, Moved, OfferedMemory, Role};
use std::ops::Range;

const GUARD: usize = 128 << 10;
const STREAMED: Range<usize> = GUARD..GUARD + (4 << 20);

pub fn run(
    id: GpuId,
    link: &Link,
    role: Role,
    measurement: &mut Measurement,
) -> Result<CaseResult, Stop> {
    // Queues and host buffers land on the NUMA node of the CPU that first touches them.
    let is_near_the_nic = numa::move_near(&link.nic).is_some();
    let nic = Nic::open(&link.nic)?;
    let device = id.vendor.open(id.index)?;
    let rights = nic.rights() | measure::ordering(link, true);
    let layout = Layout { length: STREAMED.end + GUARD, registered: STREAMED, rights };
    let gpu = Scratch::new(&nic, Some(&*device), &layout)?;
    let host = Scratch::new(&nic, None, &layout)?;
    let staging = Scratch::new(&nic, None, &layout)?;
    measurement.registered = true;
    answer(measurement);

    let shape = Shape { queue_pairs: QUEUE_PAIRS, depth: DEPTH, is_looped: role == Role::Alone };
    let connection = Connection::open(&nic, link, shape, &host, &gpu)?;
    let their_staging = connection.swap_memory(staging.offer())?;
    let turns: &[Part] = match role {
        Role::First => &[Part::Target, Part::Poster],
        Role::Second => &[Part::Poster, Part::Target],
        Role::Alone => &[Part::Both],
    };
    let mut bandwidth = Bandwidth { is_near_the_nic, ..Bandwidth::default() };
    for &part in turns {
        let turn = Turn { connection: &connection, staging: &staging, their_staging, part };
        measurement.on_host_memory = true;
        let host_rates = turn.write_and_read(&host, connection.theirs.host, measurement)?;
        measurement.on_host_memory = false;
        let gpu_rates = turn.write_and_read(&gpu, connection.theirs.gpu, measurement)?;
        if part != Part::Poster {
            [bandwidth.host_write, bandwidth.host_read] = host_rates;
            [bandwidth.gpu_write, bandwidth.gpu_read] = gpu_rates;
        }
    }
    measurement.bandwidth = Some(bandwidth);
    Ok(CaseResult::DataOk)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    /// This node's memory is measured.
    Target,
    /// This node posts the requests.
    Poster,
    Both,
}

struct Turn<'a> {
    connection: &'a Connection<'a>,
    /// The host memory that this node's requests write from and read into.
    staging: &'a Scratch<'a>,
    their_staging: OfferedMemory,
    part: Part,
}

impl Turn<'_> {
    /// Gives the rates into and out of the target's memory, which is `ours` or `theirs`.
    fn write_and_read(
        &self,
        ours: &Scratch,
        theirs: OfferedMemory,
        measurement: &mut Measurement,
    ) -> Result<[f64; 2], Stop> {
        answer(measurement);
        let is_target = self.part != Part::Poster;
        let is_poster = self.part != Part::Target;
        let inwards = match self.connection.can_write {
            true => self.flow(is_poster, Operation::Write, self.staging, theirs)?,
            // With no RDMA write, the target fills its memory by reading.
            false => self.flow(is_target, Operation::Read, ours, self.their_staging)?,
        };
        if is_poster {
            Flush::new(&self.connection.pairs[0])?.run(remote_piece(theirs, &STREAMED))?;
        }
        self.connection.wait_for_the_other()?;
        if is_target {
            take_arrival(ours, self.their_staging.seed, inwards.covered)?;
        }
        let outwards = self.flow(is_poster, Operation::Read, self.staging, theirs)?;
        if is_poster {
            take_arrival(self.staging, theirs.seed, outwards.covered)?;
        }
        measurement.transfers += 2;
        Ok([inwards.gbps, outwards.gbps])
    }

    /// One stream of requests, which exactly one of the nodes posts.
    fn flow(
        &self,
        we_post: bool,
        operation: Operation,
        local: &Scratch,
        remote: OfferedMemory,
    ) -> Result<Moved, Stop> {
        self.connection.wait_for_the_other()?;
        let mut ours = None;
        if we_post {
            let from = local.piece(&STREAMED);
            let to = remote_piece(remote, &STREAMED);
            let Streamed { gbps, covered } =
                endpoint::bandwidth::measure(&self.connection.pairs, operation, from, to)?;
            ours = Some(Moved { gbps, covered });
        }
        let theirs = self.connection.swap_moved(ours)?;
        let moved = ours.or(theirs).filter(|moved| (1..=STREAMED.len()).contains(&moved.covered));
        Ok(moved.ok_or_else(|| anyhow!("the other node did not say what it moved"))?)
    }
}

/// Compares the buffer with what a flow has brought, and gives it its own pattern again.
fn take_arrival(buffer: &Scratch, seed: u64, covered: usize) -> Result<(), Stop> {
    let to = STREAMED.start..STREAMED.start + covered;
    buffer.verify(&[Arrival { seed, from: STREAMED.start, to }])?;
    Ok(buffer.refill()?)
}
