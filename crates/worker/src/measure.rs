//! What the jobs that move bytes share: the transfers, the counters, and the answer.

use crate::answer;
use crate::flush::Flush;
use anyhow::Result;
use diagnosis::{Errno, FailedRegistration, Refusal};
use endpoint::check::{Failure, Target};
use endpoint::{
    Binding, Nic, NotConnected, Operation, QueuePair, RELAXED_ORDERING, Region, TransferError,
};
use gpu_memory::{Buffer, Gpu, Host, Usage};
use jobs::{CaseResult, Link, Measurement, Unconnected};
use std::time::Duration;

pub enum Stop {
    Refused(Refusal),
    /// By plain registration of GPU memory, of which the errno says little.
    RefusedPlain(Errno),
    NotExported(anyhow::Error),
    Check(Failure),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Check(Failure::Runtime(error))
    }
}

impl From<TransferError> for Stop {
    fn from(error: TransferError) -> Self {
        Self::Check(Failure::Transfer(error))
    }
}

/// Runs `job`, and gives its final answer. `patience` is how long a transfer was waited for.
pub fn run(patience: Duration, job: impl FnOnce(&mut Measurement) -> Result<CaseResult, Stop>) {
    let mut measurement = Measurement::default();
    (measurement.result, measurement.detail) = match job(&mut measurement) {
        Ok(result) => (result, String::new()),
        Err(Stop::Refused(refusal)) => {
            measurement.cause = Some(refusal.cause.code().into());
            (CaseResult::RegFailed, refusal.evidence.to_string())
        }
        Err(Stop::RefusedPlain(errno) | Stop::Check(Failure::Staging(errno))) => {
            (CaseResult::RegFailed, errno.to_string())
        }
        Err(Stop::NotExported(error)) => (CaseResult::RegFailed, error.to_string()),
        Err(Stop::Check(Failure::Runtime(error))) => {
            measurement.unconnected = error.downcast_ref().map(|why| match why {
                NotConnected::NoSuchEntry(_) => Unconnected::NoSuchEntry,
                NotConnected::Refused(errno) => Unconnected::Refused(errno.0),
            });
            measurement.gpu_is_busy = gpu_memory::means_busy(&error);
            (CaseResult::SetupFailed, format!("{error:#}"))
        }
        Err(Stop::Check(Failure::Mismatch(whereabouts))) => (CaseResult::DataMismatch, whereabouts),
        Err(Stop::Check(Failure::Late)) => {
            measurement.is_late = true;
            (CaseResult::DataMismatch, "the bytes were right only after a pause".into())
        }
        Err(Stop::Check(Failure::Transfer(error))) => match error {
            TransferError::NotPosted(errno) => {
                (CaseResult::SetupFailed, format!("cannot post a request ({})", Errno(errno)))
            }
            TransferError::NoCompletion => {
                (CaseResult::Timeout, format!("no completion in {patience:?}"))
            }
            TransferError::Status(status) => {
                measurement.wc_status = Some(status);
                (CaseResult::WcError, format!("completion status {status}"))
            }
        },
    };
    answer(&measurement);
}

/// The access flag for the link's ordering. `is_usual` tells whether the job relaxes it by default.
pub fn ordering(link: &Link, is_usual: bool) -> u32 {
    if link.settings.relaxed_ordering.unwrap_or(is_usual) { RELAXED_ORDERING } else { 0 }
}

/// Makes `count` queue pairs, each of which holds `depth` requests.
pub fn queue_pairs<'a>(
    nic: &'a Nic,
    link: &Link,
    count: usize,
    depth: u32,
) -> Result<Vec<QueuePair<'a>>> {
    let port = nic.active_port(link.settings.port).map_err(NotConnected::NoSuchEntry)?;
    let make = |_| {
        let mut pair = QueuePair::new(nic, &port, link.settings, depth)?;
        pair.patience = link.patience;
        Ok(pair)
    };
    (0..count).map(make).collect()
}

/// A pair that is connected to itself, if the NIC can have one.
pub fn looped_pair<'a>(nic: &'a Nic, link: &Link, rights: u32) -> Result<Option<QueuePair<'a>>> {
    if !nic.can_move_bytes() {
        return Ok(None);
    }
    let mut pair = queue_pairs(nic, link, 1, 1)?.remove(0);
    pair.connect_to(pair.address, rights).map(|()| Some(pair))
}

/// Moves host memory, so that a fault of the queue pair's settings is not laid at the GPU.
pub fn try_host_memory(pair: &QueuePair, measurement: &mut Measurement) -> Result<(), Stop> {
    const LENGTH: usize = 16 << 10;
    let nic = pair.nic;
    let buffer = Buffer::new(&Host, LENGTH)?;
    let region = Region::plain(nic, Binding::Linked, buffer.address(), LENGTH, nic.rights())
        .map_err(|errno| refused_host(nic, errno, LENGTH))?;
    measurement.on_host_memory = true;
    answer(measurement);
    let checked = Target::new(&buffer, 0..LENGTH, &region).check(pair, Operation::Read);
    checked.map_err(|failure| stop_for(failure, nic, LENGTH))?;
    measurement.on_host_memory = false;
    answer(measurement);
    Ok(())
}

/// Watches how much VRAM and system RAM a buffer takes beyond its allocation.
pub struct Meter<'a> {
    gpu: Option<&'a dyn Gpu>,
    before: Usage,
}

impl<'a> Meter<'a> {
    /// `warm_up` is copied first: a runtime's first copy allocates, which is not registration's doing.
    pub fn start(gpu: Option<&'a dyn Gpu>, warm_up: &Buffer) -> Result<Self> {
        warm_up.write(0, &warm_up.read(0, warm_up.length())?)?;
        Ok(Self { gpu, before: gpu.map(Gpu::usage).unwrap_or_default() })
    }

    /// Keeps the largest, since the GPU's next copy brings a buffer that bounces home again.
    pub fn sample(&self, measurement: &mut Measurement) {
        let now = self.gpu.map(Gpu::usage).unwrap_or_default();
        let before = self.before;
        let growth = |now: Option<i64>, before: Option<i64>| Some(now? - before?);
        measurement.taken.vram = measurement.taken.vram.max(growth(now.vram, before.vram));
        measurement.taken.system = measurement.taken.system.max(growth(now.system, before.system));
        answer(measurement);
    }
}

/// An operation, and which end of it the region under test is.
#[derive(Clone, Copy)]
pub enum Transfer {
    AsRemote(Operation),
    ReadInto,
    WriteFrom,
}

impl Transfer {
    /// Bytes go each way more than once, since some hosts fail only after the first transfer.
    pub fn both_sides(nic: &Nic) -> &'static [Self] {
        const READ: Transfer = Transfer::AsRemote(Operation::Read);
        match nic.abilities.can_write {
            true => &[Self::AsRemote(Operation::Write), READ, Self::ReadInto, Self::WriteFrom],
            false => &[Self::ReadInto, READ, Self::ReadInto, READ],
        }
    }

    pub fn check(
        self,
        pair: &QueuePair,
        target: &Target,
        meter: &Meter,
        measurement: &mut Measurement,
    ) -> Result<(), Stop> {
        let effect = match self {
            Self::AsRemote(operation) => operation,
            Self::ReadInto => Operation::Write,
            Self::WriteFrom => Operation::Read,
        };
        let flush = Flush::new(pair)?;
        let checked = target.check_transfer(pair.nic, effect, |host, region| {
            match self {
                Self::AsRemote(operation) => pair.run(operation, host, region),
                Self::ReadInto => pair.run(Operation::Read, region, host),
                Self::WriteFrom => pair.run(Operation::Write, region, host),
            }?;
            meter.sample(measurement);
            match effect {
                Operation::Read => Ok(()),
                _ => flush.run(region),
            }
        });
        checked.map_err(|failure| stop_for(failure, pair.nic, target.range.len()))?;
        measurement.transfers += 1;
        answer(measurement);
        Ok(())
    }
}

fn stop_for(failure: Failure, nic: &Nic, length: usize) -> Stop {
    match failure {
        Failure::Staging(errno) => refused_host(nic, errno, length),
        other => Stop::Check(other),
    }
}

pub fn refused_host(nic: &Nic, errno: Errno, length: usize) -> Stop {
    Stop::Refused(failed(nic, errno, length).as_host(|| None))
}

pub fn failed(nic: &Nic, errno: Errno, length: usize) -> FailedRegistration {
    let name = nic.name.clone();
    let limits = nic.limits().ok();
    FailedRegistration { errno, length: length as u64, asks_for_atomics: false, nic: name, limits }
}
