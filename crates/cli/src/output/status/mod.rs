//! What `status` found, as text, JSON and metrics.

mod metrics;
mod text;

pub use metrics::print as metrics;
pub use text::print as text;

use super::screen;
use crate::judge::processes::{self, Needed, Rise};
use crate::record::NodeCounters;
use crate::traces::process::Process;
use diagnosis::statistics::Counts;
use serde::Serialize;
use std::io;
use std::time::Duration;

pub struct Status {
    pub ok: bool,
    pub processes: Vec<Process>,
    /// How many processes the search could not look into.
    pub unreadable: u32,
    pub error: Option<String>,
    /// The counters of the NICs that the processes' statistics name.
    pub counters: NodeCounters,
    pub watched_for: Duration,
    pub rises: Vec<Rise>,
}

impl Status {
    /// The NICs whose counters sysfs does or does not show.
    fn nics(&self, are_readable: bool) -> Vec<&str> {
        let nics = self.counters.iter().filter(|(_, it)| it.totals.is_empty() != are_readable);
        nics.map(|(name, _)| name.as_str()).collect()
    }
}

fn state_of(process: &Process) -> String {
    if process.off { "off".into() } else { screen::name_of(process.shim) }
}

/// The counts that only rise, in the order of the table's columns.
fn events_of(counts: &Counts) -> [(&'static str, u64); 5] {
    [
        ("rewritten", counts.rewritten),
        ("corrected", counts.corrected),
        ("refused", counts.refused),
        ("stale", counts.stale),
        ("freed", counts.freed),
    ]
}

#[derive(Serialize)]
struct StatusJson<'a> {
    ok: bool,
    processes: Vec<ProcessJson<'a>>,
    unreadable: u32,
    rising: &'a [Rise],
    counters_unread: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
}

#[derive(Serialize)]
struct ProcessJson<'a> {
    #[serde(flatten)]
    process: &'a Process,
    total: Counts,
    needed: Option<Needed>,
}

pub fn json(status: &Status) -> io::Result<()> {
    let of_process = |process| ProcessJson {
        process,
        total: process.total(),
        needed: processes::need(process).map(|(needed, _)| needed),
    };
    screen::json(&StatusJson {
        ok: status.ok,
        processes: status.processes.iter().map(of_process).collect(),
        unreadable: status.unreadable,
        rising: &status.rises,
        counters_unread: status.nics(false),
        error: status.error.as_deref(),
    })
}
