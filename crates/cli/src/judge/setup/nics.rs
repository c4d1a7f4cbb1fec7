//! Findings about libibverbs and the NICs.

use super::Status::{self, Failure, Warning};
use super::{Code, Finding, Subject, Symptom, TRUST_CHECK, about};
use crate::record::{Access, Inventory, Libibverbs, Nic};
use diagnosis::{Cause, Errno, FailedRegistration, Size};
use fabric::Port;
use itertools::Itertools;
use jobs::OpenNic;

pub fn findings(inventory: &Inventory) -> Vec<Finding> {
    let Ok(verbs) = &inventory.verbs else { return Vec::new() };
    let subject = about(Code::Libibverbs, "libibverbs").explaining(&[Symptom::Refused]);
    let mut findings = vec![match verbs.has_dmabuf {
        true => subject.ok(&verbs.path),
        false => subject.is(
            Failure,
            format!("{} is too old for dma-buf", verbs.path),
            Cause::VerbsTooOld.cure(),
        ),
    }];
    let mut working = Vec::new();
    for nic in inventory.nics.iter().filter(|nic| nic.is_active) {
        if let Access::Open(open) = &nic.access {
            working.push((nic, open));
        }
    }
    // One NIC without dma-buf among good ones is common, and may be meant for something else.
    let can_register = |&(nic, open): &(_, _)| {
        lack(nic, open, verbs).is_none_or(|cause| shim_makes_up_for(cause, nic))
    };
    let severity = if working.iter().any(can_register) { Warning } else { Failure };
    findings.extend(working.iter().flat_map(|(nic, open)| abilities(nic, open, verbs, severity)));
    findings
}

/// Why the NIC takes no dma-buf through libibverbs, if it does not.
fn lack(nic: &Nic, open: &OpenNic, verbs: &Libibverbs) -> Option<Cause> {
    let errno = Errno(open.dmabuf_probe_errno);
    let is_provider_old = || Some(verbs.rdma_core()? < nic.known_driver()?.first_rdma_core);
    match errno.0 {
        libc::EBADF => None,
        _ if !verbs.has_dmabuf => Some(Cause::VerbsTooOld),
        libc::EOPNOTSUPP if is_provider_old() == Some(true) => Some(Cause::ProviderTooOld),
        _ => {
            let failed = FailedRegistration {
                errno,
                length: 0,
                asks_for_atomics: false,
                nic: nic.name.clone(),
                limits: None,
            };
            Some(failed.as_dmabuf().cause)
        }
    }
}

/// The shim does without the provider's verb by rewriting its request to the kernel.
fn shim_makes_up_for(lack: Cause, nic: &Nic) -> bool {
    lack == Cause::ProviderTooOld
        && nic.known_driver().is_some_and(|driver| !driver.sends_private_data)
}

fn abilities(nic: &Nic, open: &OpenNic, verbs: &Libibverbs, severity: Status) -> Vec<Finding> {
    let name = &nic.name;
    let lack = lack(nic, open, verbs);
    let port = format!("port {} active", open.port.as_ref().map_or(0, |port| port.number));
    let largest = match open.max_mr_size {
        u64::MAX => "unlimited".into(),
        bytes => Size(bytes).to_string(),
    };
    let dmabuf = match lack {
        None => "dma-buf supported".into(),
        Some(cause) if shim_makes_up_for(cause, nic) => {
            "its provider is too old for dma-buf, so the shim asks the kernel itself".into()
        }
        Some(cause) => format!("{} ({})", cause.explanation(), Errno(open.dmabuf_probe_errno)),
    };
    let atomics = if open.has_atomics { "atomics" } else { "no atomics" };
    let subject = about(Code::NicDmabuf, format!("NIC {name}"))
        .on(Subject::of_nic(nic))
        .explaining(&[Symptom::Refused]);
    let detail = format!("{port}; max_mr_size {largest}; {atomics}; {dmabuf}");
    let mut findings = vec![match lack {
        None => subject.ok(detail),
        Some(cause) if shim_makes_up_for(cause, nic) => subject.is(Warning, detail, &format!("{TRUST_CHECK}. {}", cause.cure())),
        Some(cause @ (Cause::VerbsTooOld | Cause::ProviderTooOld | Cause::KernelTooOld)) => subject.is(severity, detail, cause.cure()),
        Some(_) => subject.is(severity, detail, "Upgrade the NIC's driver and rdma-core. mlx5, efa, irdma, bnxt_re, mana and ionic can do it; erdma and hns cannot"),
    }];
    if let Some(port) = &open.port {
        let subject =
            about(Code::NicAddresses, format!("NIC {name} addresses")).on(Subject::of_nic(nic));
        findings.push(subject.ok(describe(port)));
    }
    if !open.has_atomics {
        let detail = "atomic_cap is none, so clients that ask for IBV_ACCESS_REMOTE_ATOMIC, such as MORI, likely fail";
        findings.push(about(Code::NicAtomics, format!("NIC {name} atomics")).is(
            Warning,
            detail,
            Cause::NoAtomics.cure(),
        ));
    }
    if name.starts_with("erdma") {
        let detail = "eRDMA has a total registration budget, which small pages use faster; past it, registration likely gives EIO";
        let cure = "Measure it with `dmabuf-shim loopback --sweep`";
        findings
            .push(about(Code::NicBudget, format!("NIC {name} budget")).is(Warning, detail, cure));
    }
    findings
}

fn describe(port: &Port) -> String {
    let mut parts = vec![format!("MTU {}", port.mtu)];
    if !port.needs_gid {
        parts.push(format!("LID {}", port.lid));
    }
    if !port.gids.is_empty() {
        parts.push(format!("GIDs {}", port.gids.iter().join(", ")));
    }
    if !port.pkeys.is_empty() {
        parts.push(format!("partition keys {}", port.describe_pkeys()));
    }
    parts.join("; ")
}
