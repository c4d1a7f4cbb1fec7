//! Says where a client would leave what `check` has tested, and how to keep it there.

use super::Status::{Failure, Skipped, Warning};
use super::bandwidth::{Gbps, Speed, TOLERATED_SHARE};
use super::finding::about;
use super::no_traffic::{self, Ends};
use super::{Code, Finding, Subject};
use crate::clients;
use crate::plan::{Basis, Plan, contains};
use crate::record::{Client, Host, Minimum, Nic, NodeRecord, Variables};
use fabric::Setting;
use itertools::Itertools;

/// The clients that are in use get a warning each. With none, one note covers them all.
pub fn findings(node: &NodeRecord, plan: &Plan) -> Vec<Finding> {
    let in_use = clients::in_use(&node.inventory.host);
    if !in_use.is_empty() {
        return in_use.iter().filter_map(|&client| of_clients(&[client], node, plan)).collect();
    }
    let note = of_clients(&Client::ALL, node, plan);
    Vec::from_iter(note.map(|finding| Finding { status: Skipped, ..finding }))
}

fn of_clients(all: &[Client], node: &NodeRecord, plan: &Plan) -> Option<Finding> {
    let host = &node.inventory.host;
    let works =
        |nic: &&Nic| node.pairs.iter().any(|pair| pair.nic == nic.name && pair.moves_bytes());
    let proved =
        Vec::from_iter(plan.rails.iter().copied().filter(works).filter(|nic| plan.is_rail(nic)));
    let rails = if plan.basis == Basis::Named { &plan.rails } else { &plan.siblings };
    let mut doubts = Vec::new();
    let mut exports = Variables::new();
    for &client in all.iter().filter(|_| !proved.is_empty()) {
        let entry = client.entry();
        let used = clients::nics_of(client, &node.inventory);
        let (own, others): (Vec<_>, Vec<_>) =
            used.into_iter().partition(|nic| contains(rails, nic));
        // A server's own list is not for a variable to narrow.
        if !others.is_empty() && host.servers_nics.is_empty() {
            let names = others.iter().map(|nic| &nic.name).join(", ");
            doubts.push((format!("{names} too, beside the rails"), client));
            let kept = Vec::from_iter(
                proved.iter().copied().filter(|nic| own.is_empty() || contains(&own, nic)),
            );
            exports.insert(entry.nic_variable.into(), (entry.list_of)(&kept));
        }
        if let Some(doubt) = proved.iter().find_map(|nic| doubtful_gid(client, host, nic)) {
            doubts.push((doubt, client));
            let mut indices = proved.iter().map(|nic| nic.own_settings(&host.fabric).gid_index);
            let shared = indices.all_equal_value().ok().flatten();
            let variable = entry.variable_for(Setting::GidIndex);
            exports
                .extend(variable.zip(shared).map(|(name, index)| (name.into(), index.to_string())));
        }
    }
    let sentence = |doubt: &String| {
        let mut clients =
            doubts.iter().filter(|(other, _)| other == doubt).map(|(_, client)| client);
        format!("{} would use {doubt}", clients.join(", "))
    };
    let reason = doubts.iter().map(|(doubt, _)| doubt).unique().map(sentence).join("; ");
    let cure = match exports.is_empty() {
        true => {
            "The rails' best GIDs have different indices, so remove the other addresses from their interfaces"
        }
        false => "To keep a client to what is meant for it, export its variables",
    };
    let finding = about(Code::ClientChoice, "clients").is(Warning, reason, cure);
    (!doubts.is_empty()).then_some(Finding { exports, ..finding })
}

/// A GID that a variable has chosen is meant, and has a trial of its own.
fn doubtful_gid(client: Client, host: &Host, nic: &Nic) -> Option<String> {
    let port = nic.port().filter(|port| port.is_ethernet)?;
    let prediction = clients::predict(client, host, nic);
    let theirs = port.gid(&prediction.settings).ok()??;
    let best = port.gid(&nic.own_settings(&host.fabric)).ok()??;
    let is_doubtful = theirs != best && !prediction.sources.contains_key(&Setting::GidIndex);
    is_doubtful.then(|| format!("the GID {theirs} of {}, and not {best}", nic.name))
}

/// The routes between rails cost time, so only `--client` and `--all-pairs` have them tested.
pub fn untested_crossings(host: &Host) -> Option<Finding> {
    let mut in_use = clients::in_use(host).into_iter();
    let client = in_use.find(|&client| clients::crosses_rails(client, host))?;
    Some(about(Code::NotTested, "routes").is(
        Skipped,
        format!("the routes from one rail to another were not tested, and {client} uses them"),
        &format!("Add --client {}", client.name()),
    ))
}

/// Compares the speed with a client's settings to that of the same pair with the usual ones.
pub fn slowness(
    client: Client,
    ends: Ends,
    speeds: [Speed; 2],
    minimum: Minimum,
) -> Option<Finding> {
    let [usual, theirs] = speeds;
    let shortfall = theirs.shortfall(Some(usual), minimum)?;
    let misses_only_there = shortfall.status == Failure
        && usual.shortfall(None, minimum).is_none_or(|usual| usual.status < Failure);
    if theirs.slower() >= TOLERATED_SHARE * usual.slower() && !misses_only_there {
        return None;
    }
    let mut causes = no_traffic::differences(client, ends, |_| true);
    let mut cure = "Correct those settings, or unset their variables".to_owned();
    let mut predictions = ends.iter().map(|(host, nic)| clients::predict(client, host, nic));
    if let Some(strict) = predictions.find(|it| it.settings.relaxed_ordering == Some(false)) {
        let source = strict.sources.get(&Setting::RelaxedOrdering);
        if causes.is_empty() {
            cure = match source {
                Some(source) => format!("Unset {}", source.variable),
                None => format!(
                    "{client} has no variable for that, so force relaxed ordering in the NIC's firmware"
                ),
            };
        }
        causes
            .push(source.map_or("no relaxed ordering".into(), |it| {
                format!("no relaxed ordering, by {it}")
            }));
    }
    let reason = format!(
        "with {client}'s settings ({}), GPU memory reaches {} Gb/s, and otherwise {}",
        causes.join(", "),
        Gbps(theirs.slower()),
        Gbps(usual.slower())
    );
    let subject = about(Code::ClientSlow, "bandwidth").on(Subject::of_nic(ends[0].1));
    Some(subject.is(shortfall.status, reason, &cure))
}
