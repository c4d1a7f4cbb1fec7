//! `status` for node-exporter's textfile collector.

use super::{Status, events_of, state_of};
use crate::judge::processes;
use crate::output::metrics::{self, Family};
use crate::output::screen::name_of;
use crate::traces::statistics::Row;
use anyhow::Result;
use std::io::stdout;
use std::time::UNIX_EPOCH;

pub fn print(status: &Status) -> Result<()> {
    let help = "1 for each process, with the state of its shim.";
    let mut states = Family::new("process", help, ["pid", "name", "shim", "version", "needed"]);
    let pair = ["pid", "gpu", "nic"];
    let mut regions = Family::new("process_regions", "Live dma-buf regions on GPU memory.", pair);
    let mut bytes = Family::new("process_region_bytes", "The sum of their lengths.", pair);
    let with_event = ["pid", "gpu", "nic", "event"];
    let mut events = Family::new("process_events_total", "What became of GPU regions.", with_event);
    let help = "Refused and stale regions whose range has not been registered since.";
    let mut standing = Family::new("process_standing_failures", help, with_event);
    let help = "When the last cause occurred.";
    let mut causes = Family::new("process_last_cause_timestamp_seconds", help, ["pid", "cause"]);

    for process in &status.processes {
        let pid = &process.pid.to_string();
        let shim = state_of(process);
        let needed =
            processes::need(process).map(|(needed, _)| name_of(needed)).unwrap_or_default();
        let version = process.version.as_deref().unwrap_or_default();
        states.set([pid, &process.name, &shim, version, &needed], 1.0);
        for Row { gpu, nic, counts } in &process.pairs {
            regions.add([pid, gpu, nic], counts.regions as f64);
            bytes.add([pid, gpu, nic], counts.bytes as f64);
            for (event, count) in events_of(counts) {
                events.add([pid, gpu, nic, event], count as f64);
            }
            standing.add([pid, gpu, nic, "refused"], counts.still_refused as f64);
            standing.add([pid, gpu, nic, "stale"], counts.still_stale as f64);
        }
        process
            .last_cause
            .iter()
            .for_each(|cause| causes.set([pid, &cause.code], cause.time as f64));
    }
    let help = "Each error counter of the processes' NICs that is not zero.";
    let mut errors = Family::new("nic_errors_total", help, ["nic", "of", "counter"]);
    for (nic, counters) in &status.counters {
        for counter in counters.totals.iter().chain(counters.rise.iter()) {
            errors.add([nic, counter.holder, counter.name], counter.value as f64);
        }
    }

    metrics::verdict(stdout(), "status", status.ok, UNIX_EPOCH.elapsed()?.as_secs())?;
    states.print(stdout())?;
    regions.print(stdout())?;
    bytes.print(stdout())?;
    events.print(stdout())?;
    standing.print(stdout())?;
    causes.print(stdout())?;
    errors.print(stdout())
}
