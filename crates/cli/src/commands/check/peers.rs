//! `check --cluster`. Every rank is a member, and rank 0 is also the first node, which prints the report.

use super::Options;
use super::member::{Report, serve};
use crate::judge::Verdict;
use crate::judge::cluster::{Cluster, Node, TestedRail, grade};
use crate::output::cluster::{self as output, NodeDetails};
use crate::peers::{self as cluster, Admission, FirstNode, Membership, Seat};
use crate::runner::Variables;
use anyhow::Result;
use console::Style;
use std::io::{self, Write};
use std::{env, thread};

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
