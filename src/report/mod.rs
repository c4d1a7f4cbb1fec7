//! Tells what became of a call, in the log, the trace and the statistics.

mod counts;
mod log;
mod stale;
mod trace;

pub use stale::finish_mapping;

use crate::gpu::{DeviceMemory, LoadedRuntimes};
use crate::policy::{Nic, Outcome, Request};
use crate::settings;
use diagnosis::Errno;
use diagnosis::settings::Level;
use std::time::Instant;

pub struct Report<'a> {
    /// The function that the program called.
    entry: &'static str,
    request: &'a Request,
    nic: &'a dyn Nic,
    /// When the call began. The clock is read only if there is a trace.
    start: Option<Instant>,
}

impl<'a> Report<'a> {
    pub fn begin(entry: &'static str, request: &'a Request, nic: &'a dyn Nic) -> Self {
        Self { entry, request, nic, start: settings::get().trace.as_ref().map(|_| Instant::now()) }
    }

    /// Reports the outcome, and returns the result that the program gets.
    pub fn finish<R>(self, outcome: Outcome<R>) -> Result<R, Errno> {
        let plain_memory = match outcome {
            Outcome::Plain(_) => self.whose_memory_registered(),
            _ => None,
        };
        counts::add(&self, &outcome);
        log::write(&self, &outcome, plain_memory.as_deref());
        trace::append(&self, &outcome, plain_memory.as_deref());
        outcome.into_result()
    }

    /// Classifies memory that registered plainly. The policy had no need to, but a trace or a debug
    /// log should show that peer memory works.
    fn whose_memory_registered(&self) -> Option<Box<dyn DeviceMemory>> {
        let has_reader = self.start.is_some() || settings::get().log == Level::Debug;
        if has_reader { LoadedRuntimes.classify_registered(self.request.address) } else { None }
    }
}
