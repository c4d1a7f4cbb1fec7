//! The stale regions of a trace whose range the process has not registered again yet.

use diagnosis::AwaitedRanges;
use diagnosis::trace::Record;
use std::ops::Range;

/// A stale region in excess of these counts as a failure at once.
const MOST_WAITING: usize = 1 << 18;

/// A host, a process and a NIC.
type Owner = (Option<String>, u32, String);

#[derive(Default)]
pub struct StaleRegions {
    ranges: AwaitedRanges<Owner, Vec<Record>>,
    records: usize,
}

fn owner_and_range(record: &Record) -> Option<(Owner, Range<u64>)> {
    let start = u64::from_str_radix(record.address.strip_prefix("0x")?, 16).ok()?;
    let owner = (record.host.clone(), record.pid, record.nic.clone());
    Some((owner, start..start.checked_add(record.length)?))
}

impl StaleRegions {
    /// Keeps the record of a stale region, and says whether it could.
    pub fn add(&mut self, record: &Record) -> bool {
        let has_room = self.records < MOST_WAITING;
        let Some((owner, range)) = owner_and_range(record).filter(|_| has_room) else {
            return false;
        };
        let records = self.ranges.wait_for(owner, range);
        // Most ranges go stale once, and a list would otherwise make room for four records.
        records.reserve_exact(usize::from(records.is_empty()));
        records.push(record.clone());
        self.records += 1;
        true
    }

    /// Notes a registration that succeeded, and returns how many stale regions that makes good.
    pub fn cover(&mut self, record: &Record) -> u64 {
        let is_needed = !self.ranges.is_empty();
        let Some((owner, new)) = is_needed.then(|| owner_and_range(record)).flatten() else {
            return 0;
        };
        let made_good: usize = self.ranges.cover(owner, new).iter().map(Vec::len).sum();
        self.records -= made_good;
        made_good as u64
    }

    pub fn into_records(self) -> impl Iterator<Item = Record> {
        self.ranges.into_values().flatten()
    }
}
