//! The single changes that are tried on a queue pair that carries not even host memory.

use crate::clients;
use crate::record::{Change, Client, Host, Nic};
use fabric::{Gid, Port, Setting, Settings};
use itertools::Itertools;
use jobs::{Measurement, Unconnected};

const MOST_OTHER_GIDS: usize = 4;
/// An Ethernet frame of the usual size holds a packet of this MTU.
const SMALL_MTU: u32 = 1024;

/// One end of a queue pair that has failed.
#[derive(Clone, Copy)]
pub struct FailedEnd<'a> {
    pub host: &'a Host,
    pub nic: &'a Nic,
    pub settings: Settings,
}

/// The likeliest come first. No class or MTU can keep the kernel from finding a peer.
pub fn changes(FailedEnd { host, nic, settings }: FailedEnd, failed: &Measurement) -> Vec<Change> {
    let Some(port) = nic.port().filter(|_| nic.transport() == Some(fabric::TransportKind::Rc))
    else {
        return Vec::new();
    };
    let mut changes = Vec::new();
    let mut add =
        |setting, value: Option<u32>| changes.extend(value.map(|value| Change { setting, value }));
    let own = nic.own_settings(&host.fabric);
    Setting::OF_THE_PATH.into_iter().for_each(|setting| add(setting, own.get(setting)));
    add(Setting::Mtu, settings.mtu.map(|mtu| if mtu > SMALL_MTU { SMALL_MTU } else { 256 }));
    for setting in [Setting::TrafficClass, Setting::ServiceLevel] {
        add(setting, Some(0));
        // A value that the site has set is better advice than a client's default.
        let predictions = Client::ALL.map(|client| clients::predict(client, host, nic));
        for prediction in predictions.iter().sorted_by_key(|it| !it.sources.contains_key(&setting))
        {
            add(setting, prediction.settings.get(setting));
        }
    }
    add(
        Setting::PkeyIndex,
        port.other_full_pkey(settings.pkey_index).map(|(index, _)| index.into()),
    );
    for gid in other_gids(port, &settings) {
        add(Setting::GidIndex, Some(gid.index.into()));
    }

    let can_help = |setting| match failed.unconnected {
        None => true,
        Some(unconnected) if unconnected.is_unreachable() => setting == Setting::GidIndex,
        Some(Unconnected::NoSuchEntry | Unconnected::Refused(_)) => {
            !matches!(setting, Setting::TrafficClass | Setting::ServiceLevel)
        }
    };
    changes.retain(|it| can_help(it.setting) && settings.get(it.setting) != Some(it.value));
    changes.into_iter().unique().collect()
}

/// A link-local or RoCE v1 GID crosses no router, so it comes last.
fn other_gids<'a>(port: &'a Port, settings: &Settings) -> impl Iterator<Item = &'a Gid> {
    let others =
        port.gids.iter().filter(|gid| port.is_ethernet && Some(gid.index) != settings.gid_index);
    others.sorted_by_key(|gid| gid.rank()).take(MOST_OTHER_GIDS)
}

/// Gives each change of either end together with what the other end does then.
pub fn for_route(ends: [FailedEnd; 2], failed: &Measurement) -> Vec<[Change; 2]> {
    let of_first = changes(ends[0], failed).into_iter();
    let of_first = of_first.filter_map(|change| Some([change, answer(change, ends[0], ends[1])?]));
    let of_second = changes(ends[1], failed).into_iter();
    let of_second =
        of_second.filter_map(|change| Some([answer(change, ends[1], ends[0])?, change]));
    of_first.interleave(of_second).unique().collect()
}

/// A GID's index means nothing on another node, which needs one of the same version and family.
fn answer(change: Change, ours: FailedEnd, theirs: FailedEnd) -> Option<Change> {
    if change.setting != Setting::GidIndex {
        return Some(change);
    }
    let class = |gid: &Gid| (gid.kind, gid.address().is_ipv4(), gid.is_routable());
    let gid = ours.nic.port()?.gids.iter().find(|gid| u32::from(gid.index) == change.value)?;
    let alike = theirs.nic.port()?.gids.iter().filter(|other| class(other) == class(gid));
    let shared_bits = |other: &&Gid| (other.raw.to_bits() ^ gid.raw.to_bits()).leading_zeros();
    let nearest = alike.rev().max_by_key(shared_bits)?;
    Some(Change { value: nearest.index.into(), ..change })
}
