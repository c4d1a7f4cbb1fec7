//! The cluster's JSON. Each node's entry extends the report of `check` on one node.

use super::route_verdict;
use crate::judge::bandwidth::Speed;
use crate::judge::cluster::{Cluster, Culprit, JudgedRoute, Node};
use crate::judge::{Judgement, Status};
use crate::node::Host;
use crate::output::check::report_json;
use crate::output::json::{BandwidthJson, FindingJson, verdict_name};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::io::{BufWriter, Write};

/// The parts of a node's own report that the first node passes on without judging them.
#[derive(Default, Serialize, Deserialize)]
pub struct NodeDetails {
    settings: Map<String, Value>,
    pairs: Vec<PairDetails>,
    cross_checks: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
struct PairDetails {
    gpu: String,
    nic: String,
    verdict: String,
    reason: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Serialize)]
struct ClusterJson<'a> {
    verdict: &'static str,
    nodes: Vec<NodeJson<'a>>,
    routes: Vec<RouteJson<'a>>,
    findings: Vec<FindingJson<'a>>,
}

#[derive(Serialize)]
struct NodeJson<'a> {
    rank: usize,
    host: Option<&'a str>,
    verdict: &'static str,
    #[serde(flatten)]
    details: NodeDetails,
    findings: Vec<FindingJson<'a>>,
}

#[derive(Serialize)]
struct RouteJson<'a> {
    ends: [EndJson<'a>; 2],
    retry: bool,
    verdict: &'static str,
    reason: Option<&'a str>,
    culprit: Option<&'static str>,
}

#[derive(Serialize)]
struct EndJson<'a> {
    rank: usize,
    host: Option<&'a str>,
    nic: &'a str,
    at_fault: bool,
    /// That of the end's slowest GPU on this route.
    #[serde(skip_serializing_if = "Option::is_none")]
    bandwidth: Option<BandwidthJson>,
}

impl NodeDetails {
    pub fn new(host: &Host, judgement: &Judgement) -> Result<Self> {
        Ok(serde_json::from_value(json!(report_json(host, judgement)))?)
    }
}

/// `details` has an entry for each node.
pub fn json(out: impl Write, cluster: &Cluster, details: Vec<NodeDetails>) -> Result<()> {
    let report = ClusterJson {
        verdict: verdict_name(cluster.verdict),
        nodes: cluster
            .nodes
            .iter()
            .zip(details)
            .map(|(node, details)| node_json(node, details))
            .collect(),
        routes: cluster.routes.iter().map(|route| route_json(cluster, route)).collect(),
        findings: cluster.findings.iter().map(Into::into).collect(),
    };
    let mut out = BufWriter::new(out);
    serde_json::to_writer_pretty(&mut out, &report)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// Each pair gains what the tests between nodes have shown of it.
fn node_json(node: &Node, mut details: NodeDetails) -> NodeJson<'_> {
    for pair in &mut details.pairs {
        let mut failures = node.findings.iter().filter(|finding| finding.status == Status::Failure);
        if let Some(failure) = failures.find(|each| each.subject.covers_names(&pair.gpu, &pair.nic))
        {
            (pair.verdict, pair.reason) = ("fail".into(), failure.in_full());
        }
        if let Some(&(.., speed)) =
            node.speeds.iter().find(|(gpu, nic, _)| (gpu, nic) == (&pair.gpu, &pair.nic))
        {
            pair.rest.insert("bandwidth".into(), json!(BandwidthJson::from(speed)));
        }
    }
    NodeJson {
        rank: node.rank,
        host: node.host.as_deref(),
        verdict: verdict_name(node.verdict),
        details,
        findings: node.findings.iter().map(Into::into).collect(),
    }
}

fn route_json<'a>(cluster: &'a Cluster, route: &'a JudgedRoute) -> RouteJson<'a> {
    let culprit = route.trouble.as_ref().map(|(_, culprit)| *culprit);
    let end = |side: usize| {
        let (rank, nic) = &route.ends[side];
        let speeds = route.speeds[side].iter().map(Speed::from);
        EndJson {
            rank: *rank,
            host: cluster.nodes[*rank].host.as_deref(),
            nic,
            at_fault: matches!(culprit, Some(Culprit::Ends(ends)) if ends[side]),
            bandwidth: speeds
                .min_by(|one, other| one.slower().total_cmp(&other.slower()))
                .map(Into::into),
        }
    };
    RouteJson {
        ends: [end(0), end(1)],
        retry: route.is_retry,
        verdict: route_verdict(route),
        reason: route.trouble.as_ref().map(|(trouble, _)| trouble.reason.as_str()),
        culprit: culprit.map(|culprit| match culprit {
            Culprit::Ends(_) => "end",
            Culprit::Route => "route",
            Culprit::Undecided => "unknown",
        }),
    }
}
