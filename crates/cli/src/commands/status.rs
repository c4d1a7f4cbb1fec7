//! `dmabuf-shim status`: whether running processes have the shim, and what it has done in them.

use super::{exit_code, values};
use crate::judge::processes;
use crate::node::counters;
use crate::output::status::{self as output, Status};
use crate::traces::process::{self, Process, Shim};
use crate::wrong_call::WrongCall;
use crate::{parallel, sysfs};
use anyhow::Result;
use itertools::Itertools;
use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Duration;

/// Say whether running processes have the shim, what it has done in them, and whether they need it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  dmabuf-shim status                     every process that holds an RDMA device
  dmabuf-shim status --watch 10s 4121    one process, and its NICs' errors in ten seconds
  dmabuf-shim status --strict            for a readiness probe

Exits 1 if a process lacks the shim, or has its mode off.")]
pub struct Options {
    /// The processes to look at [default: every process that holds an RDMA device]
    #[arg(value_name = "PID", value_parser = |text: &str| text.trim().parse::<u32>())]
    pids: Vec<u32>,
    /// Also exit 1 for a refused or stale region whose range has not been registered since, if no process is
    /// found, or if one cannot be read or is gone
    #[arg(long)]
    strict: bool,
    /// How long to watch the NICs' error counters for a rise
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = values::duration)]
    watch: Duration,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print metrics for node-exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let were_named = !options.pids.is_empty();
    let (pids, unreadable) = if were_named { (options.pids, 0) } else { holders_of_rdma_devices() };
    let processes = parallel::map(pids.into_iter().unique().collect(), process::inspect);
    let nics = processes.iter().flat_map(|process| &process.pairs).map(|row| row.nic.clone());
    let counters = counters::watch(nics.unique().collect(), options.watch);
    let error = error_if_all_are_gone(&processes).filter(|_| were_named);
    error.iter().for_each(|error| eprintln!("dmabuf-shim: {error}"));
    let status = Status {
        ok: processes::are_ok(&processes, options.strict) && error.is_none(),
        rises: processes::rises(&counters, &processes),
        watched_for: options.watch,
        processes,
        unreadable,
        error,
        counters,
    };
    match (options.json, options.prometheus) {
        (true, _) => output::json(&status)?,
        (_, true) => output::metrics(&status)?,
        _ => output::text(&status)?,
    }
    Ok(if status.error.is_some() { WrongCall::EXIT_STATUS.into() } else { exit_code(status.ok) })
}

/// The processes that hold an RDMA device, and the number of those whose files cannot be read.
fn holders_of_rdma_devices() -> (Vec<u32>, u32) {
    let mut pids = Vec::new();
    let mut unreadable = 0;
    for pid in sysfs::names_in("/proc").iter().filter_map(|name| name.parse().ok()) {
        match process::holds_rdma_device(pid) {
            Ok(holds) => pids.extend(holds.then_some(pid)),
            Err(error) => unreadable += u32::from(error.kind() == ErrorKind::PermissionDenied),
        }
    }
    pids.sort();
    (pids, unreadable)
}

/// A worker may exit at any time, but a list with no live process in it is likely a mistake.
fn error_if_all_are_gone(processes: &[Process]) -> Option<String> {
    let first = processes.first()?.pid;
    let all_are_gone = processes.iter().all(|process| process.shim == Shim::Gone);
    all_are_gone
        .then(|| format!("there is no process {first} that this user and container can see"))
}
