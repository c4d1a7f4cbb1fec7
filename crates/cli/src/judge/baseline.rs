//! Compares a node with a record from when it, or a like one, was healthy.

use super::Status::{Failure, Skipped, Warning};
use super::bandwidth::{Gbps, TOLERATED_SHARE};
use super::finding::about;
use super::links::RESEAT;
use super::{Code, Device, Finding, NodeReport, Subject, counters, cures};
use crate::plan::matching::{Key, NIC_KEYS, counterparts, successors};
use crate::plan::{Plan, contains};
use crate::record::{Baseline, Gpu, Host, Identity, Inventory, Lanes, Nic, NodeRecord, PcieLink};
use itertools::Itertools;
use jobs::Bandwidth;

const SAVE_AGAIN: &str = "If that is meant, save a new baseline";
/// A GPU's own address can shift when another has gone, where the port above it stays.
const GPU_KEYS: [Key<Gpu>; 3] = [
    |gpu| gpu.identity.uuid.as_deref(),
    |gpu| gpu.place.path.bridges().last().map(String::as_str),
    |gpu| gpu.place.address(),
];

/// Each device of the baseline, with what it is now.
pub struct Comparison<'a> {
    baseline: &'a Baseline,
    node: &'a NodeRecord,
    gpus: Vec<(&'a Gpu, Option<&'a Gpu>)>,
    rails: Vec<(&'a Nic, Option<&'a Nic>)>,
}

impl<'a> Comparison<'a> {
    /// Gives `None` if the node has no baseline.
    pub fn new(node: &'a NodeRecord, plan: &Plan<'a>) -> Option<Self> {
        let baseline = node.request.baseline.as_deref()?;
        let then = Plan::new(&baseline.inventory, &baseline.selection);
        let physical =
            |gpus: &[&'a Gpu]| gpus.iter().copied().unique_by(|gpu| gpu.device()).collect();
        let gpus_then: Vec<_> = physical(&then.gpus);
        let gpus_now: Vec<_> = physical(&plan.gpus);

        // With every rail gone, a front-end NIC is taken for one. The baseline knows it better.
        let rails_then = Vec::from_iter(then.rails.iter().copied().filter(|nic| then.is_rail(nic)));
        let nics_then = Vec::from_iter(&baseline.inventory.nics);
        let is_a_rails = |nic: &Nic| {
            let mut rails = rails_then.iter().chain(&then.siblings);
            rails.any(|rail| rail.card_and_function() == nic.card_and_function())
        };
        let known = counterparts(&nics_then, &plan.rails, &NIC_KEYS[..1]);
        let rails = plan.rails.iter().zip(known);
        let rails_now = rails.filter(|(_, known)| known.is_none_or(|at| is_a_rails(nics_then[at])));
        let rails_now = Vec::from_iter(rails_now.map(|(&nic, _)| nic));

        let mut gpus = gpus_then
            .iter()
            .copied()
            .zip(successors(&gpus_then, &gpus_now, &GPU_KEYS))
            .collect_vec();
        let mut rails = rails_then
            .iter()
            .copied()
            .zip(successors(&rails_then, &rails_now, &NIC_KEYS))
            .collect_vec();
        // What --gpu or --nic leaves out on purpose is not missing.
        let selection = &node.request.selection;
        let has_other_gpus =
            !selection.gpus.is_empty() && selection.gpus != baseline.selection.gpus;
        let has_other_nics =
            !selection.nics.is_empty() && selection.nics != baseline.selection.nics;
        gpus.retain(|(_, now)| now.is_some() || !has_other_gpus);
        rails.retain(|(_, now)| now.is_some() || !has_other_gpus && !has_other_nics);
        Some(Self { baseline, node, gpus, rails })
    }

    fn present_gpus(&self) -> impl Iterator<Item = (&'a Gpu, &'a Gpu)> {
        self.gpus.iter().filter_map(|&(then, now)| Some((then, now?)))
    }

    fn present_rails(&self) -> impl Iterator<Item = (&'a Nic, &'a Nic)> {
        self.rails.iter().filter_map(|&(then, now)| Some((then, now?)))
    }

    /// Adds what is missing, lower or changed, unless `findings` already fails that device for it.
    pub fn judge(&self, plan: &Plan, findings: &mut Vec<Finding>) {
        let mut found = self.missing();
        let working =
            self.present_rails().filter(|(_, now)| now.is_up() && contains(&plan.rails, now));
        found.extend(
            working.filter_map(|(then, now)| slower_rail(&self.node.inventory.host, then, now)),
        );
        found.extend(self.lower_links());
        found.extend(self.changed_versions());
        found.extend(self.risen_counters());
        let same_code = |code| if code == Code::MemberDown { Code::PortSlow } else { code };
        let is_known = |new: &Finding| {
            let mut failures = findings.iter().filter(|old| old.status == Failure);
            failures.any(|old| (same_code(old.code), &old.subject) == (new.code, &new.subject))
        };
        found.retain(|new| !is_known(new));
        findings.extend(found);
    }

    fn missing(&self) -> Vec<Finding> {
        let inventory = &self.node.inventory;
        let gone = |kind: &str,
                    name: String,
                    identity: &Identity,
                    subject: fn(String) -> Subject| {
            // A later device may have taken over the name.
            let is_taken = inventory
                .nic(&name)
                .is_some_and(|it| it.identity.pci_address != identity.pci_address)
                || inventory.gpus.iter().any(|gpu| gpu.name() == name);
            let address = identity.pci_address.as_ref();
            let place = address.map(|address| format!(", at {address},")).unwrap_or_default();
            let label = address.filter(|_| is_taken).unwrap_or(&name).clone();
            let finding =
                about(Code::DeviceMissing, format!("{kind} {label}")).on(subject(label)).is(
                    Failure,
                    format!("the baseline's {kind} {name}{place} is missing"),
                    &format!("Look for it with `lspci`, and in the kernel's log. {SAVE_AGAIN}"),
                );
            let host = self.baseline.inventory.host.name.clone();
            Finding { devices: vec![Device { host, name, identity: identity.clone() }], ..finding }
        };
        let gpus = self.gpus.iter().filter(|(_, now)| now.is_none());
        let rails = self.rails.iter().filter(|(_, now)| now.is_none());
        let gpus = gpus.map(|(gpu, _)| gone("GPU", gpu.name(), &gpu.identity, Subject::Gpu));
        let rails =
            rails.map(|(nic, _)| gone("rail", nic.name.clone(), &nic.identity, Subject::Nic));
        gpus.chain(rails).collect()
    }

    /// A link that a NIC and a GPU share is named once, with the NIC.
    fn lower_links(&self) -> Vec<Finding> {
        let mut links = Vec::new();
        for (then, now) in self.present_rails() {
            let lower = lower_link(&then.place.links, &now.place.links, |link| link.trained);
            links.extend(lower.map(|lower| (Subject::of_nic(now), "NIC", lower)));
        }
        for (then, now) in self.present_gpus().filter(|(_, now)| !now.probe.is_coherent) {
            let lower = lower_link(&then.place.links, &now.place.links, PcieLink::under_load);
            links.extend(lower.map(|lower| (Subject::of_gpu(now), "GPU", lower)));
        }
        let finding = |(subject, kind, (device, then, now)): (Subject, &str, LowerLink)| {
            let topic = format!("{kind} {} link", subject.name().unwrap_or_default());
            let reason =
                format!("the PCIe link of {device} has {now}, and had {then} in the baseline");
            about(Code::PcieDegraded, topic).on(subject).is(Failure, reason, RESEAT)
        };
        links.into_iter().unique_by(|(_, _, (device, ..))| *device).map(finding).collect()
    }

    fn changed_versions(&self) -> Vec<Finding> {
        let [then, now] = [&self.baseline.inventory.host, &self.node.inventory.host];
        let kernels = [then, now].map(|host| Some(host.kernel_release.clone()));
        let mut versions = vec![
            (Subject::Node, "kernel", kernels),
            (Subject::Node, "GPU driver", [then, now].map(|host| own_or_kernels(&host.gpu_driver))),
        ];
        for (then, now) in self.present_rails() {
            let drivers = [then, now].map(|nic| own_or_kernels(&nic.driver_version));
            let firmware = [then, now].map(|nic| nic.identity.firmware.clone());
            versions.push((Subject::of_nic(now), "driver", drivers));
            versions.push((Subject::of_nic(now), "firmware", firmware));
        }
        for (then, now) in self.present_gpus() {
            let firmware = [then, now].map(|gpu| gpu.identity.firmware.clone());
            versions.push((Subject::of_gpu(now), "firmware", firmware));
        }
        let changed = |(subject, what, [then, now]): (Subject, &str, [Option<String>; 2])| {
            let (then, now) = then.zip(now).filter(|(then, now)| then != now)?;
            let reason = format!("its {what} is {now}, and was {then} in the baseline");
            let topic = subject.name().map_or(what.into(), |name| format!("{what} of {name}"));
            Some(about(Code::VersionChanged, topic).on(subject).is(Warning, reason, SAVE_AGAIN))
        };
        versions.into_iter().filter_map(changed).collect()
    }

    fn risen_counters(&self) -> Vec<Finding> {
        let boot_of = |inventory: &'a Inventory| inventory.host.boot_id.as_ref();
        let boot = boot_of(&self.node.inventory);
        if boot.is_none() || boot != boot_of(&self.baseline.inventory) {
            return vec![about(Code::CountersUnread, "counters").is(
                Skipped,
                "the error counters were not compared with the baseline's, which is of another boot or node",
                "Save a baseline after each boot",
            )];
        }
        let rails =
            self.present_rails().map(|(then, now)| (then.name.clone(), Subject::of_nic(now)));
        let gpus = self.present_gpus().map(|(then, now)| (then.name(), Subject::of_gpu(now)));
        let mut findings = Vec::new();
        for (name_then, subject) in rails.chain(gpus) {
            let now = subject.name().and_then(|name| self.node.counters.get(&name));
            let Some((now, then)) = now.zip(self.baseline.counters.get(&name_then)) else {
                continue;
            };
            let rise = now.totals.since(&then.totals);
            findings.extend(counters::of_rise(&rise, subject, "since the baseline", false));
        }
        for failure in findings.iter_mut().filter(|finding| finding.status == Failure) {
            failure.cure.iter_mut().for_each(|cure| *cure += ". Then save a new baseline");
        }
        findings
    }

    /// `is_looped` tells that this run has measured each NIC against itself.
    pub fn judge_bandwidth(&self, report: &mut NodeReport, is_looped: bool) {
        if !self.baseline.speeds.is_empty() && self.baseline.was_looped != is_looped {
            report.findings.push(about(Code::NotTested, "bandwidth").skipped(
                "bandwidth was not compared with the baseline's, because only one of the two crossed the fabric",
            ));
            return;
        }
        for judged in &report.pairs {
            let Some((now, then)) =
                judged.speed.zip(self.best_speed(judged.pair.gpu, judged.pair.nic))
            else {
                continue;
            };
            if now.slower() < TOLERATED_SHARE * then.slower() {
                let comparison = format!("and {} in the baseline", Gbps(then.slower()));
                let shortfall = now.falls_short(Failure, &comparison);
                report.findings.push(shortfall.finding(shortfall.subject(judged.pair), is_looped));
            }
        }
    }

    fn best_speed(&self, gpu: &Gpu, nic: &Nic) -> Option<Bandwidth> {
        let (gpu, _) = self.present_gpus().find(|(_, now)| now.device() == gpu.device())?;
        let (nic, _) = self.present_rails().find(|(_, now)| now.name == nic.name)?;
        let saved = self.baseline.speeds.iter();
        let of_pair = saved.filter(|speed| speed.gpu == gpu.probe.id && speed.nic == nic.name);
        of_pair
            .map(|speed| speed.measured)
            .max_by(|one, other| one.slower().total_cmp(&other.slower()))
    }
}

fn own_or_kernels(driver: &Option<String>) -> Option<String> {
    Some(super::links::driver_version(driver).into())
}

fn slower_rail(host: &Host, then: &Nic, now: &Nic) -> Option<Finding> {
    let (rate_then, rate_now) = then.rate.zip(now.rate)?;
    let members = [then, now].map(|nic| nic.wiring.members_up());
    let reason = if rate_now < rate_then {
        format!("the rail runs at {rate_now} Gb/s, and at {rate_then} in the baseline")
    } else if members[1] < members[0] && !now.wiring.members.is_empty() {
        format!("{} of its members are up, and {} in the baseline", members[1], members[0])
    } else {
        return None;
    };
    let subject = about(Code::PortSlow, format!("NIC {} rate", now.name)).on(Subject::of_nic(now));
    Some(subject.is(Failure, reason, cures::for_link(host, now)))
}

/// The address of a link's lower end, and its lanes in the baseline and now.
type LowerLink<'a> = (&'a str, Lanes, Lanes);

fn lower_link<'a>(
    then: &[PcieLink],
    now: &'a [PcieLink],
    lanes: fn(&PcieLink) -> Lanes,
) -> Option<LowerLink<'a>> {
    let mut links = then.iter().zip(now).map(|(then, now)| (&*now.device, lanes(then), lanes(now)));
    links.find(|(_, then, now)| now.payload() < then.payload())
}
