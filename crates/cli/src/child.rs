//! Runs work that may crash or hang in a process of its own, and collects its JSON answers.

use crate::install::files;
use crate::install::preload;
use crate::limits::Limits;
use anyhow::{Context, Result, bail};
use diagnosis::{Cause, trace::Record};
use jobs::{Ending, Job};
use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, getpid, getppid, kill_process_group, set_parent_process_death_signal,
};
use serde::de::DeserializeOwned;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::{fs::FileExt, process::CommandExt};
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

const POLL: Duration = Duration::from_millis(3);
/// A worker's last words go into a record, which is bounded.
const LONGEST_LAST_WORDS: usize = 600;

pub struct Child(Command);

pub struct Ended<T> {
    pub answer: Option<T>,
    /// This is `None` if it ran to its end.
    pub ending: Option<Ending>,
    /// Its standard error, but for the trace.
    pub complaints: Vec<String>,
    /// The NIC and the cause of each line of the shim's trace that has one.
    causes: Vec<(String, Cause)>,
}

impl Child {
    pub fn new(mut command: Command) -> Self {
        // An inherited shim must not take part unless it is asked to.
        command.env("DMABUF_SHIM_MODE", "off").stdin(Stdio::null());
        Self(command)
    }

    pub fn for_job(job: &Job) -> Result<Self> {
        let mut command = Command::new(files::worker()?);
        // Without this, libibverbs does not say that it has no provider for a NIC.
        command.arg(serde_json::to_string(job)?).env("IBV_SHOW_WARNINGS", "1");
        Ok(Self::new(command))
    }

    /// As `run` would start it, with these variables added.
    pub fn under_shim<'a>(
        mut self,
        added: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        preload::add_shim(&mut self.0, false)?;
        self.0.env("DMABUF_SHIM_MODE", env::var_os("DMABUF_SHIM_MODE").unwrap_or_default());
        self.0.envs(added).env("DMABUF_SHIM_LOG", "off").env("DMABUF_SHIM_TRACE", "/dev/stderr");
        Ok(self)
    }

    /// Migration is allowed, since finding out whether it happens is part of the job.
    pub fn under_permissive_shim(self, mode: &str) -> Result<Self> {
        self.under_shim([
            ("DMABUF_SHIM_MODE", mode),
            ("DMABUF_SHIM_REPAIR", "on"),
            ("DMABUF_SHIM_ALLOW_MIGRATION", "on"),
        ])
    }

    pub fn with_input(mut self, input: impl Into<OwnedFd>) -> Self {
        self.0.stdin(input.into());
        self
    }

    pub fn run<T: DeserializeOwned>(
        self,
        limits: Limits,
        on_answer: impl Fn(&T),
    ) -> Result<Ended<T>> {
        if limits.deadline.has_passed() {
            let ending = Some(Ending::CutOff);
            return Ok(Ended { answer: None, ending, complaints: Vec::new(), causes: Vec::new() });
        }
        self.start()?.finish(limits, on_answer)
    }

    pub fn start(mut self) -> Result<Running> {
        let stdout = Output::new()?;
        let stderr = Output::new()?;
        self.0.stdout(stdout.file.try_clone()?).stderr(stderr.file.try_clone()?);
        let process =
            self.spawn().with_context(|| format!("cannot run {:?}", self.0.get_program()))?;
        Ok(Running { process, stdout, stderr })
    }

    /// The child dies with the command, however that is ended.
    fn spawn(&mut self) -> io::Result<process::Child> {
        let parent = getpid();
        let die_with_parent = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
        };
        // SAFETY: the closure makes only system calls, and allocates nothing.
        unsafe { self.0.process_group(0).pre_exec(die_with_parent) }.spawn()
    }
}

pub struct Running {
    process: process::Child,
    stdout: Output,
    stderr: Output,
}

impl Running {
    /// Waits for the end, or until one of the limits is reached.
    pub fn finish<T: DeserializeOwned>(
        mut self,
        limits: Limits,
        on_answer: impl Fn(&T),
    ) -> Result<Ended<T>> {
        let mut answer = None;
        let mut answer_is_due = Instant::now() + limits.start;
        let status = loop {
            let status = self.process.try_wait()?;
            for newer in
                self.stdout.new_lines()?.lines().filter_map(|line| serde_json::from_str(line).ok())
            {
                on_answer(answer.insert(newer));
                answer_is_due = Instant::now() + limits.step;
            }
            if status.is_some() || Instant::now() > answer_is_due || limits.deadline.has_passed() {
                break status;
            }
            thread::sleep(POLL);
        };
        // The whole group is killed, and is not waited for: a process stuck in a driver may never die.
        let _may_be_gone = kill_process_group(Pid::from_child(&self.process), Signal::KILL);

        let mut complaints = Vec::new();
        let mut causes = Vec::new();
        for line in self.stderr.new_lines()?.lines().filter(|line| !line.trim().is_empty()) {
            match serde_json::from_str::<Record>(line) {
                Ok(Record { nic, cause, .. }) => {
                    causes.extend(
                        cause.as_deref().and_then(Cause::from_code).map(|cause| (nic, cause)),
                    );
                }
                Err(_) => complaints.push(line.to_owned()),
            }
        }
        let ending = match status {
            Some(status) if status.success() => None,
            Some(status) => Some(Ending::Died {
                status: status.to_string(),
                last_words: complaints.last().map(|line| format!("{line:.LONGEST_LAST_WORDS$}")),
            }),
            None if limits.deadline.has_passed() => Some(Ending::CutOff),
            None => Some(Ending::Hung),
        };
        Ok(Ended { answer, ending, complaints, causes })
    }
}

/// A file in memory. Unlike a pipe, it needs no reader at hand and cannot be held open.
struct Output {
    file: File,
    consumed: u64,
}

impl Output {
    fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("output", MemfdFlags::CLOEXEC)?);
        // The child's threads must not overwrite each other.
        fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(Self { file, consumed: 0 })
    }

    /// The whole lines that have come since the last call.
    fn new_lines(&mut self) -> io::Result<String> {
        let mut bytes = vec![0; self.file.metadata()?.len().saturating_sub(self.consumed) as usize];
        self.file.read_exact_at(&mut bytes, self.consumed)?;
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));
        self.consumed += bytes.len() as u64;
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}

impl<T> Ended<T> {
    /// The last cause that the shim gave for a registration on this NIC.
    pub fn cause_on(&self, nic: &str) -> Option<Cause> {
        self.causes.iter().rfind(|(name, _)| name == nic).map(|(_, cause)| *cause)
    }

    pub fn into_answer(self) -> Result<T> {
        match self.ending {
            Some(ending) => bail!("{ending}"),
            None => self.answer.context("it gave no answer"),
        }
    }
}
