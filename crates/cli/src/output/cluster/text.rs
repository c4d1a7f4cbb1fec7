//! One summary of the cluster, and then only what needs attention.

use super::route_verdict;
use crate::judge::bandwidth::Gbps;
use crate::judge::cluster::{Cluster, Node};
use crate::judge::{Finding, Verdict};
use crate::output::findings;
use console::Style;
use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// The JSON has the rest.
const MOST_HOSTS_NAMED: usize = 16;

pub fn summary(
    mut out: impl Write,
    cluster: &Cluster,
    paint: fn(Style) -> Style,
) -> io::Result<()> {
    let passing = cluster.nodes.iter().filter(|node| node.verdict == Verdict::Pass).count();
    let routes = cluster.routes.iter().filter(|route| route_verdict(route) == "pass").count();
    writeln!(
        out,
        "Verdict: {}. {passing} of {} nodes and {routes} of {} routes pass.",
        findings::verdict_in_words(cluster.verdict, paint),
        cluster.nodes.len(),
        cluster.routes.len()
    )?;
    let speeds =
        cluster.nodes.iter().flat_map(|node| &node.speeds).map(|(.., speed)| speed.slower());
    let speeds = Vec::from_iter(speeds.sorted_by(f64::total_cmp));
    if let Some(&lowest) = speeds.first() {
        let median = speeds[speeds.len() / 2];
        writeln!(
            out,
            "Bandwidth of GPU memory: median {} Gb/s, lowest {} Gb/s.",
            Gbps(median),
            Gbps(lowest)
        )?;
    }

    let own = cluster
        .findings
        .iter()
        .map(|each| (findings::name(&each.subject).unwrap_or_default(), each));
    let mut lines = Vec::from_iter(own.chain(folded(&cluster.nodes)));
    lines.sort_by_key(|(_, finding)| Reverse(finding.status));
    if !lines.is_empty() {
        writeln!(out)?;
    }
    lines
        .iter()
        .try_for_each(|(subjects, finding)| findings::print_one(&mut out, subjects, finding, paint))
}

/// Gives each finding once, with all the hosts that have it for the same devices.
fn folded(nodes: &[Node]) -> Vec<(String, &Finding)> {
    let mut groups: BTreeMap<_, (Vec<&Node>, &Finding)> = BTreeMap::new();
    for node in nodes {
        let alike =
            node.findings.iter().into_group_map_by(|each| (each.status, &each.reason, &each.cure));
        for (statement, alike) in alike {
            let devices =
                alike.iter().filter_map(|each| findings::name(&each.subject)).unique().join(", ");
            groups.entry((statement, devices)).or_insert((Vec::new(), alike[0])).0.push(node);
        }
    }
    let in_order = groups.into_iter().sorted_by_key(|(_, (hosts, _))| hosts[0].rank);
    let line = |((_, devices), (hosts, finding)): ((_, String), (Vec<&Node>, _))| {
        let separator = if devices.is_empty() { "" } else { ", on " };
        (format!("{}{separator}{devices}", name_hosts(&hosts, nodes.len())), finding)
    };
    in_order.map(line).collect()
}

fn name_hosts(hosts: &[&Node], in_cluster: usize) -> String {
    let names = hosts.iter().take(MOST_HOSTS_NAMED).map(|node| node.name()).join(", ");
    match hosts.len() {
        count if count == in_cluster && count > 2 => "every node".into(),
        ..=MOST_HOSTS_NAMED => names,
        count => format!("{names} and {} more", count - MOST_HOSTS_NAMED),
    }
}

pub fn bad_hosts(mut out: impl Write, cluster: &Cluster) -> io::Result<()> {
    let bad = || cluster.nodes.iter().filter(|node| node.is_bad());
    for node in bad().filter(|node| node.host.is_none()) {
        eprintln!(
            "dmabuf-shim: rank {} is missing from the list, because its host is unknown",
            node.rank
        );
    }
    writeln!(out, "{}", bad().filter_map(|node| node.host.as_ref()).unique().join(","))
}
