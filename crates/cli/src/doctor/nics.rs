//! Checks of libibverbs and the NICs.

use super::Status::{self, Failure, Warning};
use super::{Check, TRUST_CHECK, about};
use crate::hardware::{self, Libibverbs, Nics};
use diagnosis::{Cause, Errno, FailedRegistration, NicDriver, Size};
use jobs::{NicProbe, OpenNic};

const PASS_NICS_IN: &str = "Load the NIC's driver and install its provider (ibverbs-providers); in a container, pass in /dev/infiniband";
const MATCH_PROVIDER: &str = "Install the provider that matches the host's driver, usually its vendor's own, in place of the distribution's";

pub fn check(checks: &mut Vec<Check>) -> Vec<NicProbe> {
    let verbs = match hardware::libibverbs() {
        Ok(verbs) => verbs,
        Err(error) => {
            checks.push(about("libibverbs").is(Failure, error, hardware::INSTALL_VERBS));
            return Vec::new();
        }
    };
    checks.push(match verbs.has_dmabuf {
        true => about("libibverbs").ok(&verbs.path),
        false => about("libibverbs").is(
            Failure,
            format!("{} is too old for dma-buf", verbs.path),
            Cause::VerbsTooOld.cure(),
        ),
    });
    let Nics { listed, left_out } = match hardware::nics() {
        Ok(nics) => nics,
        Err(error) => {
            let cure = "That is no finding about the NICs: mend the inspection's own error first";
            checks.push(about("NICs").is(Failure, format!("{error:#}"), cure));
            return Vec::new();
        }
    };
    if listed.is_empty() && left_out.is_empty() {
        checks.push(about("NICs").is(Failure, hardware::NO_NIC, PASS_NICS_IN));
    }
    // One unusable NIC among good ones is common, and may be meant for something else.
    let is_usable = |nic: &NicProbe| {
        let can_register =
            |open| matches!(lack(&nic.name, open, &verbs), None | Some(Cause::ProviderTooOld));
        nic.opened.as_ref().is_ok_and(|open| open.active_port.is_some() && can_register(open))
    };
    let severity = if listed.iter().any(is_usable) { Warning } else { Failure };
    for NicProbe { name, opened } in &listed {
        match opened {
            Ok(open) => checks.extend(check_open(name, open, &verbs, severity)),
            Err(error) => {
                checks.push(about(format!("NIC {name}")).is(severity, error, PASS_NICS_IN))
            }
        }
    }
    for (name, warning) in left_out {
        let subject = about(format!("NIC {name}"));
        let detail = "the kernel has it, but libibverbs leaves it out";
        checks.push(match warning {
            Some(warning) => subject.is(severity, format!("{detail}: {warning}"), MATCH_PROVIDER),
            None => subject.is(severity, detail, "If it is meant to be used here, install its provider, and in a container pass in its node from /dev/infiniband"),
        });
    }
    listed
}

/// Why the NIC takes no dma-buf through libibverbs, if it does not.
fn lack(name: &str, open: &OpenNic, verbs: &Libibverbs) -> Option<Cause> {
    let errno = Errno(open.dmabuf_probe_errno);
    let is_provider_old = || Some(verbs.rdma_core()? < NicDriver::of(name)?.first_rdma_core);
    match errno.0 {
        libc::EBADF => None,
        _ if !verbs.has_dmabuf => Some(Cause::VerbsTooOld),
        libc::EOPNOTSUPP if is_provider_old() == Some(true) => Some(Cause::ProviderTooOld),
        _ => {
            let failed = FailedRegistration {
                errno,
                length: 0,
                asks_for_atomics: false,
                nic: name.into(),
                limits: None,
            };
            Some(failed.as_dmabuf().cause)
        }
    }
}

fn check_open(name: &str, open: &OpenNic, verbs: &Libibverbs, severity: Status) -> Vec<Check> {
    let lack = lack(name, open, verbs);
    let port =
        open.active_port.map_or("no active port".into(), |port| format!("port {port} active"));
    let largest = match open.max_mr_size {
        u64::MAX => "unlimited".into(),
        bytes => Size(bytes).to_string(),
    };
    let dmabuf = match lack {
        None => "dma-buf supported".into(),
        Some(Cause::ProviderTooOld) => {
            "its provider is too old for dma-buf, so the shim asks the kernel itself".into()
        }
        Some(cause) => format!("{} ({})", cause.explanation(), Errno(open.dmabuf_probe_errno)),
    };
    let atomics = if open.has_atomics { "atomics" } else { "no atomics" };
    let (subject, detail) = (
        about(format!("NIC {name}")),
        format!("{port}; max_mr_size {largest}; {atomics}; {dmabuf}"),
    );
    let mut checks = vec![match lack {
        _ if open.active_port.is_none() => subject.is(severity, detail, "Bring its link up"),
        None => subject.ok(detail),
        Some(cause @ Cause::ProviderTooOld) => subject.is(Warning, detail, &format!("{TRUST_CHECK}. {}", cause.cure())),
        Some(cause @ (Cause::VerbsTooOld | Cause::KernelTooOld)) => subject.is(severity, detail, cause.cure()),
        Some(_) => subject.is(severity, detail, "Upgrade the NIC's driver and rdma-core. mlx5, efa, irdma, bnxt_re, mana and ionic can do it; erdma and hns cannot"),
    }];
    if !open.has_atomics {
        let detail = "atomic_cap is none, so clients that ask for IBV_ACCESS_REMOTE_ATOMIC, such as MORI, likely fail";
        checks.push(about(format!("NIC {name} atomics")).is(
            Warning,
            detail,
            Cause::NoAtomics.cure(),
        ));
    }
    if name.starts_with("erdma") {
        let detail = "eRDMA has a total registration budget, which small pages use faster; past it, registration likely gives EIO";
        let cure = "Measure it with `dmabuf-shim loopback --sweep`";
        checks.push(about(format!("NIC {name} budget")).is(Warning, detail, cure));
    }
    checks
}
