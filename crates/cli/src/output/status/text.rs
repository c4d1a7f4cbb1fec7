//! `status` for people: a row for each process, then what the shim has done in each, then the NICs.

use super::{Status, events_of, state_of};
use crate::judge::processes::{self, Needed};
use crate::output::screen::{self, Stream, harmless};
use crate::traces::process::{Process, Reading, Shim};
use crate::traces::statistics::Row;
use diagnosis::Size;
use diagnosis::statistics::LastCause;
use itertools::Itertools;
use std::io;
use std::time::{Duration, UNIX_EPOCH};

pub fn print(status: &Status) -> io::Result<()> {
    screen::table(status.processes.iter().map(summary_row))?;
    status.processes.iter().try_for_each(details)?;
    counters(status)?;
    let was_read = |process: &Process| matches!(process.shim, Shim::Loaded | Shim::Absent);
    if status.processes.is_empty() {
        screen::line("Nothing was checked: no process that can be read holds an RDMA device.")?;
    } else if !status.processes.iter().any(was_read) {
        screen::line("Nothing was checked: none of these processes can be read.")?;
    }
    if status.unreadable > 0 {
        screen::line(format_args!(
            "Processes that cannot be read, and so are unknown: {}. Try as root.",
            status.unreadable
        ))?;
    }
    Ok(())
}

fn summary_row(process: &Process) -> String {
    let settings = match &process.settings {
        None => "settings unknown".into(),
        Some(settings) if settings.is_empty() => "default settings".into(),
        Some(settings) => settings.iter().map(|(name, value)| format!("{name}={value}")).join(" "),
    };
    let when = match process.statistics {
        Some(Reading::Read) => " in force",
        _ if process.settings.is_some() => " at its start",
        _ => "",
    };
    let detail = match &process.library {
        Some(library) => format!(
            "{} at {library}; {settings}{when}",
            process.version.as_deref().unwrap_or("0.1.0 or unreadable")
        ),
        None => process.error.clone().unwrap_or_default(),
    };
    format!(
        "{}\t{}\t{}\t{}",
        process.pid,
        process.name.escape_debug(),
        state_of(process),
        detail.escape_debug()
    )
}

fn details(process: &Process) -> io::Result<()> {
    let Some((needed, why)) = processes::need(process) else { return Ok(()) };
    let needed = match needed {
        Needed::Yes => "needs the shim",
        Needed::No => "has not needed the shim",
        Needed::Unknown => "may need the shim",
    };
    screen::line("")?;
    paragraph(&format!("Process {} {needed}: {why}.", process.pid))?;
    if !process.pairs.is_empty() {
        let heading =
            "GPU\tNIC\tLIVE REGIONS\tBYTES\tREWRITTEN\tCORRECTED\tREFUSED\tSTALE\tFREED".into();
        let rows = process.pairs.iter().sorted_by_key(|row| (&row.gpu, &row.nic)).map(pair_row);
        screen::table([heading].into_iter().chain(rows))?;
    }
    for failure in processes::standing_failures(process) {
        paragraph(&format!("Failure: {failure}."))?;
    }
    process.last_cause.iter().try_for_each(|cause| paragraph(&last_cause(cause)))
}

fn pair_row(Row { gpu, nic, counts }: &Row) -> String {
    let events = events_of(counts).map(|(_, count)| count);
    let names = [gpu, nic].map(|name| harmless(name)).join("\t");
    format!("{names}\t{}\t{}\t{}", counts.regions, Size(counts.bytes), events.iter().join("\t"))
}

fn last_cause(LastCause { code, reason, cure, gpu, nic, time }: &LastCause) -> String {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let age = humantime::format_duration(Duration::from_secs(now.saturating_sub(*time)));
    let memory = gpu.as_deref().unwrap_or("host memory");
    format!("Last cause, {age} ago, for {memory} on {nic}: {code}: {reason}. {cure}.")
}

fn counters(status: &Status) -> io::Result<()> {
    if status.counters.is_empty() {
        return Ok(());
    }
    screen::line("")?;
    let time = humantime::format_duration(status.watched_for);
    for rise in &status.rises {
        let counters = rise
            .counters
            .iter()
            .map(|it| format!("{} of {} rose by {}", it.name, it.of, it.rise))
            .join(", ");
        paragraph(&format!("{}: {} in {time}. {}.", rise.nic, counters, rise.meaning))?;
    }
    let [readable, unreadable] =
        [true, false].map(|are_readable| status.nics(are_readable).join(", "));
    if status.rises.is_empty() && !readable.is_empty() {
        paragraph(&format!(
            "No error counter of {readable} rose in {time}. To look for longer, give --watch."
        ))?;
    }
    if !unreadable.is_empty() {
        paragraph(&format!(
            "The error counters of {unreadable} were not read: sysfs does not show them, as in a container with a network of its own."
        ))?;
    }
    Ok(())
}

/// Much of the text comes from the process that is looked at.
fn paragraph(text: &str) -> io::Result<()> {
    let width = Stream::Stdout.width().unwrap_or(usize::MAX);
    screen::wrap(&harmless(text), width).iter().try_for_each(screen::line)
}
