//! The cluster's metrics. Routes are only counted, since the partners change with the set of nodes.

use super::route_verdict;
use crate::judge::{Finding, Report};
use crate::output::json::{status_name, verdict_name};
use crate::output::metrics::{self, Family};
use anyhow::Result;
use std::io::Write;

pub fn metrics(mut out: impl Write, cluster: &Report, ended_at: u64) -> Result<()> {
    let mut nodes = Family::new(
        "cluster_node",
        "1 for each node, with its verdict.",
        ["host", "rank", "verdict"],
    );
    let mut findings = Family::new(
        "cluster_findings",
        "How many findings a node's NIC has.",
        ["host", "nic", "status"],
    );
    let mut bandwidth = Family::new(
        "cluster_bandwidth_bytes_per_second",
        "A pair's best payload rates with another node, and its ceiling.",
        ["host", "gpu", "nic", "kind"],
    );
    let mut codes = Family::new(
        "cluster_finding_codes",
        "How many findings have each code.",
        ["code", "host", "nic", "status"],
    );
    let mut count = |host: &str, finding: &Finding| {
        let nic = finding.subject.nic().unwrap_or_default();
        findings.add([host, nic, status_name(finding.status)], 1.0);
        codes.add([finding.code.name(), host, nic, status_name(finding.status)], 1.0);
    };
    cluster.findings.iter().for_each(|finding| count("", finding));
    for node in &cluster.nodes {
        let host = &*node.name();
        nodes.set([host, &node.rank.to_string(), verdict_name(node.verdict)], 1.0);
        node.findings.iter().for_each(|finding| count(host, finding));
        for judged in &node.pairs {
            for (kind, rate) in judged.speed.iter().flat_map(metrics::bytes_per_second) {
                bandwidth.set([host, &judged.pair.gpu.name(), &judged.pair.nic.name, kind], rate);
            }
        }
    }
    let mut routes =
        Family::new("cluster_routes", "How many routes had each verdict.", ["verdict"]);
    cluster.routes.iter().for_each(|route| routes.add([route_verdict(route)], 1.0));
    bandwidth.print(&mut out)?;
    codes.print(&mut out)?;
    findings.print(&mut out)?;
    nodes.print(&mut out)?;
    routes.print(&mut out)?;
    metrics::verdict(out, "cluster", cluster.passes(), ended_at)
}
