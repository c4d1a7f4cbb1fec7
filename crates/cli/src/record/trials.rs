//! The things that clients do, each of which `check` tries in a process of its own.

use diagnosis::Size;
use std::fmt;

/// In the order in which a pair's trials are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trial {
    Ordinary,
    Vmm,
    Atomics,
    EveryNic,
    Large(usize),
    TwoNodes,
    Bandwidth,
}

impl Trial {
    /// The trials that each pair gets on one node. `EveryNic` is tried once for each GPU instead.
    pub fn for_each_pair(large: Option<usize>) -> Vec<Self> {
        [Self::Ordinary, Self::Vmm, Self::Atomics]
            .into_iter()
            .chain(large.map(Self::Large))
            .collect()
    }

    pub fn is_for_some_clients(self) -> bool {
        matches!(self, Self::Vmm | Self::Atomics)
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ordinary => f.write_str("ordinary memory"),
            Self::Vmm => f.write_str("VMM memory (expandable segments, sleep mode)"),
            Self::Atomics => f.write_str("remote atomics (MORI, UCX)"),
            Self::EveryNic => f.write_str("one buffer on every NIC (Mooncake)"),
            Self::Large(size) => write!(f, "a region of {}", Size(*size as u64)),
            Self::TwoNodes => f.write_str("the exchange with the other node"),
            Self::Bandwidth => f.write_str("the bandwidth test"),
        }
    }
}
