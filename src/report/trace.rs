//! The lines that go to `DMABUF_SHIM_TRACE`.

use super::{Report, log};
use crate::gpu::DeviceMemory;
use crate::policy::Outcome;
use crate::{output, settings};
use diagnosis::trace::{Destination, Ending, OWN_DMABUF, Record, Route, expand};
use diagnosis::{Errno, Refusal};
use std::fs::File;
use std::io;
use std::os::{fd::AsRawFd, unix::fs::OpenOptionsExt};

/// The part of a line that depends on the outcome.
struct Line<'a> {
    route: Route,
    memory: Option<&'a dyn DeviceMemory>,
    offset: Option<u64>,
    refusal: Option<Refusal>,
    errno: Option<Errno>,
}

impl<'a> Line<'a> {
    /// The line for an outcome. Host memory that registers gets none.
    fn of<R>(outcome: &'a Outcome<R>, plain_memory: Option<&'a dyn DeviceMemory>) -> Option<Self> {
        let by = |route, memory| Self { route, memory, offset: None, refusal: None, errno: None };
        Some(match outcome {
            Outcome::PassedThrough(_) | Outcome::Host(_) => return None,
            Outcome::OwnDmabuf(_) => {
                super::stale::has_traced_any().then_some(by(Route::Dmabuf, None))?
            }
            Outcome::Plain(_) => by(Route::Plain, Some(plain_memory?)),
            Outcome::HostFailed { errno, refusal } => {
                by(Route::Plain, None).failed(*errno, refusal)
            }
            Outcome::Rewritten { rewrite, memory, .. } => {
                by(Route::Dmabuf, Some(&**memory)).at(Some(rewrite.offset))
            }
            Outcome::FellBack { memory, refusal, .. } => {
                by(Route::Plain, Some(&**memory)).because(refusal)
            }
            Outcome::Refused { errno, memory, refusal } => {
                by(Route::Dmabuf, Some(&**memory)).failed(*errno, refusal)
            }
            Outcome::Repaired { rewrite, memory } => {
                by(Route::Repair, Some(&**memory)).at(Some(rewrite.offset))
            }
            Outcome::RepairFailed { errno, memory, offset, refusal } => {
                by(Route::Repair, Some(&**memory)).at(*offset).failed(*errno, refusal)
            }
            Outcome::Unproven { memory, refusal, .. } => {
                by(Route::Plain, memory.as_deref()).at(Some(0)).because(refusal)
            }
            Outcome::OwnDmabufFailed { errno, memory, offset, refusal } => {
                by(Route::Dmabuf, memory.as_deref()).at(Some(*offset)).failed(*errno, refusal)
            }
        })
    }

    fn at(self, offset: Option<u64>) -> Self {
        Self { offset, ..self }
    }

    fn because(self, refusal: &Refusal) -> Self {
        Self { refusal: Some(*refusal), ..self }
    }

    fn failed(self, errno: Errno, refusal: &Refusal) -> Self {
        Self { errno: Some(errno), ..self.because(refusal) }
    }
}

/// Traces the outcome. `plain_memory` is the GPU memory, if any, of an [`Outcome::Plain`].
pub fn append<R>(report: &Report, outcome: &Outcome<R>, plain_memory: Option<&dyn DeviceMemory>) {
    let (Some(destination), Some(start)) = (&settings::get().trace, report.start) else { return };
    let Some(Line { route, memory, offset, refusal, errno }) = Line::of(outcome, plain_memory)
    else {
        return;
    };
    let record = Record {
        entry: if let Outcome::OwnDmabuf(_) = outcome { OWN_DMABUF } else { report.entry }.into(),
        nic: report.nic.name(),
        gpu: memory.map(DeviceMemory::gpu),
        address: format!("{:#x}", report.request.address),
        length: report.request.length as u64,
        offset,
        route,
        outcome: if errno.is_some() { Ending::Failed } else { Ending::Ok },
        cause: refusal.map(|refusal| refusal.cause.code().into()),
        errno: errno.map(|errno| errno.0),
        micros: start.elapsed().as_micros() as u64,
        ..Record::of_this_moment()
    };
    write_or_complain(destination, &record);
}

pub fn write_or_complain(destination: &Destination, record: &Record) {
    if let Err(error) = write(destination, record) {
        log::trace_failure(destination, &error);
    }
}

fn write(destination: &Destination, record: &Record) -> io::Result<()> {
    let line = record.to_line()?;
    match destination {
        Destination::Stream(fd) => output::write_once(*fd, &line),
        Destination::File(path) => {
            // Without O_NONBLOCK, a FIFO with no reader would hang the program.
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
            let file =
                File::options().append(true).create(true).custom_flags(flags).open(expand(path))?;
            output::write_once(file.as_raw_fd(), &line)
        }
    }
}
