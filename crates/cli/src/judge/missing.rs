//! Finds the GPUs and rails that a node itself shows to be missing, with no flag and no baseline.

use super::Status::{self, Failure, Skipped, Warning};
use super::finding::about;
use super::{Code, Finding, Subject};
use crate::plan::shape::{Group, Shape, card_count, is_even};
use crate::plan::{Basis, Plan};
use crate::record::{Absence, BusGpu, Gpu, Inventory, Place, Request};
use diagnosis::pci::PciPath;
use itertools::Itertools;

/// Fewer switches with a free port than this are common on a node that was built with no rails.
const FEWEST_SWITCHES_WITH_RAILS: usize = 4;
const SAVE_A_BASELINE: &str =
    "Save a record while the node is healthy, with --save, and give it as --baseline";

pub fn findings(inventory: &Inventory, plan: &Plan, request: &Request) -> Vec<Finding> {
    let gpus = inventory.gpu_places();
    let judge = Judge { inventory, plan, request, shape: Shape::new(&gpus, &plan.siblings) };
    let unlisted = inventory.unlisted_gpus.iter().filter(|gpu| gpu.vendor.is_some());
    let mut findings = Vec::from_iter(unlisted.map(|gpu| judge.unlisted_gpu(gpu)));
    if plan.siblings.is_empty() || inventory.gpus.is_empty() || request.baseline.is_some() {
        return findings;
    }
    let sees_every_nic = !inventory.vacancies.hides_nics;
    let can_compare_groups = sees_every_nic && judge.has_like_groups();
    let mut gaps = Vec::new();
    if can_compare_groups {
        gaps.extend(judge.shape.groups.values().filter_map(|group| judge.gap_in(group)));
    }
    if sees_every_nic && gaps.is_empty() && judge.covers_the_whole_node() {
        gaps.extend(judge.lack_of_all_rails().or_else(|| judge.uneven_totals()));
    }
    let knows_what_to_expect = request.expected.gpus.is_some() && request.expected.rails.is_some();
    if gaps.is_empty() && !can_compare_groups && !knows_what_to_expect {
        gaps.push(about(Code::MissingUnknown, "missing devices").is(
            Skipped,
            "a GPU or a rail that has left the bus may go unnoticed, because nothing here shows how many there should be",
            SAVE_A_BASELINE,
        ));
    }
    findings.extend(gaps);
    findings
}

struct Judge<'j> {
    inventory: &'j Inventory,
    plan: &'j Plan<'j>,
    request: &'j Request,
    /// It has all of the node's devices, also those that this process was not given.
    shape: Shape<'j>,
}

impl Judge<'_> {
    /// What the user has called enough is enough.
    fn status_of_missing_gpu(&self) -> Status {
        let is_met = self.request.expected.gpus.is_some_and(|gpus| self.plan.gpus.len() >= gpus);
        if is_met { Warning } else { Failure }
    }

    fn status_of_missing_rail(&self) -> Status {
        let expected = self.request.expected.rails;
        let is_met = expected.is_some_and(|rails| self.plan.rail_count() >= rails);
        if is_met || self.plan.basis == Basis::Named { Warning } else { Failure }
    }

    /// A job is not failed for a GPU that is none of its own.
    fn has_only_a_share(&self) -> bool {
        let mut absences = self.inventory.unlisted_gpus.iter().map(|gpu| &gpu.absence);
        absences.any(|absence| matches!(absence, Some(Absence::Variable(_) | Absence::Withheld)))
    }

    fn has_the_baselines_gpus(&self) -> bool {
        let count = |gpus: &[Gpu]| gpus.iter().unique_by(|gpu| gpu.device()).count();
        let baseline = self.request.baseline.as_ref();
        baseline.is_some_and(|then| count(&then.inventory.gpus) <= count(&self.inventory.gpus))
    }

    fn has_like_groups(&self) -> bool {
        self.shape.is_regular() && self.shape.groups.len() > 1
    }

    fn covers_the_whole_node(&self) -> bool {
        let chosen = self.plan.gpus.iter().unique_by(|gpu| gpu.device());
        chosen.count() == self.shape.gpu_count
    }

    fn unlisted_gpu(&self, gpu: &BusGpu) -> Finding {
        let subject = about(Code::GpuUnlisted, format!("GPU {}", gpu.address))
            .on(Subject::Gpu(gpu.address.clone()));
        let why = match &gpu.absence {
            Some(Absence::FallenOff) => "it has fallen off the bus".into(),
            Some(Absence::NoDriver) => "no driver is bound to it".into(),
            Some(Absence::Unexplained) => "nothing hides it".into(),
            Some(Absence::Variable(name)) => format!("{name} leaves it out"),
            Some(Absence::Withheld) => "this container or job was not given it".into(),
            Some(Absence::PassedThrough) => "it is passed through to a VM".into(),
            Some(Absence::Mig) => "with MIG on, CUDA lists only one instance".into(),
            Some(Absence::OtherModel) => "it is not of the node's usual model".into(),
            None => "why is unknown".to_owned(),
        };
        let reason = format!("sysfs has this GPU, and it is not available here: {why}");
        let cure = match gpu.absence {
            Some(Absence::FallenOff) => {
                "Power the node off and on. If the GPU falls off again, have it reseated or replaced"
            }
            _ => "Look in the kernel's log for the driver's error, and reset the GPU or reboot",
        };
        // With no GPU listed, the runtime's own error is the finding.
        let is_wanted = self.request.selection.gpus.is_empty()
            && !self.inventory.gpus.is_empty()
            && !self.has_the_baselines_gpus()
            && !self.has_only_a_share();
        match gpu.is_faulty() && is_wanted && self.inventory.is_like_a_listed_gpu(gpu) {
            true => subject.is(self.status_of_missing_gpu(), reason, cure),
            false => subject.skipped(format!("not tested: {reason}")),
        }
    }

    /// Compares one group with what most have.
    fn gap_in(&self, group: &Group) -> Option<Finding> {
        let usual_gpus = self.shape.usual(|group| group.gpus.len());
        let usual_rails = self.shape.usual(|group| group.functions());
        let gpus = group.gpus.len();
        let rails = group.functions();
        let counts = format!(
            "its place on the PCI bus has {gpus} GPUs and {rails} rails, where the others have {usual_gpus} and {usual_rails}"
        );
        if rails * usual_gpus < usual_rails * gpus {
            let is_here = |place: &Place| group.gpus.iter().any(|gpu| gpu.is_grouped_with(place));
            let gpu = self.plan.gpus.iter().find(|gpu| is_here(&gpu.place))?;
            let subject = about(Code::GpuWithoutRail, format!("rail of {}", gpu.name()));
            Some(subject.on(Subject::of_gpu(gpu)).is(
                self.status_of_missing_rail(),
                format!("a rail beside this GPU is missing: {counts}"),
                &self.cure_for_missing_rail(group.gpus.iter().copied()),
            ))
        } else if rails * usual_gpus > usual_rails * gpus
            && gpus < usual_gpus
            && self.covers_the_whole_node()
        {
            let nic = group.rails[0];
            let subject = about(Code::RailWithoutGpu, format!("GPU of {}", nic.name));
            Some(subject.is(
                self.status_of_missing_gpu(),
                format!("a GPU beside {} is missing: {counts}", nic.name),
                &cure_for_missing("GPU", "--expect-gpus"),
            ))
        } else {
            None
        }
    }

    fn cure_for_missing_rail<'p>(&self, gpus: impl Iterator<Item = &'p Place> + Clone) -> String {
        let bare = self.inventory.vacancies.bare_functions.iter();
        let mut beside = bare.filter(|path| is_under_a_switch_of(path, gpus.clone()));
        match beside.find_map(|path| path.chain.last()) {
            Some(address) => format!(
                "The network card at {address} has no RDMA device. If it is a rail, load its RDMA driver, and look in the kernel's log. If the node is built like this, give --baseline or --expect-rails"
            ),
            None => cure_for_missing("NIC", "--expect-rails"),
        }
    }

    /// The switches that held the rails outlast them.
    fn lack_of_all_rails(&self) -> Option<Finding> {
        let vacancies = &self.inventory.vacancies;
        let has_vacancy = |group: &&Group| {
            let mut places = vacancies.empty_ports.iter().chain(&vacancies.bare_functions);
            places.any(|path| is_under_a_switch_of(path, group.gpus.iter().copied()))
        };
        let switches = self.shape.groups.values().filter(|group| !group.gpus.is_empty());
        let vacant = switches.clone().filter(has_vacancy).count();
        let front_end = self.inventory.nics.iter().filter(|nic| nic.has_default_route);
        let front_end = Vec::from_iter(front_end.map(|nic| nic.place.card_model()));
        let mut beside = self.shape.served().flat_map(|group| &group.rails);
        let has_rail = self.shape.serves_half_of_the_gpus()
            || beside.any(|nic| {
                !front_end.contains(&nic.place.card_model()) && !nic.is_for_management()
            });
        if has_rail || vacant < FEWEST_SWITCHES_WITH_RAILS || 2 * vacant < switches.count() {
            return None;
        }
        Some(about(Code::NoRail, "rails").is(
            self.status_of_missing_rail(),
            format!(
                "the rails are missing: {vacant} of the GPUs' PCIe switches have a port with no NIC, and only front-end, storage or management NICs are left"
            ),
            &self.cure_for_missing_rail(self.inventory.gpu_places().into_iter()),
        ))
    }

    /// GPUs come in powers of two, and share the cards evenly. A card or two more are for something else.
    fn uneven_totals(&self) -> Option<Finding> {
        let gpus = self.shape.gpu_count;
        let cards = card_count(&self.plan.siblings);
        let lacks_one_gpu = gpus > 4 && (gpus + 1).is_power_of_two();
        let has_surplus = cards > gpus && 2 * (cards % gpus) < gpus;
        let looks_whole = self.has_like_groups() || is_even(gpus, cards);
        let (kind, status, option) = match gpus.is_power_of_two() {
            _ if looks_whole && !lacks_one_gpu => return None,
            true if has_surplus => return None,
            true => ("NIC", self.status_of_missing_rail(), "--expect-rails"),
            false => ("GPU", self.status_of_missing_gpu(), "--expect-gpus"),
        };
        Some(about(Code::UnevenDevices, "number of devices").is(
            status,
            format!("a {kind} is missing, because nodes are not built with {gpus} GPUs and {cards} cards for rails"),
            &cure_for_missing(kind, option),
        ))
    }
}

fn is_under_a_switch_of<'p>(path: &PciPath, mut gpus: impl Iterator<Item = &'p Place>) -> bool {
    gpus.any(|gpu| gpu.path.shares_a_bridge(path))
}

fn cure_for_missing(kind: &str, option: &str) -> String {
    format!(
        "Look for the {kind} with `lspci`, and in the kernel's log. If the node is built like this, give --baseline or {option}"
    )
}
