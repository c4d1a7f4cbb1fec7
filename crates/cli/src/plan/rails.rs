//! Tells the rails from the other NICs. A fault must never turn a rail into something else, so a NIC's
//! rate and state count only where the node has more cards or ports than it needs.

use super::contains;
use super::shape::{Group, Shape, card_count, is_even};
use crate::record::{Access, Inventory, Nic, Place};
use itertools::Itertools;
use std::collections::BTreeSet;

/// A front end is one card, or a bond of two. If more hold default routes, rails are among them.
const MOST_FRONT_END_CARDS: usize = 2;

/// What the choice of rails rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// They share PCIe switches or root buses with the GPUs.
    Topology,
    /// The bus shows no such thing, so they are assumed to be the commonest model.
    Model,
    Named,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeftOut {
    SubDevice,
    VirtualFunction,
    PhysicalFunction,
    FarFromGpus,
    OtherModel,
    Spare,
    DefaultRoute,
    Surplus,
    NoDeviceNode,
    OtherNamespace,
    GpuIsNotHere,
    NotInClientsList,
    NotSelected,
}

pub struct Sorted<'a> {
    pub rails: Vec<&'a Nic>,
    pub left_out: Vec<(&'a Nic, LeftOut)>,
    pub basis: Basis,
}

pub fn sort(inventory: &Inventory) -> Sorted<'_> {
    let gpus = inventory.gpu_places();
    let rails = inventory.nics.iter().collect();
    let mut sorted = Sorted { rails, left_out: Vec::new(), basis: Basis::Model };
    sorted.leave_out(LeftOut::SubDevice, |nic, _| matches!(nic.access, Access::SubDevice));
    sorted.leave_out(LeftOut::PhysicalFunction, yields_to_its_virtual_function);
    sorted.leave_out(LeftOut::VirtualFunction, yields_to_another_function);

    let front_end = front_end_cards(&sorted.rails);
    let mut usual = of_the_commonest_kind(&sorted.rails, &gpus, &front_end);
    let shape = Shape::new(&gpus, &usual);
    let cards_beside_gpus: usize = shape.served().map(Group::cards).sum();
    if shape.is_regular()
        || shape.serves_half_of_the_gpus() && 2 * cards_beside_gpus > card_count(&usual)
    {
        sorted.basis = Basis::Topology;
        sorted.leave_out(LeftOut::FarFromGpus, |nic, _| {
            !gpus.iter().any(|gpu| gpu.is_grouped_with(&nic.place))
                && !has_lost_its_gpu(nic, &shape)
        });
        usual.retain(|nic| contains(&sorted.rails, nic));
    }

    let node = Node { gpus: &gpus, basis: sorted.basis };
    sorted.leave_out(LeftOut::OtherModel, |nic, _| {
        !contains(&usual, nic) && (front_end.contains(nic.card()) || !node.fills_a_gap(nic, &usual))
    });
    sorted.leave_out(LeftOut::Spare, is_spare);
    sorted.leave_out(LeftOut::DefaultRoute, |nic, rails| {
        let others = without(rails, |rail| front_end.contains(rail.card()));
        front_end.contains(nic.card()) && node.can_do_without_front_end(nic, rails, &others)
    });
    sorted.leave_out(LeftOut::Surplus, |nic, rails| {
        is_on_a_slow_card(nic, rails)
            && node.is_surplus(nic, rails, &without(rails, |rail| is_on_a_slow_card(rail, rails)))
    });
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

    /// Takes back what was only assumed about the physical functions at these addresses.
    pub fn restore(&mut self, addresses: &[String]) {
        use LeftOut::{DefaultRoute, FarFromGpus, OtherModel, Spare, Surplus};
        let is_known = |(nic, why): &mut (&Nic, LeftOut)| {
            matches!(why, FarFromGpus | OtherModel | Spare | DefaultRoute | Surplus)
                && addresses.iter().any(|address| nic.place.physical_address() == Some(address))
        };
        self.rails.extend(self.left_out.extract_if(.., is_known).map(|(nic, _)| nic));
        if !addresses.is_empty() {
            self.rails.sort_by_key(|nic| nic.place.address());
        }
    }

    /// A container sees all of the host's devices in sysfs, also those that it was not given.
    pub fn leave_out_what_is_not_here(&mut self, inventory: &Inventory) {
        self.leave_out(LeftOut::NoDeviceNode, |nic, _| matches!(nic.access, Access::NoDeviceNode));
        self.leave_out(LeftOut::OtherNamespace, is_of_another_namespace);
        let ours = Vec::from_iter(inventory.gpus.iter().map(|gpu| &gpu.place));
        let is_beside =
            |gpus: &[&Place], nic: &Nic| gpus.iter().any(|gpu| gpu.is_grouped_with(&nic.place));
        // A container whose NICs are all beside other GPUs has to use those.
        if self.basis == Basis::Topology && self.rails.iter().any(|nic| is_beside(&ours, nic)) {
            let all = inventory.gpu_places();
            self.leave_out(LeftOut::GpuIsNotHere, |nic, _| {
                !is_beside(&ours, nic) && is_beside(&all, nic)
            });
        }
    }

    pub fn reason_for(&self, nic: &Nic) -> Option<LeftOut> {
        self.left_out.iter().find(|(other, _)| other.name == nic.name).map(|(_, reason)| *reason)
    }
}

fn without<'a>(nics: &[&'a Nic], is_out: impl Fn(&Nic) -> bool) -> Vec<&'a Nic> {
    nics.iter().copied().filter(|nic| !is_out(nic)).collect()
}

/// A key that sorts higher the function that this process is likelier to use.
fn usability(nic: &Nic) -> impl Ord {
    let is_given = !matches!(nic.access, Access::NoDeviceNode | Access::Unlisted(_));
    let lacks_address =
        nic.port().is_some_and(|port| port.is_ethernet && port.routable_gids().is_empty());
    (is_given, nic.wiring.has_interface || nic.has_local_address(), !lacks_address)
}

fn on_the_same_port<'a>(nic: &'a Nic, nics: &'a [&Nic]) -> impl Iterator<Item = &'a Nic> {
    let address = nic.place.physical_address();
    let all = nics.iter().copied();
    all.filter(move |other| address.is_some() && other.place.physical_address() == address)
}

fn yields_to_its_virtual_function(nic: &Nic, nics: &[&Nic]) -> bool {
    let is_better =
        |other: &Nic| other.place.physical_function.is_some() && usability(other) > usability(nic);
    nic.place.physical_function.is_none() && on_the_same_port(nic, nics).any(is_better)
}

fn yields_to_another_function(nic: &Nic, nics: &[&Nic]) -> bool {
    let is_better =
        |other: &Nic| other.place.physical_function.is_none() || usability(other) > usability(nic);
    nic.place.physical_function.is_some() && on_the_same_port(nic, nics).any(is_better)
}

/// A privileged pod can open the host's NICs, though their interfaces and addresses stay outside.
fn is_of_another_namespace(nic: &Nic, rails: &[&Nic]) -> bool {
    let was_moved_here = |rail: &&Nic| {
        rail.has_local_address()
            || rail.place.physical_function.is_some() && rail.wiring.has_interface
    };
    nic.wiring.port.is_ethernet()
        && !nic.wiring.has_interface
        && !nic.has_local_address()
        && rails.iter().any(was_moved_here)
}

fn front_end_cards<'a>(nics: &[&'a Nic]) -> BTreeSet<&'a str> {
    let routed = nics.iter().filter(|nic| nic.has_default_route).map(|nic| nic.card());
    Some(BTreeSet::from_iter(routed))
        .filter(|cards| cards.len() <= MOST_FRONT_END_CARDS)
        .unwrap_or_default()
}

/// What like cards share, whatever their state. An NVSwitch's management port has the PCI id of any
/// ConnectX-7, but another board and a lesser PCIe link.
fn kind(nic: &Nic) -> impl Ord {
    let link = nic.place.best_link.map(|lanes| lanes.payload() as u64);
    (nic.place.card_model(), &nic.identity.board, &nic.wiring.port.link_layer, link)
}

/// The kind that is beside the GPUs wins, then one that is for data, then that with the most cards, and
/// then that with the wider link. Kinds that tie are all taken.
fn of_the_commonest_kind<'a>(
    nics: &[&'a Nic],
    gpus: &[&Place],
    front_end: &BTreeSet<&str>,
) -> Vec<&'a Nic> {
    let rank = |nic: &&Nic| {
        let alike = without(nics, |other| kind(other) != kind(nic));
        let back_end = without(&alike, |other| front_end.contains(other.card()));
        let is_beside_gpus = Shape::new(gpus, &alike).serves_half_of_the_gpus();
        let link = nic.place.best_link.filter(|_| !is_beside_gpus).map(|it| it.payload() as u64);
        let is_for_data = !alike.iter().all(|other| other.is_for_management());
        (is_beside_gpus, is_for_data, card_count(&back_end), link)
    };
    nics.iter().copied().max_set_by_key(rank)
}

/// GPUs come in powers of two. With any other number, a card that is as deep in the bus as the rails,
/// and has no GPU beside it, is the rail of one that has gone.
fn has_lost_its_gpu(nic: &Nic, shape: &Shape) -> bool {
    let is_placed_alike = |rail: &&Nic| {
        kind(rail) == kind(nic) && rail.place.path.chain.len() == nic.place.path.chain.len()
    };
    !shape.gpu_count.is_power_of_two()
        && !nic.has_default_route
        && shape.served().flat_map(|group| &group.rails).any(is_placed_alike)
}

fn best_rate<'a>(nics: impl IntoIterator<Item = &'a &'a Nic>) -> Option<f64> {
    nics.into_iter().filter_map(|nic| nic.rate).reduce(f64::max)
}

fn is_on_a_slow_card(nic: &Nic, rails: &[&Nic]) -> bool {
    let own = best_rate(rails.iter().filter(|rail| rail.card() == nic.card()));
    own.is_some() && own < best_rate(rails)
}

/// Answers how many cards a node needs, from its GPUs.
struct Node<'n> {
    gpus: &'n [&'n Place],
    basis: Basis,
}

impl Node<'_> {
    fn is_even(&self, rails: &[&Nic]) -> bool {
        is_even(self.gpus.len(), card_count(rails))
    }

    fn cards_beside(&self, nic: &Nic, rails: &[&Nic]) -> usize {
        Shape::new(self.gpus, rails).group_of(&nic.place).map_or(0, Group::cards)
    }

    /// A card may have been replaced by another make or a newer model.
    fn fills_a_gap(&self, nic: &Nic, usual: &[&Nic]) -> bool {
        let has = |alike: fn(&Nic, &Nic) -> bool| usual.iter().any(|rail| alike(nic, rail));
        let has_its_layer = has(|a, b| a.wiring.port.link_layer == b.wiring.port.link_layer);
        let has_its_model = has(|a, b| a.place.card_model() == b.place.card_model());
        let is_as_fast = nic.rate.is_some() && nic.rate >= best_rate(usual);
        let shape = Shape::new(self.gpus, usual);
        if self.basis == Basis::Topology && shape.is_regular() {
            let has_gap = self.cards_beside(nic, usual) < shape.usual(|group| group.cards());
            has_gap && has_its_layer && (has_its_model || is_as_fast)
        } else {
            !self.is_even(usual) && has_its_layer && has_its_model && is_as_fast
        }
    }

    /// Whether `others`, which are some of the `rails`, are all that the node needs at this NIC's place.
    fn is_surplus(&self, nic: &Nic, rails: &[&Nic], others: &[&Nic]) -> bool {
        if self.basis != Basis::Topology {
            return self.is_even(others) && !self.is_even(rails);
        }
        let usual = Shape::new(self.gpus, rails).usual(|group| group.cards());
        self.cards_beside(nic, others) >= usual.max(1)
    }

    fn can_do_without_front_end(&self, nic: &Nic, rails: &[&Nic], others: &[&Nic]) -> bool {
        match self.basis {
            Basis::Topology => self.is_surplus(nic, others, others),
            _ => {
                self.is_surplus(nic, rails, others) || card_count(others) >= self.gpus.len().max(1)
            }
        }
    }
}

/// A down port is a spare if no sibling card has more active ports than its own. On a card that is
/// wholly down, the ports that no sibling uses are spares too, so that only its rails are blamed.
fn is_spare(nic: &Nic, rails: &[&Nic]) -> bool {
    let is_alike = |rail: &&&Nic| rail.place.card_model() == nic.place.card_model();
    let active = || rails.iter().filter(is_alike).filter(|rail| rail.is_active);
    let active_on = |card: &str| active().filter(|rail| rail.card() == card).count();
    let Some(most_on_a_card) = active().map(|rail| active_on(rail.card())).max() else {
        return false;
    };
    let is_used_elsewhere =
        active().any(|rail| rail.card_and_function().1 == nic.card_and_function().1);
    let is_one_of_several = rails.iter().any(|rail| {
        rail.card() == nic.card() && rail.card_and_function() != nic.card_and_function()
    });
    !nic.is_active
        && is_one_of_several
        && (active_on(nic.card()) == most_on_a_card || !is_used_elsewhere)
}
