//! From the inventory and the options to the pairs that are tested, and the NICs that are left out.

pub mod ceiling;
pub mod cluster;
pub mod evidence;
pub mod experiments;
pub mod loopback;
pub mod matching;
mod rails;
pub mod route_trials;
pub mod shape;
#[cfg(test)]
mod tests;

pub use rails::{Basis, LeftOut};

use crate::clients;
use crate::record::{Gpu, Inventory, Nic, Selection, TrialRecord};
use std::cmp::Reverse;

#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub gpu: &'a Gpu,
    pub nic: &'a Nic,
}

impl PartialEq for Pair<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.has_gpu(other.gpu) && self.has_nic(other.nic)
    }
}

impl<'a> Pair<'a> {
    pub fn of_trial(inventory: &'a Inventory, trial: &TrialRecord) -> Self {
        let devices = inventory.gpu(trial.gpu).zip(inventory.nic(&trial.nic));
        let (gpu, nic) = devices.expect("a consistent record has the devices that it names");
        Self { gpu, nic }
    }

    /// A key that sorts a nearer GPU and NIC higher.
    pub fn nearness(&self) -> impl Ord + use<> {
        self.gpu.place.nearness(&self.nic.place)
    }

    pub fn has_gpu(&self, gpu: &Gpu) -> bool {
        self.gpu.probe.id == gpu.probe.id
    }

    pub fn has_nic(&self, nic: &Nic) -> bool {
        self.nic.name == nic.name
    }
}

pub struct Plan<'a> {
    pub gpus: Vec<&'a Gpu>,
    /// The NICs that the verdict covers, whether or not they work.
    pub rails: Vec<&'a Nic>,
    /// Each of those GPUs and rails is in at least one pair. The pairs are in the order of the GPUs.
    pub pairs: Vec<Pair<'a>>,
    /// Every other NIC.
    pub left_out: Vec<(&'a Nic, LeftOut)>,
    /// All of the node's rails, also those outside the verdict. A rail's rate is compared with theirs.
    pub siblings: Vec<&'a Nic>,
    /// Those of the siblings that serve this process's GPUs, and that it can reach.
    own_rails: Vec<&'a Nic>,
    pub basis: Basis,
}

impl<'a> Plan<'a> {
    pub fn new(inventory: &'a Inventory, selection: &Selection) -> Self {
        let is_wanted = |gpu: &&Gpu| {
            selection.gpus.is_empty() || selection.gpus.iter().any(|name| name.names(gpu))
        };
        let gpus = Vec::from_iter(inventory.gpus.iter().filter(is_wanted));
        let mut sorted = rails::sort(inventory);
        sorted.restore(&selection.known_rails);
        let siblings = sorted.rails.clone();
        sorted.leave_out_what_is_not_here(inventory);
        let is_selected = |pair: &Pair| gpus.iter().any(|gpu| pair.has_gpu(gpu));

        let mut nics = sorted.rails.clone();
        if !selection.nics.is_empty() {
            let is_named = |nic: &&Nic| selection.nics.iter().any(|name| name.names(nic));
            nics = inventory.nics.iter().filter(is_named).collect();
            sorted.basis = Basis::Named;
            sorted.left_out = Vec::new();
        } else if selection.all_pairs {
            nics = inventory
                .nics
                .iter()
                .filter(|nic| nic.can_be_tried() || contains(&nics, nic))
                .collect();
        } else if let Some(of_clients) = of_named_clients(inventory, &nics) {
            let unused = nics.iter().filter(|nic| !contains(&of_clients, nic));
            sorted.left_out.extend(unused.map(|&nic| (nic, LeftOut::NotInClientsList)));
            nics = of_clients;
        }
        let pairs = if selection.all_pairs {
            gpus.iter().flat_map(|&gpu| nics.iter().map(move |&nic| Pair { gpu, nic })).collect()
        } else if sorted.basis == Basis::Named {
            nearest(&gpus, &nics)
        } else {
            // Pairing all the GPUs first gives a selected one the same rails as in a whole check.
            let every_gpu: Vec<_> = inventory.gpus.iter().collect();
            nearest(&every_gpu, &nics).into_iter().filter(is_selected).collect()
        };

        // With no GPU there is no pair, but `doctor` still judges the rails.
        nics.retain(|nic| gpus.is_empty() || pairs.iter().any(|pair| pair.has_nic(nic)));
        let others = inventory.nics.iter().filter(|nic| !contains(&nics, nic));
        let left_out = others
            .map(|nic| (nic, sorted.reason_for(nic).unwrap_or(LeftOut::NotSelected)))
            .collect();
        Self {
            gpus,
            rails: nics,
            pairs,
            left_out,
            siblings,
            own_rails: sorted.rails,
            basis: sorted.basis,
        }
    }

    pub fn rail_count(&self) -> usize {
        let counts = |nic: &&&Nic| self.basis == Basis::Named || contains(&self.own_rails, nic);
        self.rails.iter().filter(counts).count()
    }

    /// With --all-pairs or --client the plan holds front-end NICs too, and this tells the rails from those.
    pub fn is_rail(&self, nic: &Nic) -> bool {
        self.basis == Basis::Named || contains(&self.siblings, nic)
    }
}

/// The rails that the named clients may use, whatever their state, and the other NICs that they would.
fn of_named_clients<'a>(inventory: &'a Inventory, rails: &[&'a Nic]) -> Option<Vec<&'a Nic>> {
    let host = &inventory.host;
    let is_used = |nic: &&Nic| {
        host.clients.iter().any(|&client| match contains(rails, nic) {
            true => clients::may_use(client, host, nic),
            false => contains(&clients::nics_of(client, inventory), nic),
        })
    };
    Some(Vec::from_iter(inventory.nics.iter().filter(is_used))).filter(|nics| !nics.is_empty())
}

pub fn contains(nics: &[&Nic], nic: &Nic) -> bool {
    nics.iter().any(|other| other.name == nic.name)
}

/// Gives each GPU its nearest NIC, and then each NIC that is left its nearest GPU. Of devices that
/// are equally near, the least used is taken.
fn nearest<'a>(gpus: &[&'a Gpu], nics: &[&'a Nic]) -> Vec<Pair<'a>> {
    let mut pairs: Vec<Pair> = Vec::new();
    let distance = |pair: &Pair| Reverse(pair.nearness());
    for &gpu in gpus {
        let uses = |nic| pairs.iter().filter(|pair| pair.has_nic(nic)).count();
        let candidates = nics.iter().map(|&nic| Pair { gpu, nic });
        pairs.extend(candidates.min_by_key(|pair| (distance(pair), uses(pair.nic))));
    }
    for &nic in nics {
        if !pairs.iter().any(|pair| pair.has_nic(nic)) {
            let uses = |gpu| pairs.iter().filter(|pair| pair.has_gpu(gpu)).count();
            let candidates = gpus.iter().map(|&gpu| Pair { gpu, nic });
            pairs.extend(candidates.min_by_key(|pair| (distance(pair), uses(pair.gpu))));
        }
    }
    pairs.sort_by_key(|pair| gpus.iter().position(|gpu| pair.has_gpu(gpu)));
    pairs
}
