//! Tells the rails from the front-end and storage NICs, by where they sit and what model they are.
//! A NIC's rate never counts, and its state counts only for telling a card's spare port.

use crate::record::{Access, Inventory, Nic, Place};
use std::collections::BTreeSet;

/// What the choice of rails rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// They share PCIe switches with the GPUs.
    Topology,
    /// The bus shows no such switches, so they are assumed to be the commonest model.
    Model,
    Named,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeftOut {
    SubDevice,
    VirtualFunction,
    FarFromGpus,
    OtherModel,
    DefaultRoute,
    Spare,
    NoDeviceNode,
    GpuIsNotHere,
    NotSelected,
}

pub struct Sorted<'a> {
    pub rails: Vec<&'a Nic>,
    pub left_out: Vec<(&'a Nic, LeftOut)>,
    pub basis: Basis,
}

pub fn sort(inventory: &Inventory) -> Sorted<'_> {
    let gpus = inventory.gpu_places();
    let served =
        gpus.iter().filter(|gpu| inventory.nics.iter().any(|nic| nic.place.is_beside(gpu))).count();
    let basis = if served > 0 && 2 * served >= gpus.len() { Basis::Topology } else { Basis::Model };
    let mut sorted = Sorted { rails: inventory.nics.iter().collect(), left_out: Vec::new(), basis };

    sorted.leave_out(LeftOut::SubDevice, |nic, _| matches!(nic.access, Access::SubDevice));
    sorted.leave_out(LeftOut::VirtualFunction, has_usable_physical_function);
    if basis == Basis::Topology {
        sorted.leave_out(LeftOut::FarFromGpus, |nic, _| {
            !gpus.iter().any(|gpu| nic.place.is_beside(gpu))
        });
    }
    let models = commonest_models(&sorted.rails);
    sorted.leave_out(LeftOut::OtherModel, |nic, rails| {
        let is_only_one_of = |gpu: &&Place| {
            let has_usual = rails
                .iter()
                .any(|rail| rail.place.is_beside(gpu) && models.contains(&rail.place.model));
            nic.place.is_beside(gpu) && !has_usual
        };
        // A card may have been replaced by a newer model.
        let is_replacement = !nic.has_default_route && gpus.iter().any(is_only_one_of);
        !models.contains(&nic.place.model) && !is_replacement
    });
    sorted.leave_out(LeftOut::DefaultRoute, |nic, rails| {
        let others = cards_without_default_route(rails);
        !others.contains(nic.card()) && others.len() >= gpus.len().max(1)
    });
    sorted.leave_out(LeftOut::Spare, is_spare);
    sorted
}

impl<'a> Sorted<'a> {
    /// `applies` gets a NIC, and all that are rails so far.
    fn leave_out(&mut self, reason: LeftOut, applies: impl Fn(&Nic, &[&'a Nic]) -> bool) {
        let (out, rails): (Vec<_>, _) =
            self.rails.iter().partition(|nic| applies(nic, &self.rails));
        self.left_out.extend(out.into_iter().map(|nic| (nic, reason)));
        self.rails = rails;
    }

    /// A container sees all of the host's devices in sysfs, also those that it was not given.
    pub fn leave_out_what_is_not_here(&mut self, inventory: &Inventory) {
        self.leave_out(LeftOut::NoDeviceNode, |nic, _| matches!(nic.access, Access::NoDeviceNode));
        let is_beside_ours =
            |nic: &Nic| inventory.gpus.iter().any(|gpu| gpu.place.is_beside(&nic.place));
        // A container whose NICs are all beside other GPUs has to use those.
        if self.basis == Basis::Topology && self.rails.iter().any(|nic| is_beside_ours(nic)) {
            self.leave_out(LeftOut::GpuIsNotHere, |nic, _| !is_beside_ours(nic));
        }
    }

    pub fn reason_for(&self, nic: &Nic) -> Option<LeftOut> {
        self.left_out.iter().find(|(other, _)| other.name == nic.name).map(|(_, reason)| *reason)
    }
}

fn has_usable_physical_function(nic: &Nic, nics: &[&Nic]) -> bool {
    let Some(address) = nic.place.physical_function.as_deref() else { return false };
    nics.iter().any(|other| {
        other.place.address() == Some(address) && matches!(other.access, Access::Open(_))
    })
}

fn cards_without_default_route<'a>(nics: &[&'a Nic]) -> BTreeSet<&'a str> {
    let is_routed = |card: &str| nics.iter().any(|nic| nic.card() == card && nic.has_default_route);
    nics.iter().map(|nic| nic.card()).filter(|card| !is_routed(card)).collect()
}

/// The models with the most cards, not counting a card that has the default route.
fn commonest_models(nics: &[&Nic]) -> BTreeSet<Option<(u32, u32)>> {
    let count = |model| {
        let of_model: Vec<_> =
            nics.iter().copied().filter(|nic| nic.place.model == model).collect();
        cards_without_default_route(&of_model).len()
    };
    let models = nics.iter().map(|nic| nic.place.model);
    let most = models.clone().map(count).max();
    models.filter(|model| Some(count(*model)) == most).collect()
}

/// A down port is a spare if no sibling card has more active ports than its own. On a card that is
/// wholly down, the ports that no sibling uses are spares too, so that only its rails are blamed.
fn is_spare(nic: &Nic, rails: &[&Nic]) -> bool {
    let active =
        || rails.iter().filter(|rail| rail.is_active && rail.place.model == nic.place.model);
    let active_on = |card: &str| active().filter(|rail| rail.card() == card).count();
    let Some(most_on_a_card) = active().map(|rail| active_on(rail.card())).max() else {
        return false;
    };
    let is_used_elsewhere =
        active().any(|rail| rail.card_and_function().1 == nic.card_and_function().1);
    let is_one_of_several = rails.iter().filter(|rail| rail.card() == nic.card()).count() > 1;
    !nic.is_active
        && is_one_of_several
        && (active_on(nic.card()) == most_on_a_card || !is_used_elsewhere)
}
