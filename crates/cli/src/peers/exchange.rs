//! A member's side of one trial with another node.

use super::messages::{Answer, Assignment, Tested, Turn};
use crate::clients;
use crate::node::counters;
use crate::plan::Pair;
use crate::record::{Change, NodeRecord, Trial};
use crate::runner::{Exchange, Task, Workers};
use anyhow::{Context, Result};

/// `swap` sends this node's turn and gives the partner's.
pub fn run(
    node: &NodeRecord,
    workers: &Workers,
    assignment: Assignment,
    mut swap: impl FnMut(Turn) -> Result<Turn>,
) -> Result<Answer> {
    let task = task_for(node, &assignment);
    let task = task.context("the first node asked for a trial that this node did not offer")?;
    let mut exchange = Exchange::start(workers, task, assignment.role)?;
    let was_interrupted = loop {
        let Some(ours) = exchange.next_step() else { break false };
        let Turn::Step(theirs) = swap(Turn::Step(ours))? else { break true };
        exchange.answer(theirs);
    };
    let record = exchange.finish()?;
    if !was_interrupted {
        swap(Turn::End)?;
    }
    let rise =
        if record.has_hung() { Default::default() } else { counters::rise(node, &record.nic) };
    Ok(Answer::Tested(Tested { record, was_interrupted, rise }.into()))
}

fn task_for<'a>(node: &'a NodeRecord, assignment: &Assignment) -> Option<Task<'a>> {
    let &Assignment { gpu, ref nic, trial, client, change, .. } = assignment;
    let host = &node.inventory.host;
    let own = node.pair(gpu, nic)?;
    let pair = Pair { gpu: node.inventory.gpu(gpu)?, nic: node.inventory.nic(nic)? };
    let settings = match change {
        None => client.map(|client| clients::predict(client, host, pair.nic).settings),
        Some(Change { setting, value }) if setting.allows(value) => {
            Some(clients::settings_of(client, host, pair.nic).with(setting, value))
        }
        Some(_) => return None,
    };
    matches!(trial, Trial::Exchange | Trial::Bandwidth | Trial::Experiment).then(|| Task {
        settings,
        client,
        ..Task::new(trial, pair, &own.settings)
    })
}
