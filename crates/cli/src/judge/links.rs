//! Judges each rail's rate and PCIe links, and the counts that the user expects.

use super::Status::Failure;
use super::finding::about;
use super::{Code, Finding, Subject, cures};
use crate::plan::{Plan, contains};
use crate::record::{Expectations, Gpu, Host, Inventory, Nic, PcieLink};
use itertools::Itertools;

pub const RESEAT: &str =
    "Reseat the card or its riser, and check the slot's settings in the firmware";

pub fn driver_version(driver: &Option<String>) -> &str {
    driver.as_deref().unwrap_or("the kernel's own")
}

pub fn findings(inventory: &Inventory, plan: &Plan, expected: &Expectations) -> Vec<Finding> {
    let host = &inventory.host;
    let working: Vec<&Nic> = plan.rails.iter().copied().filter(|nic| nic.is_up()).collect();
    let lacks_rate = |nic| {
        lost_member(host, nic, plan)
            .or_else(|| slow_port(host, nic, plan, expected.rate.filter(|_| plan.is_rail(nic))))
    };
    let mut findings = Vec::from_iter(working.iter().copied().filter_map(lacks_rate));
    findings.extend(shortfall(Code::TooFewGpus, "GPUs", plan.gpus.len(), expected.gpus));
    findings.extend(shortfall(Code::TooFewRails, "rails", plan.rail_count(), expected.rails));

    let not_judged = |nic: &Nic, what| {
        about(Code::LinkUnjudged, format!("NIC {} link", nic.name))
            .on(Subject::of_nic(nic))
            .skipped(what)
    };
    for &nic in &working {
        if nic.rate.is_none() && expected.rate.is_none() {
            findings.push(not_judged(nic, "its link was not judged: sysfs does not show its rate"));
        } else if !inventory.host.knows_pcie_links_of(nic) {
            findings
                .push(not_judged(nic, "its PCIe link was not judged: in a VM, sysfs may be false"));
        } else if nic.place.links.is_empty() {
            findings.push(not_judged(nic, "its PCIe link was not judged: sysfs does not show it"));
        } else {
            findings.extend(degraded_nic_link(nic, plan));
        }
    }
    if !inventory.host.is_virtual_machine {
        findings.extend(plan.gpus.iter().filter_map(|gpu| narrow_gpu_link(gpu, plan)));
    }
    findings
}

fn shortfall(code: Code, kind: &str, found: usize, expected: Option<usize>) -> Option<Finding> {
    let expected = expected.filter(|&expected| found < expected)?;
    let reason = format!("{expected} {kind} are expected, and only {found} are here");
    Some(about(code, format!("number of {kind}")).is(
        Failure,
        reason,
        "Look for the missing ones among those skipped, and with `lspci`",
    ))
}

/// The rails of the node that should be like this one.
fn like<'a>(nic: &'a Nic, plan: &'a Plan) -> impl Iterator<Item = &'a Nic> {
    let is_rail = contains(&plan.siblings, nic);
    let siblings = plan.siblings.iter().copied();
    let kind = |nic: &'a Nic| (nic.place.card_model(), &nic.wiring.port.link_layer);
    siblings.filter(move |sibling| is_rail && kind(sibling) == kind(nic))
}

/// Every member of a bond is meant to be up. A NIC's ports are not: some never are, on every rail.
fn lost_member(host: &Host, nic: &Nic, plan: &Plan) -> Option<Finding> {
    let members = &nic.wiring.members;
    let fullest = like(nic, plan).max_by_key(|sibling| sibling.wiring.members_up());
    let is_up_there = |name: &str| {
        let mut theirs = fullest.iter().flat_map(|sibling| &sibling.wiring.members);
        theirs.any(|member| member.is_up && member.name == name)
    };
    let has_fewer = fullest.is_some_and(|it| it.wiring.members_up() > nic.wiring.members_up());
    let lost = members.iter().filter(|member| {
        !member.is_up && (nic.wiring.is_bond || has_fewer && is_up_there(&member.name))
    });
    let lost = lost.map(|member| &member.name).join(", ");
    let up = nic.wiring.members_up();
    let reason = match nic.wiring.is_bond {
        _ if lost.is_empty() => return None,
        true => format!("only {up} of the bond's {} members are up, and not {lost}", members.len()),
        false => {
            format!("only {up} of its ports or planes are up, and not {lost} as on other rails")
        }
    };
    let subject = about(Code::MemberDown, format!("NIC {} members", nic.name));
    Some(subject.on(Subject::of_nic(nic)).is(Failure, reason, cures::for_link(host, nic)))
}

fn slow_port(host: &Host, nic: &Nic, plan: &Plan, expected: Option<f64>) -> Option<Finding> {
    let fastest = like(nic, plan).filter_map(|sibling| sibling.rate).fold(0.0, f64::max);
    let reason = match (nic.rate, expected) {
        (None, Some(expected)) => {
            format!("{expected} Gb/s are expected, and sysfs does not show the port's rate")
        }
        (Some(rate), Some(expected)) if rate < expected => {
            format!("the port runs at {rate} Gb/s, and {expected} are expected")
        }
        (Some(rate), _) if rate < fastest => {
            format!(
                "the port runs at {rate} Gb/s, and other rails of the same model at up to {fastest}"
            )
        }
        _ => return None,
    };
    let subject = about(Code::PortSlow, format!("NIC {} rate", nic.name)).on(Subject::of_nic(nic));
    let cure = match nic.rate {
        None => "Give this process the host's /sys, or leave out --expect-rate",
        Some(rate) if rate >= fastest && like(nic, plan).count() > 1 => {
            "No rail here is faster, so check the speed that the switches' ports and the NICs are set to, and --expect-rate"
        }
        Some(_) => cures::for_link(host, nic),
    };
    Some(subject.is(Failure, reason, cure))
}

/// A link that is below its best is no fault while it still carries all that the card's ports can.
fn degraded_nic_link(nic: &Nic, plan: &Plan) -> Option<Finding> {
    let need: f64 = plan
        .rails
        .iter()
        .filter(|rail| rail.card() == nic.card())
        .unique_by(|rail| rail.card_and_function())
        .filter_map(|rail| rail.rate)
        .sum();
    let pairs = plan.pairs.iter().filter(|pair| pair.has_nic(nic));
    let nearest = pairs.max_by_key(|pair| pair.nearness())?;
    let is_degraded = |link: &&PcieLink| link.trained.payload() < link.capable.payload().min(need);
    let link = nic.place.links_towards(&nearest.gpu.place).find(is_degraded)?;
    Some(about(Code::PcieDegraded, format!("NIC {} link", nic.name)).on(Subject::of_nic(nic)).is(
        Failure,
        describe(link, need),
        RESEAT,
    ))
}

/// An idle GPU lowers its link's speed, so only the width counts. A coherent GPU is not reached by
/// its own link.
fn narrow_gpu_link(gpu: &Gpu, plan: &Plan) -> Option<Finding> {
    let nics = || plan.pairs.iter().filter(|pair| pair.has_gpu(gpu)).map(|pair| pair.nic);
    let nearest = nics()
        .max_by_key(|nic| gpu.place.nearness(&nic.place))
        .filter(|_| !gpu.probe.is_coherent)?;
    let beside: f64 =
        nics().filter(|nic| nic.place.is_beside(&gpu.place)).filter_map(|nic| nic.rate).sum();
    let need = beside.max(nearest.rate.unwrap_or_default());
    let is_narrow = |link: &&PcieLink| {
        link.trained.width < link.capable.width && link.under_load().payload() < need
    };
    let link = gpu.place.links_towards(&nearest.place).find(is_narrow)?;
    Some(about(Code::PcieDegraded, format!("GPU {} link", gpu.name())).on(Subject::of_gpu(gpu)).is(
        Failure,
        describe(link, need),
        RESEAT,
    ))
}

fn describe(PcieLink { device, trained, capable }: &PcieLink, need: f64) -> String {
    format!(
        "the PCIe link of {device} has trained to {trained} of {capable}, which is too little for {need} Gb/s"
    )
}
