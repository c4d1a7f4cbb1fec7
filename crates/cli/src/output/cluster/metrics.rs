//! The cluster's metrics. Routes are only counted, since the partners change with the set of nodes.

use super::route_verdict;
use crate::judge::cluster::Cluster;
use crate::output::json::{status_name, verdict_name};
use crate::output::metrics::{self, Family};
use anyhow::Result;
use std::io::Write;

pub fn metrics(mut out: impl Write, cluster: &Cluster) -> Result<()> {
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
    for node in &cluster.nodes {
        let host = &*node.name();
        nodes.set([host, &node.rank.to_string(), verdict_name(node.verdict)], 1.0);
        for finding in &node.findings {
            findings.add(
                [host, finding.subject.nic().unwrap_or_default(), status_name(finding.status)],
                1.0,
            );
        }
        for (gpu, nic, speed) in &node.speeds {
            for (kind, rate) in metrics::bytes_per_second(speed) {
                bandwidth.set([host, gpu, nic, kind], rate);
            }
        }
    }
    for finding in &cluster.findings {
        findings
            .add(["", finding.subject.nic().unwrap_or_default(), status_name(finding.status)], 1.0);
    }
    let mut routes =
        Family::new("cluster_routes", "How many routes had each verdict.", ["verdict"]);
    cluster.routes.iter().for_each(|route| routes.add([route_verdict(route)], 1.0));
    bandwidth.print(&mut out)?;
    findings.print(&mut out)?;
    nodes.print(&mut out)?;
    routes.print(&mut out)?;
    verdict_metrics(out, cluster.passes())
}

pub fn verdict_metrics(out: impl Write, passes: bool) -> Result<()> {
    metrics::verdict(out, "cluster", "1 if the cluster passed.", passes)
}
