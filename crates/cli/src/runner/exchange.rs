//! A worker that exchanges GPU memory with another node. It never sees that node's socket: the
//! command passes each step on.

use super::measured::conclude;
use super::{Measured, Placement, Workers};
use crate::child::{Child, Running};
use crate::plan::{Pair, Trial};
use anyhow::Result;
use jobs::{Job, Role, Step};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub struct Exchange<'a> {
    trial: Trial,
    pair: Pair<'a>,
    worker: Running,
    steps: BufReader<UnixStream>,
    /// How much longer the worker may go without progress.
    limit: Duration,
}

impl<'a> Exchange<'a> {
    pub fn start(workers: &Workers, trial: Trial, pair: Pair<'a>, role: Role) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let limit = workers.options.limit;
        ours.set_read_timeout(Some(limit))?;
        let (gpu, link) = (pair.gpu.probe.id, workers.options.link(pair.nic));
        let job = match trial {
            Trial::Bandwidth => Job::Bandwidth { gpu, link, role },
            _ => Job::Exchange { gpu, link },
        };
        let child = Child::for_job(&job)?.under_shim(workers.variables.clone())?;
        Ok(Self {
            trial,
            pair,
            worker: child.with_input(theirs).start()?,
            steps: BufReader::new(ours),
            limit,
        })
    }

    /// The step at which the worker waits for the other node, or `None` if it has ended or hangs.
    pub fn next_step(&mut self) -> Option<Step> {
        let mut line = String::new();
        if self.steps.read_line(&mut line).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        {
            self.limit = Duration::ZERO;
        }
        serde_json::from_str(&line).ok()
    }

    pub fn answer(&mut self, theirs: Step) {
        let _shows_at_the_next_step =
            writeln!(self.steps.get_mut(), "{}", serde_json::json!(theirs));
    }

    pub fn finish(self) -> Result<Measured<'a>> {
        // A worker that still waits gives up when its socket closes.
        drop(self.steps);
        let measurement = conclude(self.worker.finish(self.limit, |_| ())?);
        let (pair, placement) = (self.pair, Placement::Unknown);
        Ok(Measured { trial: self.trial, pair, nics: vec![pair.nic], measurement, placement })
    }
}
