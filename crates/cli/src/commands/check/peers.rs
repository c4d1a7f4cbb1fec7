//! `check` on several nodes. Every rank is a member, and rank 0 is also the first node, which collects
//! the record. `--listen` and `--connect` are ranks 0 and 1 of a cluster of two.

use super::{Collector, Options};
use crate::judge::cluster::grade;
use crate::output::screen::harmless;
use crate::peers::schedule::Schedule;
use crate::peers::{Conclusion, FirstNode, Listener, Membership};
use crate::plan::cluster::{ClusterPlan, crosses_rails};
use crate::record::{Record, Scope, joint_request};
use anyhow::Result;
use std::{env, thread};

pub fn membership(options: &Options) -> Result<Membership> {
    let flags = options.cluster_options.join_options();
    Ok(Membership::new(flags, &|name| env::var(name).ok(), &diagnosis::host_name())?)
}

/// A member's errors go to standard error alone, since a launcher joins all ranks' standard output.
pub fn serve(collector: &Collector, membership: &Membership) -> Conclusion {
    let joined = collector.join(membership);
    let served = joined.and_then(|(member, node, workers)| member.until_concluded(&node, &workers));
    served.unwrap_or_else(|error| {
        let error = harmless(&format!("{error:#}"));
        eprintln!("dmabuf-shim: rank {} on {}: {error}", membership.rank, membership.node_name);
        Conclusion::default()
    })
}

pub fn lead_cluster(collector: Collector, membership: &Membership) -> Result<(Record, FirstNode)> {
    let listener = Listener::for_cluster(membership)?;
    eprintln!(
        "waiting at {} for {} nodes to check themselves",
        membership.first_node(),
        membership.nodes
    );
    lead(collector, listener, Scope::Cluster)
}

pub fn listen(collector: Collector, (host, port): &(String, u16)) -> Result<Record> {
    let listener =
        Listener::for_two_nodes(&Membership::of_two(0, host, *port, &diagnosis::host_name()))?;
    eprintln!("listening on {} for {:?}", listener.address()?, collector.waits.to_join);
    let (record, first_node) = lead(collector, listener, Scope::TwoNodes { own_rank: 0 })?;
    first_node.share(Record { scope: Scope::TwoNodes { own_rank: 1 }, ..record.clone() });
    Ok(record)
}

pub fn connect(collector: &Collector, (host, port): &(String, u16)) -> Result<Record> {
    let (member, node, workers) =
        collector.join(&Membership::of_two(1, host, *port, &diagnosis::host_name()))?;
    member.until_recorded(&node, &workers)
}

fn lead(collector: Collector, listener: Listener, scope: Scope) -> Result<(Record, FirstNode)> {
    let waits = collector.waits;
    let own = listener.own_membership()?;
    // The thread is not waited for, so that rank 0's own devices cannot hold up the report.
    thread::spawn(move || serve(&collector, &own));

    let (first_node, ranks) = FirstNode::gather(listener, waits);
    let request = joint_request(&ranks);
    let schedule = Schedule {
        tester: &first_node,
        grade: &|rail, routes| grade(rail, routes, request.minimum),
        crosses_rails: crosses_rails(&ranks),
        on_rail: &|rail| eprintln!("testing rail {} between the nodes", harmless(rail.name)),
    };
    let routes = schedule.run(&ClusterPlan::new(&ranks));
    let mut record = Record { routes, ..Record::new(scope, ranks) };
    first_node.complete(&mut record);
    Ok((record, first_node))
}
