//! The cluster's JSON. Each node's entry extends the report of `check` on one node.

use super::route_verdict;
use crate::judge::Report;
use crate::judge::cluster::{Culprit, JudgedRoute};
use crate::output::check::NodeJson;
use crate::output::json::{BandwidthJson, FindingJson, verdict_name};
use crate::output::screen::{self, Stream};
use crate::record::Purpose;
use serde::Serialize;
use std::io;

#[derive(Serialize)]
struct ClusterJson<'a> {
    verdict: &'static str,
    nodes: Vec<NodeJson<'a>>,
    routes: Vec<RouteJson<'a>>,
    findings: Vec<FindingJson<'a>>,
}

#[derive(Serialize)]
struct RouteJson<'a> {
    ends: [EndJson<'a>; 2],
    retry: bool,
    across_rails: bool,
    verdict: &'static str,
    code: Option<&'static str>,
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

pub fn json(out: Stream, report: &Report) -> io::Result<()> {
    let json = ClusterJson {
        verdict: verdict_name(report.verdict),
        nodes: report.nodes.iter().map(NodeJson::in_cluster).collect(),
        routes: report.routes.iter().map(|route| route_json(report, route)).collect(),
        findings: report.findings.iter().map(Into::into).collect(),
    };
    screen::json_to(out, &json)
}

fn route_json<'a>(report: &'a Report, route: &'a JudgedRoute) -> RouteJson<'a> {
    let end = |side: usize| {
        let end = &route.record.ends[side];
        let speeds = end.trials.iter().filter_map(|trial| route.speed(side, trial));
        EndJson {
            rank: end.rank,
            host: report.nodes[end.rank].host,
            nic: &end.nic,
            at_fault: matches!(route.culprit, Some(Culprit::Ends(ends)) if ends[side]),
            bandwidth: speeds
                .min_by(|one, other| one.slower().total_cmp(&other.slower()))
                .map(Into::into),
        }
    };
    RouteJson {
        ends: [end(0), end(1)],
        retry: matches!(route.record.purpose, Purpose::Retry | Purpose::Probe),
        across_rails: matches!(route.record.purpose, Purpose::Crossing | Purpose::Probe),
        verdict: route_verdict(route),
        code: route.problem.as_ref().map(|problem| problem.code.name()),
        reason: route.problem.as_ref().map(|problem| problem.reason.as_str()),
        culprit: route.culprit.map(|culprit| match culprit {
            Culprit::Ends(_) => "end",
            Culprit::Route => "route",
            Culprit::Undecided => "unknown",
        }),
    }
}
