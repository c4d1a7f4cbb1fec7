//! The stale regions of a trace whose range the process has not registered again yet.

use diagnosis::trace::Record;
use std::collections::BTreeMap;
use std::ops::Range;

/// A stale region in excess of these counts as a failure at once.
const MOST_WAITING: usize = 1 << 18;

/// A host, a process and a NIC.
type Owner = (Option<String>, u32, String);

struct Waiting {
    record: Record,
    /// The parts of the region that no later registration has covered.
    uncovered: Vec<Range<u64>>,
}

#[derive(Default)]
pub struct StaleRegions {
    /// The key holds the region's start, and a serial number.
    waiting: BTreeMap<(Owner, u64, u64), Waiting>,
    added: u64,
    /// No region has been longer, which bounds the search for those that overlap a range.
    longest: u64,
}

fn owner_and_range(record: &Record) -> Option<(Owner, Range<u64>)> {
    let start = u64::from_str_radix(record.address.strip_prefix("0x")?, 16).ok()?;
    let owner = (record.host.clone(), record.pid, record.nic.clone());
    Some((owner, start..start.checked_add(record.length)?))
}

impl StaleRegions {
    /// Keeps the record of a stale region, and says whether it could.
    pub fn add(&mut self, record: &Record) -> bool {
        let has_room = self.waiting.len() < MOST_WAITING;
        let Some((owner, range)) = owner_and_range(record).filter(|_| has_room) else {
            return false;
        };
        self.added += 1;
        self.longest = self.longest.max(record.length);
        let key = (owner, range.start, self.added);
        self.waiting.insert(key, Waiting { record: record.clone(), uncovered: vec![range] });
        true
    }

    /// Notes a registration that succeeded, and returns how many stale regions that makes good.
    pub fn cover(&mut self, record: &Record) -> u64 {
        let is_needed = !self.waiting.is_empty();
        let Some((owner, new)) = is_needed.then(|| owner_and_range(record)).flatten() else {
            return 0;
        };
        let candidates =
            (owner.clone(), new.start.saturating_sub(self.longest), 0)..(owner, new.end, 0);
        let mut made_good = Vec::new();
        for (key, Waiting { uncovered, .. }) in self.waiting.range_mut(candidates) {
            let sides = |part: &Range<u64>| {
                [part.start..part.end.min(new.start), part.start.max(new.end)..part.end]
            };
            *uncovered = uncovered.iter().flat_map(sides).filter(|side| !side.is_empty()).collect();
            made_good.extend(uncovered.is_empty().then(|| key.clone()));
        }
        made_good.iter().filter_map(|key| self.waiting.remove(key)).count() as u64
    }

    pub fn into_records(self) -> impl Iterator<Item = Record> {
        self.waiting.into_values().map(|waiting| waiting.record)
    }
}
