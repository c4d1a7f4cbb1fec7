//! One summary of the cluster, and then only what needs attention.

use super::route_verdict;
use crate::judge::bandwidth::Gbps;
use crate::judge::{Finding, NodeReport, Report, Verdict};
use crate::output::findings;
use crate::output::screen::{Stream, harmless};
use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// The JSON has the rest.
const MOST_HOSTS_NAMED: usize = 16;

pub fn summary(mut out: Stream, cluster: &Report) -> io::Result<()> {
    let verdict = findings::verdict_in_words(out, cluster.verdict);
    let passing = cluster.nodes.iter().filter(|node| node.verdict == Verdict::Pass).count();
    let routes = cluster.routes.iter().filter(|route| route_verdict(route) == "pass").count();
    writeln!(
        out,
        "Verdict: {verdict}. {passing} of {} nodes and {routes} of {} routes pass.",
        cluster.nodes.len(),
        cluster.routes.len()
    )?;
    let speeds = cluster
        .nodes
        .iter()
        .flat_map(|node| &node.pairs)
        .filter_map(|pair| Some(pair.speed?.slower()));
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

    let own =
        cluster.findings.iter().map(|each| (each.subject.name().unwrap_or_default(), vec![each]));
    let mut lines = Vec::from_iter(own.chain(folded(&cluster.nodes)));
    lines.sort_by_key(|(_, alike)| Reverse(alike[0].status));
    if !lines.is_empty() {
        writeln!(out)?;
    }
    lines.iter().try_for_each(|(subjects, alike)| findings::print_alike(out, subjects, alike))
}

/// Gives the findings that say the same of the same devices together, with all the hosts that have them.
fn folded<'a>(nodes: &'a [NodeReport]) -> Vec<(String, Vec<&'a Finding>)> {
    let mut groups: BTreeMap<_, (Vec<&NodeReport>, Vec<&Finding>)> = BTreeMap::new();
    for node in nodes {
        for (statement, alike) in
            node.findings.iter().into_group_map_by(|each| findings::statement(each))
        {
            let devices = alike.iter().filter_map(|each| each.subject.name()).unique().join(", ");
            let (hosts, findings) = groups.entry((statement, devices)).or_default();
            hosts.push(node);
            findings.extend(alike);
        }
    }
    let mut lines = Vec::new();
    for ((_, devices), (hosts, alike)) in
        groups.into_iter().sorted_by_key(|(_, (hosts, _))| hosts[0].rank)
    {
        let separator = if devices.is_empty() { "" } else { ", on " };
        lines.push((format!("{}{separator}{devices}", name_hosts(&hosts, nodes.len())), alike));
    }
    lines
}

fn name_hosts(hosts: &[&NodeReport], in_cluster: usize) -> String {
    let names = hosts.iter().take(MOST_HOSTS_NAMED).map(|node| node.name()).join(", ");
    match hosts.len() {
        count if count == in_cluster && count > 2 => "every node".into(),
        ..=MOST_HOSTS_NAMED => names,
        count => format!("{names} and {} more", count - MOST_HOSTS_NAMED),
    }
}

pub fn bad_hosts(mut out: Stream, cluster: &Report) -> io::Result<()> {
    let bad = || cluster.nodes.iter().filter(|node| node.is_bad());
    for node in bad().filter(|node| node.host.is_none()) {
        eprintln!(
            "dmabuf-shim: rank {} is missing from the list, because its host is unknown",
            node.rank
        );
    }
    writeln!(out, "{}", bad().filter_map(|node| node.host).unique().map(harmless).join(","))
}
