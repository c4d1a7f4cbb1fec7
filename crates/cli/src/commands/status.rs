//! `dmabuf-shim status`: whether running processes have the shim.

use super::exit_code;
use crate::output::{self, screen};
use crate::sysfs;
use crate::traces::process::{self, Process, Shim};
use crate::wrong_call::WrongCall;
use anyhow::Result;
use serde::Serialize;
use std::io::ErrorKind;
use std::process::ExitCode;

/// Say whether running processes have the shim, which build, and with which settings.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  dmabuf-shim status                     every process that holds an RDMA device
  dmabuf-shim status $(pgrep -f ray::)
  dmabuf-shim status --strict            for a readiness probe

Exits 1 if a process lacks the shim, or was started with its mode off.")]
pub struct Options {
    /// The processes to look at [default: every process that holds an RDMA device]
    #[arg(value_name = "PID", value_parser = |text: &str| text.trim().parse::<u32>())]
    pids: Vec<u32>,
    /// Also exit 1 if no process is found, or if a listed one cannot be read or is gone
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    processes: Vec<Process>,
    /// How many processes the search could not look into.
    unreadable: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let were_named = !options.pids.is_empty();
    let (pids, unreadable) = if were_named { (options.pids, 0) } else { holders_of_rdma_devices() };
    let processes: Vec<_> = pids.into_iter().map(process::inspect).collect();
    let ok = is_ok(&processes, options.strict);
    let mut report = Report { ok, processes, unreadable, error: None };
    if were_named && let Some(error) = report.error_if_all_are_gone() {
        eprintln!("dmabuf-shim: {error}");
        report = Report { ok: false, error: Some(error), ..report };
    }
    match options.json {
        true => screen::json(&report)?,
        false => report.print()?,
    }
    Ok(if report.error.is_some() {
        ExitCode::from(WrongCall::EXIT_STATUS)
    } else {
        exit_code(report.ok)
    })
}

/// The processes that hold an RDMA device, and the number of those whose files cannot be read.
fn holders_of_rdma_devices() -> (Vec<u32>, u32) {
    let (mut pids, mut unreadable) = (Vec::new(), 0);
    for pid in sysfs::names_in("/proc").iter().filter_map(|name| name.parse().ok()) {
        match process::holds_rdma_device(pid) {
            Ok(holds) => pids.extend(holds.then_some(pid)),
            Err(error) => unreadable += u32::from(error.kind() == ErrorKind::PermissionDenied),
        }
    }
    pids.sort();
    (pids, unreadable)
}

fn is_ok(processes: &[Process], strict: bool) -> bool {
    let has_finding = processes.iter().any(|process| process.shim == Shim::Absent || process.off);
    let all_are_confirmed =
        !processes.is_empty() && processes.iter().all(|process| process.shim == Shim::Loaded);
    !has_finding && (all_are_confirmed || !strict)
}

impl Report {
    /// A worker may exit at any time, but a list with no live process in it is likely a mistake.
    fn error_if_all_are_gone(&self) -> Option<String> {
        let first = self.processes.first()?.pid;
        let all_are_gone = self.processes.iter().all(|process| process.shim == Shim::Gone);
        all_are_gone
            .then(|| format!("there is no process {first} that this user and container can see"))
    }

    fn print(&self) -> Result<()> {
        screen::table(self.processes.iter().map(output::status::row))?;
        let was_read = |process: &Process| matches!(process.shim, Shim::Loaded | Shim::Absent);
        if self.processes.is_empty() {
            screen::line("Nothing was checked: no process that can be read holds an RDMA device.")?;
        } else if !self.processes.iter().any(was_read) {
            screen::line("Nothing was checked: none of these processes can be read.")?;
        }
        if self.unreadable > 0 {
            screen::line(format_args!(
                "Processes that cannot be read, and so are unknown: {}. Try as root.",
                self.unreadable
            ))?;
        }
        Ok(())
    }
}
