//! Counts what becomes of GPU registrations, for `dmabuf-shim status`. Nothing is allocated, and no
//! file is made, until the process has tried to register GPU memory.

mod file;

use crate::leaf_mutex::LeafMutex;
use crate::per_process::PerProcess;
use crate::settings;
use diagnosis::statistics::{Counts, Description, LastCause, MOST_PAIRS};
use diagnosis::{AwaitedRanges, Refusal};
use file::StatisticsFile;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::UNIX_EPOCH;

/// A failure beyond these ranges is never taken as made good.
const MOST_AWAITED: usize = 1 << 16;
const OTHERS: &str = "(others)";

static STATISTICS: PerProcess<LeafMutex<Statistics>> = PerProcess::new();

#[used]
static LABEL: &str = diagnosis::statistics_label!();

/// A GPU with a NIC, as the index of its row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pair(usize);

#[derive(Clone, Copy)]
pub enum Failure {
    Refused,
    Stale,
}

/// The failures that the registration of one range would make good, by row. The address may have held
/// the memory of several GPUs in turn.
type Awaited = BTreeMap<usize, Standing>;

#[derive(Default)]
struct Standing {
    refused: u64,
    stale: u64,
}

#[derive(Default)]
struct Statistics {
    description: Description,
    rows: Vec<Counts>,
    /// The ranges are kept by NIC.
    awaited: AwaitedRanges<String, Awaited>,
    file: Option<StatisticsFile>,
}

fn with_statistics<R: Default>(work: impl FnOnce(&mut Statistics) -> R) -> R {
    STATISTICS.if_used().map(|statistics| statistics.with(work)).unwrap_or_default()
}

fn wide(range: &Range<usize>) -> Range<u64> {
    range.start as u64..range.end as u64
}

impl Statistics {
    fn change(&mut self, Pair(index): Pair, change: impl FnOnce(&mut Counts)) {
        let Some(counts) = self.rows.get_mut(index) else { return };
        change(counts);
        match &mut self.file {
            Some(file) => file.write(&[(index, *counts)], None),
            None => self.write_all(),
        }
    }

    /// If the file cannot be made now, the next change tries again, and nothing is lost.
    fn write_all(&mut self) {
        if self.file.is_none() {
            self.file = StatisticsFile::create();
            self.description.settings = settings::get().given.clone();
        }
        if let Some(file) = &mut self.file {
            let rows = Vec::from_iter(self.rows.iter().copied().enumerate());
            file.write(&rows, Some(&self.description));
        }
    }

    fn pair(&mut self, gpu: &str, nic: &str) -> Pair {
        let pairs = &mut self.description.pairs;
        if let Some(index) = pairs.iter().position(|pair| pair.0 == gpu && pair.1 == nic) {
            return Pair(index);
        }
        if pairs.len() < MOST_PAIRS {
            let is_last = pairs.len() == MOST_PAIRS - 1;
            pairs.push(if is_last {
                (OTHERS.into(), OTHERS.into())
            } else {
                (gpu.into(), nic.into())
            });
            self.rows.push(Counts::default());
            self.write_all();
        }
        Pair(self.rows.len() - 1)
    }

    fn cover(&mut self, nic: &str, range: &Range<usize>) {
        if self.awaited.is_empty() {
            return;
        }
        let made_good = self.awaited.cover(nic.into(), wide(range));
        for (row, Standing { refused, stale }) in made_good.into_iter().flatten() {
            self.change(Pair(row), |counts| {
                counts.still_refused -= refused;
                counts.still_stale -= stale;
            });
        }
    }
}

impl Pair {
    pub fn of(gpu: &str, nic: &str) -> Self {
        STATISTICS.get().with(|statistics| statistics.pair(gpu, nic))
    }

    pub fn count(self, change: impl FnOnce(&mut Counts)) {
        with_statistics(|statistics| statistics.change(self, change));
    }
}

/// A dma-buf region on GPU memory, which counts as live until this value is dropped.
pub struct LiveRegion {
    pair: Pair,
    bytes: u64,
}

impl LiveRegion {
    pub fn new(gpu: &str, nic: &str, range: &Range<usize>) -> Self {
        let bytes = range.len() as u64;
        let pair = STATISTICS.get().with(|statistics| {
            let pair = statistics.pair(gpu, nic);
            statistics.change(pair, |counts| {
                counts.regions += 1;
                counts.bytes = counts.bytes.saturating_add(bytes);
            });
            statistics.cover(nic, range);
            pair
        });
        Self { pair, bytes }
    }

    pub fn pair(&self) -> Pair {
        self.pair
    }
}

impl Drop for LiveRegion {
    fn drop(&mut self) {
        self.pair.count(|counts| {
            counts.regions = counts.regions.saturating_sub(1);
            counts.bytes = counts.bytes.saturating_sub(self.bytes);
        });
    }
}

/// Counts a failure, which stands until `range` is registered on that NIC.
pub fn count_failure(failure: Failure, gpu: &str, nic: &str, range: &Range<usize>) {
    let (refused, stale) = match failure {
        Failure::Refused => (1, 0),
        Failure::Stale => (0, 1),
    };
    STATISTICS.get().with(|statistics| {
        let pair = statistics.pair(gpu, nic);
        statistics.change(pair, |counts| {
            counts.refused += refused;
            counts.still_refused += refused;
            counts.stale += stale;
            counts.still_stale += stale;
        });
        if statistics.awaited.len() < MOST_AWAITED {
            let awaited = statistics.awaited.wait_for(nic.into(), wide(range));
            let standing = awaited.entry(pair.0).or_default();
            standing.refused += refused;
            standing.stale += stale;
        }
    });
}

/// Notes a registration that has no [`LiveRegion`]. The NIC's name is asked for only if a failure stands.
pub fn note_registered(range: &Range<usize>, nic: impl FnOnce() -> String) {
    if with_statistics(|statistics| !statistics.awaited.is_empty()) {
        let nic = nic();
        with_statistics(|statistics| statistics.cover(&nic, range));
    }
}

/// A cause about host memory is kept only in a process that has registered GPU memory too.
pub fn note_cause(refusal: &Refusal, gpu: Option<String>, nic: impl FnOnce() -> String) {
    let statistics = if gpu.is_some() { Some(STATISTICS.get()) } else { STATISTICS.if_used() };
    let Some(statistics) = statistics else { return };
    let cause = LastCause {
        code: refusal.cause.code().into(),
        reason: refusal.reason(),
        cure: refusal.cure(),
        gpu,
        nic: nic(),
        time: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
    };
    statistics.with(|statistics| {
        statistics.description.last_cause = Some(cause);
        statistics.write_all();
    });
}

pub fn show_settings() {
    STATISTICS.get().with(Statistics::write_all);
}

pub fn forget_parent() {
    STATISTICS.forget();
}
