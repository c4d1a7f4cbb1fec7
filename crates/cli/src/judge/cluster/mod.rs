//! Judges a cluster, from each node's check of itself and the routes between them.

mod blame;
mod differences;
mod routes;
mod speeds;
#[cfg(test)]
mod tests;

pub use routes::{Culprit, JudgedRoute};

use super::Status::{Failure, Warning};
use super::bandwidth::{Minimum, Speed};
use super::finding::about;
use super::{Finding, Verdict};
use crate::peers::{ClusterRail, End, Health, TestedRoute};
use crate::peers::{Description, Rail};
use itertools::Itertools;
use speeds::Standard;
use std::cmp::Reverse;

/// A node as its check of itself leaves it. Judging the cluster adds to it.
pub struct Node {
    pub rank: usize,
    /// A node that never came has no name, unless the launcher lists the hosts.
    pub host: Option<String>,
    /// This is `None` if the node did not finish its check of itself.
    pub description: Option<Description>,
    /// Why the first node has no connection to it.
    pub loss: Option<String>,
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    /// The best that each pair reached, with the names of its GPU and its NIC.
    pub speeds: Vec<(String, String, Speed)>,
}

pub struct TestedRail {
    pub rail: ClusterRail,
    pub routes: Vec<TestedRoute>,
}

pub struct Cluster {
    pub verdict: Verdict,
    /// In the order of the ranks.
    pub nodes: Vec<Node>,
    pub routes: Vec<JudgedRoute>,
    /// The findings that belong to no one node, about routes and whole rails.
    pub findings: Vec<Finding>,
}

impl Node {
    pub fn name(&self) -> String {
        self.host.clone().unwrap_or_else(|| format!("rank {}", self.rank))
    }

    /// Whether a job should keep off this node. One that could not be tested is not known to be bad.
    pub fn is_bad(&self) -> bool {
        matches!(self.verdict, Verdict::Fail | Verdict::NeedsSettings)
    }
}

impl Cluster {
    pub fn judge(nodes: Vec<Node>, rails: &[TestedRail], minimum: Option<Minimum>) -> Self {
        let mut cluster =
            Self { verdict: Verdict::Pass, nodes, routes: Vec::new(), findings: Vec::new() };
        differences::judge(&mut cluster, rails);
        let standards =
            Vec::from_iter(rails.iter().map(|rail| Standard::of(&rail.routes, minimum)));
        for (rail, standard) in rails.iter().zip(&standards) {
            blame::judge(&mut cluster, rail, standard);
            speeds::judge_pairs(&mut cluster, rail, standard);
        }
        cluster.findings.extend(speeds::slow_rails(rails, &standards));
        cluster.findings.extend(shared_hosts(&cluster.nodes));

        let has_failure = |findings: &[Finding]| findings.iter().any(|each| each.status == Failure);
        for node in &mut cluster.nodes {
            node.findings.extend(node.loss.as_ref().map(|loss| {
                let cure = "Look at that rank's own output, and at whether the node is up and can reach the first one";
                about("node").is(Failure, loss, cure)
            }));
            node.findings.sort_by_key(|finding| Reverse(finding.status));
            if has_failure(&node.findings) {
                node.verdict = Verdict::Fail;
            }
            cluster.verdict = cluster.verdict.max(node.verdict);
        }
        if has_failure(&cluster.findings) {
            cluster.verdict = Verdict::Fail;
        }
        cluster
    }

    pub fn passes(&self) -> bool {
        self.verdict == Verdict::Pass
    }

    fn rail_at(&self, end: End) -> &Rail {
        let description = self.nodes[end.rank].description.as_ref();
        &description.expect("ends come from descriptions").rails[end.rail]
    }
}

/// The health of each of one rail's routes, by which the retries are planned.
pub fn grade(routes: &[TestedRoute], minimum: Option<Minimum>) -> Vec<Health> {
    let standard = Standard::of(routes, minimum);
    routes.iter().map(|route| routes::health(route, &standard)).collect()
}

fn shared_hosts(nodes: &[Node]) -> Option<Finding> {
    let host = nodes.iter().filter_map(|node| node.host.as_ref()).duplicates().next()?;
    let reason = format!(
        "several ranks run on one host, such as {host}, so they disturb each other, and their routes may not cross the fabric"
    );
    Some(about("ranks").is(Warning, reason, "Start one rank on each node"))
}
