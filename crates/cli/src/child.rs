//! Runs work that may crash or hang in a process of its own, and collects its JSON answers.

use crate::{installed, preload};
use anyhow::{Context, Result, bail};
use diagnosis::{Cause, trace::Record};
use jobs::Job;
use serde::de::DeserializeOwned;
use std::io::{BufRead, BufReader};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

pub struct Child {
    command: Command,
    scratch: tempfile::TempDir,
}

pub struct Ended<T> {
    pub answer: Option<T>,
    /// `None` if it fell silent for too long and was killed.
    pub status: Option<ExitStatus>,
    last_words: String,
    /// The last cause in the shim's trace.
    pub last_cause: Option<Cause>,
}

impl Child {
    pub fn new(mut command: Command) -> Result<Self> {
        // An inherited shim must not take part unless it is asked to.
        command.env("DMABUF_SHIM_MODE", "off");
        Ok(Self {
            command,
            scratch: tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?,
        })
    }

    pub fn for_job(job: &Job) -> Result<Self> {
        let mut command = Command::new(installed::worker()?);
        command.arg(serde_json::to_string(job)?);
        Self::new(command)
    }

    /// Migration is allowed, since finding out whether it happens is part of the job.
    pub fn under_shim(mut self, mode: &str) -> Result<Self> {
        preload::add_shim(&mut self.command, false)?;
        let settings =
            [("MODE", mode), ("LOG", "off"), ("REPAIR", "on"), ("ALLOW_MIGRATION", "on")];
        self.command.envs(settings.map(|(name, value)| (format!("DMABUF_SHIM_{name}"), value)));
        self.command.env("DMABUF_SHIM_TRACE", self.scratch.path().join("trace"));
        Ok(self)
    }

    /// `limit` is how long it may go without an answer.
    pub fn run<T: DeserializeOwned + Send + 'static>(
        mut self,
        limit: Duration,
        on_answer: impl Fn(&T),
    ) -> Result<Ended<T>> {
        let [stderr, trace] = ["stderr", "trace"].map(|name| self.scratch.path().join(name));
        self.command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(fs::File::create(&stderr)?);
        let mut process = self
            .command
            .spawn()
            .with_context(|| format!("cannot run {:?}", self.command.get_program()))?;
        let lines = BufReader::new(process.stdout.take().context("no pipe")?).split(b'\n');
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || {
            let mut parsed =
                lines.map_while(Result::ok).filter_map(|line| serde_json::from_slice(&line).ok());
            parsed.try_for_each(|answer: T| sender.send(answer))
        });
        let mut answer = None;
        let status = loop {
            match answers.recv_timeout(limit) {
                Ok(newer) => on_answer(answer.insert(newer)),
                Err(RecvTimeoutError::Disconnected) => break Some(process.wait()?),
                // It is not waited for: a process stuck in a driver may never die.
                Err(RecvTimeoutError::Timeout) => break process.kill().map(|()| None)?,
            }
        };
        let [stderr, trace] = [stderr, trace]
            .map(|path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned());
        let last_words = stderr.trim_end().lines().last().unwrap_or_default().into();
        let last_cause = trace
            .lines()
            .rev()
            .find_map(|line| Cause::from_code(&serde_json::from_str::<Record>(line).ok()?.cause?));
        Ok(Ended { answer, status, last_words, last_cause })
    }
}

impl<T> Ended<T> {
    /// How it went wrong, if it did not run to its end.
    pub fn mishap(&self) -> Option<String> {
        match self.status {
            None => Some("it hung, and was stopped".into()),
            Some(status) if status.success() => None,
            Some(status) if self.last_words.is_empty() => Some(format!("it ended with {status}")),
            Some(status) => Some(format!("it ended with {status}: {}", self.last_words)),
        }
    }

    pub fn into_answer(self) -> Result<T> {
        match self.mishap() {
            Some(mishap) => bail!(mishap),
            None => self.answer.context("it gave no answer"),
        }
    }
}
