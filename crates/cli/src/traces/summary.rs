//! Sums up trace records, in memory that does not grow with their number.

use super::stale::StaleRegions;
use diagnosis::Cause;
use diagnosis::trace::{Ending, OWN_DMABUF, Record, Route};
use serde::Serialize;
use std::collections::BTreeMap;

const MOST_GROUPS: usize = 10_000;
const OTHERS: &str = "(others)";
const UNKNOWN_HOST: &str = "(unknown)";

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub rewritten: u64,
    pub plain: u64,
    pub repaired: u64,
    pub failed: u64,
}

impl Counts {
    fn add(&mut self, record: &Record) {
        *match (record.outcome, record.route) {
            (Ending::Failed, _) => &mut self.failed,
            (Ending::Ok, Route::Dmabuf) => &mut self.rewritten,
            (Ending::Ok, Route::Plain) => &mut self.plain,
            (Ending::Ok, Route::Repair) => &mut self.repaired,
        } += 1;
    }

    pub fn named(self) -> [(&'static str, u64); 4] {
        [
            ("rewritten", self.rewritten),
            ("plain", self.plain),
            ("repaired", self.repaired),
            ("failed", self.failed),
        ]
    }
}

/// How often each time occurred, in microseconds cut to two digits.
#[derive(Default)]
pub struct Times {
    rounded: BTreeMap<u64, u64>,
    pub worst: u64,
}

impl Times {
    fn add(&mut self, micros: u64) {
        let step = 10u64.pow(micros.max(10).ilog10() - 1);
        *self.rounded.entry(micros / step * step).or_default() += 1;
        self.worst = self.worst.max(micros);
    }

    pub fn median(&self) -> u64 {
        let mut left = self.rounded.values().sum::<u64>().div_ceil(2);
        for (&micros, &count) in &self.rounded {
            if count >= left {
                return micros;
            }
            left -= count;
        }
        0
    }
}

/// By host, and then by name.
#[derive(Default)]
pub struct Groups(pub BTreeMap<(String, String), Counts>);

impl Groups {
    fn add(&mut self, host: &str, name: &str, record: &Record) {
        let mut key = (host.into(), name.into());
        if self.0.len() >= MOST_GROUPS && !self.0.contains_key(&key) {
            key.1 = OTHERS.into();
        }
        self.0.entry(key).or_default().add(record);
    }
}

#[derive(Default)]
pub struct Summary {
    pub total: Counts,
    pub times: Times,
    pub by_host: BTreeMap<String, (Counts, Times)>,
    pub by_process: Groups,
    pub by_nic: Groups,
    pub by_gpu: Groups,
    pub by_cause: Groups,
    pub skipped_lines: u64,
    /// A message for each file of a folder that could not be read, and for each folder with no trace.
    pub unreadable: Vec<String>,
    /// How many of the `plain` lines are a program's own dma-buf, with an offset that is unproven.
    unproven: u64,
    /// How many stale regions were made good by a new registration. They are in no other count.
    pub registered_again: u64,
    stale: StaleRegions,
}

impl Summary {
    pub fn add(&mut self, record: &Record) {
        if record.outcome == Ending::Ok {
            self.registered_again += self.stale.cover(record);
        }
        // With an errno, the program's mapping call has failed, and nothing makes that good.
        let is_stale =
            record.cause.as_deref() == Some(Cause::StaleRegion.code()) && record.errno.is_none();
        let may_be_made_good = is_stale && self.stale.add(record);
        if !may_be_made_good && record.entry != OWN_DMABUF {
            self.count(record);
        }
    }

    /// Counts the stale regions that no trace has shown to be registered again.
    pub fn finish(&mut self) {
        std::mem::take(&mut self.stale).into_records().for_each(|record| self.count(&record));
    }

    fn count(&mut self, record: &Record) {
        let mut host = record.host.as_deref().unwrap_or(UNKNOWN_HOST);
        if self.by_host.len() >= MOST_GROUPS && !self.by_host.contains_key(host) {
            host = OTHERS;
        }
        // A region that goes stale is a failure, but no call of the program's has been timed.
        let is_timed = record.cause.as_deref() != Some(Cause::StaleRegion.code());
        let of_host = self.by_host.entry(host.into()).or_default();
        for (counts, times) in
            [(&mut self.total, &mut self.times), (&mut of_host.0, &mut of_host.1)]
        {
            counts.add(record);
            if is_timed {
                times.add(record.micros);
            }
        }
        self.unproven += u64::from(record.route == Route::Plain && record.offset.is_some());
        self.by_process.add(host, &record.pid.to_string(), record);
        self.by_nic.add(host, &record.nic, record);
        self.by_gpu.add(host, record.gpu.as_deref().unwrap_or("host"), record);
        if let Some(cause) = &record.cause {
            self.by_cause.add(host, cause, record);
        }
    }

    /// A name gets its host in front only if there are several.
    pub fn named(&self, groups: &Groups) -> BTreeMap<String, Counts> {
        let label = |host, name: &str| {
            if self.by_host.len() > 1 { format!("{host}/{name}") } else { name.into() }
        };
        groups.0.iter().map(|((host, name), &counts)| (label(host, name), counts)).collect()
    }

    /// A cause means the same on every host.
    pub fn causes(&self) -> BTreeMap<String, Counts> {
        let mut causes: BTreeMap<String, Counts> = BTreeMap::new();
        for ((_, cause), counts) in &self.by_cause.0 {
            let sum = causes.entry(cause.clone()).or_default();
            sum.rewritten += counts.rewritten;
            sum.plain += counts.plain;
            sum.repaired += counts.repaired;
            sum.failed += counts.failed;
        }
        causes
    }

    /// Whether the traces show any registration at all, be it of a dma-buf of the program's own.
    pub fn has_registration(&self) -> bool {
        self.total.named().iter().any(|(_, count)| *count > 0) || self.registered_again > 0
    }

    pub fn why_nothing_was_rewritten(&self) -> Vec<&'static str> {
        match self.total {
            Counts { rewritten: 1.., .. } => vec![],
            Counts { failed: 1.., .. } => vec!["registration failed, for the causes listed"],
            _ if self.unproven > 0 => vec![
                "the program uses dma-buf itself, and the shim could not prove its offset 0 right, so it may reach the wrong bytes",
            ],
            Counts { repaired: 1.., .. } => {
                vec!["the program uses dma-buf itself, and the shim only corrected its offsets"]
            }
            Counts { plain: 1.., .. } => vec![
                "plain registration accepted the GPU memory. That does not prove that transfers reach the right bytes: `dmabuf-shim check` compares them",
            ],
            _ => vec![
                "the program uses dma-buf itself, or copies through the host because it found no peer-memory driver",
                "it loads libibverbs with RTLD_DEEPBIND or dlmopen, which bypass the shim",
                "LD_PRELOAD or DMABUF_SHIM_TRACE did not reach the worker processes, or the mode is off",
                "it has not registered GPU memory yet: some clients wait for the first transfer",
            ],
        }
    }
}
