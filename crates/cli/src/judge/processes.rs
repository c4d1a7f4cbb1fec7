//! Judges running processes for `status`, and says what their NICs' rising counters mean.

use crate::record::{CounterKind, DeviceCounters, NodeCounters};
use crate::traces::process::{Process, Reading, Shim};
use diagnosis::settings::Mode;
use itertools::Itertools;
use serde::Serialize;

/// Whether a process would have failed, or moved wrong bytes, without the shim.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Needed {
    Yes,
    No,
    Unknown,
}

/// Gives `None` for a process that does not have the shim, or has it turned off.
pub fn need(process: &Process) -> Option<(Needed, &'static str)> {
    let total = process.total();
    let tries_plain_first = process.mode() != Some(Mode::Always);
    Some(match process.statistics.filter(|_| !process.off)? {
        Reading::OlderLibrary => (
            Needed::Unknown,
            "this library keeps no statistics. Upgrade it, and restart the process",
        ),
        Reading::NewerLibrary => (
            Needed::Unknown,
            "its statistics have a newer format. Use the dmabuf-shim command of its own release",
        ),
        Reading::Unreadable => (
            Needed::Unknown,
            "its statistics cannot be read. They are damaged, the program has closed their descriptor, or this user may not open it",
        ),
        _ if total.rewritten > 0 && tries_plain_first => {
            (Needed::Yes, "plain registration does not work for its GPU memory")
        }
        _ if total.corrected > 0 => (Needed::Yes, "the program passes a wrong dma-buf offset"),
        _ if total.stale > 0 => {
            (Needed::Yes, "the program keeps regions whose memory has been replaced")
        }
        _ if total.rewritten > 0 => (
            Needed::Unknown,
            "the mode is always, so plain registration was not tried. `dmabuf-shim loopback` tries it",
        ),
        _ if total.refused > 0 => {
            (Needed::Unknown, "the shim has rewritten nothing, and has refused a registration")
        }
        _ => (
            Needed::No,
            "the shim has changed no registration so far. Some clients register only at their first transfer",
        ),
    })
}

/// Why `--strict` fails a process that has the shim. These go away once the program has recovered.
pub fn standing_failures(process: &Process) -> Vec<String> {
    let total = process.total();
    let failures = [
        (
            total.still_refused,
            "GPU registrations were refused, and their ranges have not been registered since",
        ),
        (total.still_stale, "regions went stale, and their ranges have not been registered again"),
    ];
    let standing = failures.into_iter().filter(|(count, _)| *count > 0);
    standing.map(|(count, what)| format!("{what}: {count}")).collect()
}

pub fn are_ok(processes: &[Process], strict: bool) -> bool {
    let lacks_the_shim = |process: &Process| process.shim == Shim::Absent || process.off;
    let is_confirmed = |process: &Process| {
        let is_known =
            !matches!(process.statistics, Some(Reading::NewerLibrary | Reading::Unreadable));
        process.shim == Shim::Loaded && is_known && standing_failures(process).is_empty()
    };
    let all_are_confirmed = !processes.is_empty() && processes.iter().all(is_confirmed);
    !processes.iter().any(lacks_the_shim) && (all_are_confirmed || !strict)
}

/// The counters of one kind that rose on one NIC.
#[derive(Serialize)]
pub struct Rise {
    pub nic: String,
    pub counters: Vec<RisenCounter>,
    pub meaning: String,
}

#[derive(Serialize)]
pub struct RisenCounter {
    /// The port or the interface that has the counter.
    pub of: String,
    pub name: String,
    pub rise: u64,
}

pub fn rises(nics: &NodeCounters, processes: &[Process]) -> Vec<Rise> {
    let mut rises = Vec::new();
    for (nic, DeviceCounters { rise, .. }) in nics {
        for (kind, counters) in rise.by_kind() {
            let counters = counters.iter().map(|counter| RisenCounter {
                of: counter.holder.into(),
                name: counter.name.into(),
                rise: counter.value,
            });
            let meaning = meaning(kind, nic, processes);
            rises.push(Rise { nic: nic.clone(), counters: counters.collect(), meaning });
        }
    }
    rises
}

fn meaning(kind: CounterKind, nic: &str, processes: &[Process]) -> String {
    let text = match kind {
        CounterKind::RemoteAccess => return meaning_of_access_errors(nic, processes),
        CounterKind::LostPacket => {
            "Packets are lost, or a peer does not answer. Registration is not the cause. If the peers are alive, \
             test the fabric with `dmabuf-shim check --cluster --client NAME`"
        }
        CounterKind::LinkDown => "The link is flapping. Check its cable and switch port",
        CounterKind::LinkError => "The link corrupts packets. Check its cable and switch port",
        CounterKind::PcieError | CounterKind::Unrecoverable => {
            "The NIC or its PCIe link has errors. Look in the kernel's log, and run `dmabuf-shim doctor --passive`"
        }
        CounterKind::ReceiverNotReady => {
            "A program posts its receive buffers too slowly. Neither the fabric nor registration is the cause"
        }
    };
    text.into()
}

fn meaning_of_access_errors(nic: &str, processes: &[Process]) -> String {
    let has_stale_region = |process: &&Process| {
        process.pairs.iter().any(|row| row.nic == nic && row.counts.still_stale > 0)
    };
    match processes.iter().filter(has_stale_region).map(|process| process.pid).join(", ").as_str() {
        "" => "A transfer has used a wrong key or range, as after a peer has restarted, slept or deregistered. The fabric \
               works, and none of these processes has a stale region on this NIC: run `dmabuf-shim status` on the peers"
            .into(),
        pids => format!(
            "Transfers likely use the keys of the stale regions of process {pids}. The fabric works. Restart that \
             process, or have it register its memory again after it wakes"
        ),
    }
}
