//! How long the command waits for its child processes, and for the whole run.

use std::time::{Duration, Instant};

/// When the whole run must end, if it must.
#[derive(Clone, Copy, Default)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub fn after(duration: Option<Duration>) -> Self {
        Self(duration.map(|duration| Instant::now() + duration))
    }

    pub fn later_by(self, duration: Duration) -> Self {
        Self(self.0.map(|instant| instant + duration))
    }

    pub fn has_passed(self) -> bool {
        self.0.is_some_and(|instant| instant <= Instant::now())
    }

    /// Shortens a wait that would go past the deadline.
    pub fn cap(self, wait: Duration) -> Duration {
        self.0.map_or(wait, |instant| wait.min(instant.saturating_duration_since(Instant::now())))
    }
}

/// How long a child process may go without an answer.
#[derive(Clone, Copy)]
pub struct Limits {
    /// This holds until its first answer, while a GPU runtime starts.
    pub start: Duration,
    pub step: Duration,
    pub deadline: Deadline,
}

impl Limits {
    /// A NIC that freezes takes two steps to be named, which must fit Slurm's 60 s for a health check.
    pub fn usual(deadline: Deadline) -> Self {
        Self { start: Duration::from_secs(30), step: Duration::from_secs(15), deadline }
    }

    pub fn of(limit: Duration, deadline: Deadline) -> Self {
        Self { start: limit, step: limit, deadline }
    }

    /// The limits for a job whose steps last long, such as a stream of transfers.
    pub fn for_long_steps(self) -> Self {
        Self::of(self.start, self.deadline)
    }

    /// The limits for a job that registers this much at once.
    pub fn for_pinning(self, bytes: usize) -> Self {
        const PINNED_EACH_SECOND: usize = 256 << 20;
        let more = Duration::from_secs((bytes / PINNED_EACH_SECOND) as u64);
        Self { start: self.start + more, step: self.step + more, ..self }
    }

    /// How long a transfer is waited for. It is well inside a step, so that a lost request is told
    /// from a hung process.
    pub fn patience(self) -> Duration {
        self.start / 4
    }
}
