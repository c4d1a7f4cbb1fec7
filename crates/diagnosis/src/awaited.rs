//! Ranges of addresses that a process has yet to register, because their region went stale or was refused.

use std::collections::BTreeMap;
use std::ops::Range;

struct Waiting<V> {
    value: V,
    /// The parts of the range that no later registration has covered.
    uncovered: Vec<Range<u64>>,
}

/// Only a registration with the same `Owner`, such as a NIC, covers a range.
pub struct AwaitedRanges<Owner, V> {
    /// The key holds the range's start and end.
    waiting: BTreeMap<(Owner, u64, u64), Waiting<V>>,
    /// No range has been longer, which bounds the search for those that overlap a registration.
    longest: u64,
}

impl<Owner, V> Default for AwaitedRanges<Owner, V> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), longest: 0 }
    }
}

impl<Owner: Ord + Clone, V: Default> AwaitedRanges<Owner, V> {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Starts to wait for the whole range, and gives the value that is kept with it.
    pub fn wait_for(&mut self, owner: Owner, range: Range<u64>) -> &mut V {
        self.longest = self.longest.max(range.end - range.start);
        let new = || Waiting { value: V::default(), uncovered: Vec::new() };
        let waiting = self.waiting.entry((owner, range.start, range.end)).or_insert_with(new);
        waiting.uncovered = vec![range];
        &mut waiting.value
    }

    /// Notes a registration, and gives the values of the ranges that are now wholly covered.
    pub fn cover(&mut self, owner: Owner, new: Range<u64>) -> Vec<V> {
        let lowest = (owner.clone(), new.start.saturating_sub(self.longest), 0);
        let sides = |part: &Range<u64>| {
            [part.start..part.end.min(new.start), part.start.max(new.end)..part.end]
        };
        let mut covered = Vec::new();
        for (key, Waiting { uncovered, .. }) in self.waiting.range_mut(lowest..(owner, new.end, 0))
        {
            *uncovered = uncovered.iter().flat_map(sides).filter(|side| !side.is_empty()).collect();
            covered.extend(uncovered.is_empty().then(|| key.clone()));
        }
        covered.iter().filter_map(|key| Some(self.waiting.remove(key)?.value)).collect()
    }

    pub fn into_values(self) -> impl Iterator<Item = V> {
        self.waiting.into_values().map(|waiting| waiting.value)
    }
}
