//! `check --cluster`. Every rank is a member, and rank 0 is also the first node, which prints the report.

use super::Options;
use crate::judge::cluster::{Cluster, Node, TestedRail, grade};
use crate::judge::{self, Finding, Judgement, Verdict};
use crate::node::{Host, Inventory};
use crate::output::cluster::{self as output, NodeDetails};
use crate::peers::cluster::{
    self, Admission, Assignment, Failure, FirstNode, Member, Membership, Outcome, PairSpeed, Seat,
};
use crate::peers::{Description, Fault, Participant, Turn};
use crate::plan::{Pair, Trial, ceiling};
use crate::runner::{Measured, Variables, Workers};
use anyhow::{Context, Result, bail};
use console::Style;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::{env, thread};

/// A member's check of itself.
#[derive(Serialize, Deserialize)]
struct Report {
    verdict: Verdict,
    findings: Vec<Finding>,
    details: NodeDetails,
}

pub fn check(
    options: &Options,
    variables: Variables,
    mut out: impl Write,
    paint: fn(Style) -> Style,
) -> Result<bool> {
    let given = options.cluster_options.given();
    let membership = Membership::new(given, &|name| env::var(name).ok(), &diagnosis::host_name())?;
    if membership.rank > 0 {
        return Ok(serve(options, variables, &membership));
    }
    let admission = Admission::listen(&membership).inspect_err(|_| {
        // A cluster that could not be checked must show as failing, and not as silent.
        let _already_failing = options.prometheus.then(|| output::verdict_metrics(&mut out, false));
    })?;
    // The thread is not waited for, so that rank 0's own devices cannot hold up the report.
    let own = (options.clone(), admission.own_membership()?);
    thread::spawn(move || serve(&own.0, variables, &own.1));

    let (first_node, cluster, details) = coordinate(options, admission, &membership);
    if options.prometheus {
        output::metrics(&mut out, &cluster)?;
    } else if options.json {
        output::json(&mut out, &cluster, details)?;
    } else if options.cluster_options.bad_hosts {
        output::summary(io::stderr(), &cluster, Style::for_stderr)?;
        output::bad_hosts(&mut out, &cluster)?;
    } else {
        output::summary(&mut out, &cluster, paint)?;
    }
    // mpirun ends every rank as soon as one exits with a failure, so the report has to be out first.
    out.flush()?;
    first_node.dismiss(cluster.passes());
    Ok(cluster.passes())
}

fn coordinate(
    options: &Options,
    admission: Admission,
    membership: &Membership,
) -> (FirstNode, Cluster, Vec<NodeDetails>) {
    eprintln!(
        "waiting at {} for {} nodes to check themselves",
        membership.first_node(),
        membership.nodes
    );
    // A member is silent while it waits for a worker of its own that hangs.
    let limit = 2 * options.devices.link().limit_for(options.size.unwrap_or_default());
    let (first_node, seats) =
        FirstNode::gather::<Report>(admission, options.wait(), limit, options.measures_bandwidth());

    let descriptions =
        Vec::from_iter(seats.iter().map(|seat| seat.checked.as_ref().map(|checked| &checked.0)));
    let mut rails = Vec::new();
    for rail in cluster::group_rails(&descriptions) {
        eprintln!("testing rail {} between the nodes", rail.example.name.escape_debug());
        let routes = cluster::test_rail(&rail.ends, &first_node, |routes| {
            grade(routes, options.min_bandwidth)
        });
        rails.push(TestedRail { rail, routes });
    }

    let (mut nodes, mut details) = (Vec::new(), Vec::new());
    for (rank, Seat { host, checked }) in seats.into_iter().enumerate() {
        let host = host.or_else(|| membership.hosts.get(rank).cloned());
        let (description, report) = checked.unzip();
        let Report { verdict, findings, details: own } = report.unwrap_or_else(|| Report {
            verdict: Verdict::Fail,
            findings: Vec::new(),
            details: NodeDetails::default(),
        });
        nodes.push(Node {
            rank,
            host,
            description,
            loss: first_node.loss(rank),
            verdict,
            findings,
            speeds: Vec::new(),
        });
        details.push(own);
    }
    (first_node, Cluster::judge(nodes, &rails, options.min_bandwidth), details)
}

/// A member's errors go to standard error alone, since a launcher joins all ranks' standard output.
fn serve(options: &Options, variables: Variables, membership: &Membership) -> bool {
    try_to_serve(options, variables, membership).unwrap_or_else(|error| {
        eprintln!("dmabuf-shim: rank {} on {}: {error:#}", membership.rank, membership.node_name);
        false
    })
}

fn try_to_serve(options: &Options, variables: Variables, membership: &Membership) -> Result<bool> {
    let inventory = super::read_inventory(options);
    let mut workers = Workers::new(options.devices.link(), variables);
    let member = Member::join(membership, options.wait(), 2 * workers.options.limit)?;
    workers.on_progress = Box::new(member.progress());

    // A node with no other measures its bandwidth by itself.
    let measures_bandwidth = options.measures_bandwidth() && membership.nodes == 1;
    let (judgement, description) = check_itself(options, &inventory, &workers, measures_bandwidth)
        .unwrap_or_else(|error| (judge::check::untestable(&error), Description::default()));
    let report = Report {
        verdict: judgement.verdict,
        findings: judgement.findings.clone(),
        details: NodeDetails::new(&inventory.host, &judgement)?,
    };
    let pairs = passing_pairs(&judgement);
    member.serve(description.clone(), report, |assignment, swap| {
        let rail = description.rails.get(assignment.rail).map(|rail| &rail.name);
        let pair = pairs.iter().filter(|pair| Some(&pair.nic.name) == rail).nth(assignment.pair);
        let pair = *pair.context("the first node asked for a pair that this node did not offer")?;
        run_trial(&inventory.host, &workers, pair, assignment, swap)
    })
}

fn check_itself<'a>(
    options: &Options,
    inventory: &'a Inventory,
    workers: &Workers,
    measures_bandwidth: bool,
) -> Result<(Judgement<'a>, Description)> {
    let (plan, findings) = super::plan(options, inventory)?;
    let run = super::run_trials(options, &plan, workers, measures_bandwidth, &|_| ())?;
    let judgement = judge::check::judge(inventory, &plan, run, findings, options.min_bandwidth);
    let description = Description::new(&inventory.host, &plan, &passing_pairs(&judgement))?;
    Ok((judgement, description))
}

/// Only these are tested with other nodes, so that a known fault costs no partner a time-out.
fn passing_pairs<'a>(judgement: &Judgement<'a>) -> Vec<Pair<'a>> {
    let passing = judgement.pairs.iter().filter(|judged| judged.verdict == Verdict::Pass);
    passing.map(|judged| judged.pair).collect()
}

fn run_trial(
    host: &Host,
    workers: &Workers,
    pair: Pair,
    assignment: Assignment,
    swap: &mut dyn FnMut(Turn) -> Result<Turn>,
) -> Result<Outcome> {
    let trial = if assignment.measures_bandwidth { Trial::Bandwidth } else { Trial::TwoNodes };
    let explain = |measured: &Measured| judge::check::explain_fault(host, measured).reason;
    let (measured, fault) =
        Participant { workers, explain: &explain }.run(trial, pair, assignment.role, swap)?;
    Ok(match fault {
        None => Outcome::Passed(measured.measurement.bandwidth.map(|measured| PairSpeed {
            gpu: pair.gpu.name(),
            measured,
            ceiling: ceiling::of_pair(host, pair),
        })),
        Some(Fault::Ours) => {
            let found = judge::check::explain_fault(host, &measured);
            Outcome::Failed(Failure {
                reason: found.reason,
                cure: found.cure,
                is_of_the_fabric: found.is_of_the_fabric,
            })
        }
        Some(Fault::Peers(_)) => Outcome::Interrupted,
        Some(Fault::Connection(error)) => bail!(error),
    })
}
