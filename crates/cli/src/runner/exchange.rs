//! A worker that exchanges GPU memory with another node. It never sees that node's socket: the
//! command passes each step on.

use super::measured::conclude;
use super::{Task, Workers};
use crate::child::Running;
use crate::limits::Limits;
use crate::record::{Trial, TrialRecord};
use anyhow::Result;
use jobs::{Job, Role, Step};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub struct Exchange<'a> {
    task: Task<'a>,
    worker: Running,
    steps: BufReader<UnixStream>,
    /// How much longer the worker may go without progress.
    limits: Limits,
}

impl<'a> Exchange<'a> {
    pub fn start(workers: &Workers, task: Task<'a>, role: Role) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let gpu = task.pair.gpu.probe.id;
        let link = workers.options.link_for(&task);
        let job = match task.trial {
            Trial::Bandwidth => Job::Bandwidth { gpu, link, role },
            Trial::Experiment => Job::Experiment { link, role },
            _ => Job::Exchange { gpu, link },
        };
        Ok(Self {
            worker: workers.worker(&job, &task)?.with_input(theirs).start()?,
            task,
            steps: BufReader::new(ours),
            limits: workers.options.limits.for_long_steps(),
        })
    }

    /// The step at which the worker waits for the other node, or `None` if it has ended or hangs.
    pub fn next_step(&mut self) -> Option<Step> {
        // A socket refuses a limit of zero, which is what a deadline that has passed leaves.
        self.steps
            .get_ref()
            .set_read_timeout(Some(self.limits.deadline.cap(self.limits.step)))
            .ok()?;
        let mut line = String::new();
        if self.steps.read_line(&mut line).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        {
            self.limits = Limits::of(Duration::ZERO, self.limits.deadline);
        }
        serde_json::from_str(&line).ok()
    }

    pub fn answer(&mut self, theirs: Step) {
        let _shows_at_the_next_step =
            writeln!(self.steps.get_mut(), "{}", serde_json::json!(theirs));
    }

    pub fn finish(self) -> Result<TrialRecord> {
        // A worker that still waits gives up when its socket closes.
        drop(self.steps);
        let ended = self.worker.finish(self.limits, |_| ())?;
        Ok(self.task.record(conclude(ended, &self.task.pair.nic.name), None))
    }
}
