//! The lines that go to `DMABUF_SHIM_TRACE`.

use super::{Report, log};
use crate::gpu::DeviceMemory;
use crate::policy::Outcome;
use crate::{output, settings};
use diagnosis::trace::{Destination, Ending, Record, Route, VERSION};
use std::fs::File;
use std::io;
use std::os::{fd::AsRawFd, unix::fs::OpenOptionsExt};

/// `plain_memory` is the GPU memory, if any, of an [`Outcome::Plain`].
pub fn append<R>(report: &Report, outcome: &Outcome<R>, plain_memory: Option<&dyn DeviceMemory>) {
    let (Some(destination), Some(start)) = (&settings::get().trace, report.start) else { return };
    let (route, memory, offset, refusal, errno) = match outcome {
        Outcome::Plain(_) if plain_memory.is_some() => {
            (Route::Plain, plain_memory, None, None, None)
        }
        Outcome::PassedThrough(_) | Outcome::Plain(_) | Outcome::Host(_) => return,
        Outcome::HostFailed { errno, refusal } => {
            (Route::Plain, None, None, Some(refusal), Some(errno))
        }
        Outcome::Rewritten { memory, offset, .. } => {
            (Route::Dmabuf, Some(&**memory), Some(*offset), None, None)
        }
        Outcome::FellBack { memory, refusal, .. } => {
            (Route::Plain, Some(&**memory), None, Some(refusal), None)
        }
        Outcome::Refused { errno, memory, refusal } => {
            (Route::Dmabuf, Some(&**memory), None, Some(refusal), Some(errno))
        }
        Outcome::Repaired { memory, offset, .. } => {
            (Route::Repair, Some(&**memory), Some(*offset), None, None)
        }
        Outcome::RepairFailed { errno, memory, offset, refusal } => {
            (Route::Repair, Some(&**memory), Some(*offset), Some(refusal), Some(errno))
        }
    };
    let record = Record {
        version: VERSION,
        pid: std::process::id(),
        entry: report.entry.into(),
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
    };
    if let Err(error) = write(destination, &record) {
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
            let file = File::options().append(true).create(true).custom_flags(flags).open(path)?;
            output::write_once(file.as_raw_fd(), &line)
        }
    }
}
