//! Judges whether each client fits a node: what it needs of a NIC, and how it reads its variables.

use super::Status::{Failure, Skipped, Warning};
use super::finding::about;
use super::{Code, Finding, Subject};
use crate::clients::{self, Need, Source};
use crate::plan::Plan;
use crate::record::{Client, Host, Inventory, Nic, NodeRecord, Trial};
use fabric::{Port, TransportKind};
use itertools::Itertools;
use jobs::CaseResult;

pub fn findings(node: &NodeRecord, plan: &Plan) -> Vec<Finding> {
    let inventory = &node.inventory;
    let mut findings = Vec::new();
    let named = &inventory.host.clients;
    for &client in if named.is_empty() { &Client::ALL[..] } else { named } {
        findings.extend(unmet_needs(client, node, plan));
    }
    for client in clients::in_use(&inventory.host) {
        findings.extend(misread_variables(client, &inventory.host));
        findings.extend(
            unmatched_list(client, inventory).filter(|_| node.request.selection.nics.is_empty()),
        );
    }
    findings.extend(servers_nics_that_are_missing(inventory));
    findings
}

fn unmet_needs(client: Client, node: &NodeRecord, plan: &Plan) -> Vec<Finding> {
    let host = &node.inventory.host;
    let entry = client.entry();
    let is_on_efa = clients::has_chosen(client, host, entry.efa);
    let needs = if is_on_efa { &[Need::SrdQueuePairs] } else { entry.needs };
    let nics =
        plan.rails.iter().filter(|nic| nic.can_be_tried() && clients::may_use(client, host, nic));
    let by_need =
        nics.filter_map(|&nic| Some((*needs.iter().find(|&&need| lacks(node, nic, need))?, nic)));
    let mut findings = Vec::new();
    for (need, group) in &by_need.sorted_by_key(|(need, _)| *need).chunk_by(|(need, _)| *need) {
        let nics = Vec::from_iter(group.map(|(_, nic)| nic));
        let is_efa = nics[0].transport() == Some(TransportKind::Srd);
        let cure = match entry.efa {
            Some(efa) if is_efa => {
                format!("Use its transport for EFA, with {}={}", efa.variable, efa.value)
            }
            Some(efa) if is_on_efa => format!("Unset {}, which is for EFA", efa.variable),
            _ => "Use another client, or a NIC, driver or firmware that has this".into(),
        };
        let subject = Subject::Nics(nics.iter().map(|nic| nic.name.clone()).collect());
        findings.push(about(Code::ClientNeed, format!("needs of {client}")).on(subject).is(
            if host.clients.contains(&client) { Failure } else { Skipped },
            format!(
                "{client} cannot work here as it is: it needs {}, which the NIC lacks",
                describe(need)
            ),
            &cure,
        ));
    }
    findings
}

fn lacks(node: &NodeRecord, nic: &Nic, need: Need) -> bool {
    let Some(open) = nic.opened() else { return false };
    let is_rc = nic.transport() == Some(TransportKind::Rc);
    match need {
        Need::RcQueuePairs => !is_rc,
        Need::RcOrSrdQueuePairs => nic.transport().is_none(),
        Need::SrdQueuePairs => nic.transport() != Some(TransportKind::Srd),
        Need::SharedReceiveQueues => {
            is_rc && open.queues.is_some_and(|it| it.shared_receive_queues == 0)
        }
        Need::ReadsInFlight(least) => open.queues.is_some_and(|it| it.reads_in_flight < least),
        Need::QueueDepth(least) => open.queues.is_some_and(|it| it.depth < least),
        // Some NICs grant the right and have no atomics, which is all that these clients ask.
        Need::AtomicRight => {
            let mut trials =
                node.trials().filter(|it| it.trial == Trial::Atomics && it.nic == nic.name);
            let is_refused =
                trials.next().map(|it| it.measurement().result == CaseResult::RegFailed);
            is_rc && is_refused.unwrap_or(!open.has_atomics)
        }
    }
}

fn describe(need: Need) -> String {
    match need {
        Need::RcQueuePairs => "RC queue pairs".into(),
        Need::RcOrSrdQueuePairs => "RC or SRD queue pairs".into(),
        Need::SrdQueuePairs => "EFA's SRD queue pairs".into(),
        Need::SharedReceiveQueues => "shared receive queues".into(),
        Need::AtomicRight => "the right to remote atomics on its regions".into(),
        Need::ReadsInFlight(count) => format!("{count} RDMA reads in flight"),
        Need::QueueDepth(count) => format!("queues of {count} requests"),
    }
}

/// Finds the values that a client takes for another number than a person would, or for none.
fn misread_variables(client: Client, host: &Host) -> Vec<Finding> {
    let mut findings = Vec::new();
    for &(setting, name, syntax) in client.entry().variables.iter().filter(|it| it.2.is_number()) {
        let Some(source @ Source { text, .. }) = clients::source(client, host, name) else {
            continue;
        };
        let meant = parse_int::parse::<u32>(text.trim()).ok();
        let read = syntax.read(text, &Port::default()).filter(|&value| setting.allows(value));
        let means_default = ["-1", "auto", "default"].contains(&&*text.trim().to_lowercase());
        let reason = match read {
            Some(value) if read != meant => format!("{client} takes {source} for {value}"),
            None if !means_default => format!("{client} does not accept {source}"),
            _ => continue,
        };
        let cure = format!(
            "Write a valid {setting} as a decimal number and nothing else, or unset {name}"
        );
        findings.push(
            about(Code::ClientVariable, format!("settings of {client}")).is(Warning, reason, &cure),
        );
    }
    findings
}

/// A list that leaves only TCP interfaces, or nothing, gives the client no RDMA.
fn unmatched_list(client: Client, inventory: &Inventory) -> Option<Finding> {
    let list = clients::nic_list(client, &inventory.host)?;
    let up = Vec::from_iter(inventory.nics.iter().filter(|nic| nic.is_up()));
    if up.is_empty() || up.iter().any(|nic| clients::may_use(client, &inventory.host, nic)) {
        return None;
    }
    Some(about(Code::ClientFails, format!("NICs of {client}")).is(
        Failure,
        format!("{list} leaves {client} with no RDMA NIC that is up"),
        &format!(
            "Correct {}, which for every NIC here would be {}",
            list.variable,
            (client.entry().list_of)(&up)
        ),
    ))
}

fn servers_nics_that_are_missing(inventory: &Inventory) -> Vec<Finding> {
    let missing = inventory.host.servers_nics.iter().filter(|name| inventory.nic(name).is_none());
    let present = inventory.nics.iter().map(|nic| &nic.name).join(", ");
    let finding = |name: &String| {
        about(Code::DeviceMissing, format!("NIC {name}")).on(Subject::Nic(name.clone())).is(
            Failure,
            format!("the server's command line names the NIC {name}. This node has: {present}"),
            "If the name is right, look for the NIC with `lspci`, and in the kernel's log",
        )
    };
    missing.map(finding).collect()
}
