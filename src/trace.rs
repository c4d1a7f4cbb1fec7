//! The file named by `DMABUF_SHIM_TRACE`.

use crate::event::Event;
use crate::{config, log, output};
use diagnosis::Errno;
use diagnosis::trace::{Outcome, Record, VERSION};
use std::fs::File;
use std::io;
use std::os::{fd::AsRawFd, unix::fs::OpenOptionsExt};
use std::path::Path;
use std::time::Instant;

/// Runs only while there is a trace to write.
#[derive(Clone, Copy)]
pub struct Stopwatch(Option<Instant>);

pub fn stopwatch() -> Stopwatch {
    Stopwatch(config::get().trace.as_ref().map(|_| Instant::now()))
}

pub fn append(event: &Event, failure: Option<Errno>, stopwatch: Stopwatch) {
    let (Some(path), Some(start)) = (&config::get().trace, stopwatch.0) else { return };
    let record = Record {
        version: VERSION,
        pid: std::process::id(),
        entry: event.request.verb.name().into(),
        nic: event.request.pd.nic(),
        gpu: event.memory.map(|memory| memory.gpu()),
        address: format!("{:#x}", event.request.address),
        length: event.request.length as u64,
        offset: event.offset,
        route: event.route,
        outcome: if failure.is_some() { Outcome::Failed } else { Outcome::Ok },
        cause: event.refusal.map(|refusal| refusal.cause.code().into()),
        errno: failure.map(|errno| errno.0),
        micros: start.elapsed().as_micros() as u64,
    };
    if let Err(error) = write(path, &record) {
        log::trace_failure(path, &error);
    }
}

/// Opens the file for each line: a program may close any descriptor and reuse its number.
fn write(path: &Path, record: &Record) -> io::Result<()> {
    // Without O_NONBLOCK, a FIFO with no reader would hang the program.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().append(true).create(true).custom_flags(flags).open(path)?;
    output::write_once(file.as_raw_fd(), &record.to_line()?)
}
