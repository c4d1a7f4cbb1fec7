//! What one route shows by itself, before it is compared with the others.

use crate::judge::Status::Failure;
use crate::judge::bandwidth::Speed;
use crate::judge::finding::about;
use crate::judge::{Code, Device, Finding, NodeReport, Subject, explain};
use crate::plan::Pair;
use crate::record::{EndRecord, Inventory, Nic, Record, RouteOutcome, RouteRecord, TrialRecord};

const CHECK_THE_ROUTE: &str =
    "Check the switches, the links between them and the routing between these two ports";

pub struct JudgedRoute<'a> {
    pub record: &'a RouteRecord,
    pub ends: [RouteEnd<'a>; 2],
    /// What is wrong with the route, if it fails or is slow.
    pub problem: Option<Finding>,
    pub culprit: Option<Culprit>,
}

#[derive(Clone, Copy)]
pub struct RouteEnd<'a> {
    pub record: &'a EndRecord,
    pub inventory: &'a Inventory,
    pub nic: &'a Nic,
}

#[derive(Clone, Copy)]
pub enum Culprit {
    /// For each end, whether it is at fault.
    Ends([bool; 2]),
    Route,
    Undecided,
}

impl<'a> JudgedRoute<'a> {
    pub(super) fn new(whole: &'a Record, record: &'a RouteRecord) -> Self {
        let end = |record: &'a EndRecord| {
            let inventory = &whole.ranks[record.rank].node.as_ref()?.inventory;
            Some(RouteEnd { record, inventory, nic: inventory.nic(&record.nic)? })
        };
        let ends = record.ends.each_ref().map(|each| end(each).expect("the record is consistent"));
        let mut route = Self { record, ends, problem: None, culprit: None };
        route.problem = route.failure(0);
        route.culprit = route.problem.as_ref().map(|_| Culprit::Undecided);
        route
    }

    /// If both ends have a failure to tell of, `side` chooses the one.
    pub fn failure(&self, side: usize) -> Option<Finding> {
        if self.record.outcome() != RouteOutcome::Fails {
            return None;
        }
        let of_side = |side: usize| {
            let [end, peer] = [self.ends[side], self.ends[1 - side]];
            let peer = Some((&peer.inventory.host, peer.nic));
            Some(explain::of_trial(end.inventory, end.record.failed_trial()?, peer))
        };
        let out_of_step = || {
            let reason = "one end stopped before the exchange was done";
            about(Code::SetupFailed, "route").is(Failure, reason, "Look at both nodes' own output")
        };
        Some(of_side(side).or_else(|| of_side(1 - side)).unwrap_or_else(out_of_step))
    }

    /// The speed that a trial of one end has measured.
    pub fn speed(&self, side: usize, trial: &TrialRecord) -> Option<Speed> {
        let inventory = self.ends[side].inventory;
        let measured = trial.measurement().bandwidth?;
        Some(Speed::new(
            &inventory.host,
            Pair::of_trial(inventory, trial),
            measured,
            &self.ends[1 - side].inventory.host,
            self.ends[1 - side].nic,
        ))
    }

    /// Names the two ends, with this side's first, so that an operator can look them up on a switch.
    pub(super) fn addresses(&self, nodes: &[NodeReport], side: usize) -> [String; 2] {
        [self.ends[side], self.ends[1 - side]].map(|RouteEnd { record, inventory, nic }| {
            let address = match nic.gid(&inventory.host.fabric) {
                Some(gid) => format!("GID {gid}"),
                None => format!("LID {}", nic.port().map_or(0, |port| port.lid)),
            };
            format!("{} of {} at {address}", nic.name, nodes[record.rank].name())
        })
    }

    /// Lays the problem at the route itself, and gives the finding that says so.
    pub(super) fn take_the_blame(
        &mut self,
        nodes: &[NodeReport],
        although: &str,
    ) -> Option<Finding> {
        let problem = self.problem.as_ref()?;
        self.culprit = Some(Culprit::Route);
        let [from, to] = self.addresses(nodes, 0);
        let reason = format!(
            "the route between {from} and {to} {}, though {although}: {}",
            verb(problem),
            problem.reason
        );
        let devices = self.ends.map(|end| Device::of_nic(&nodes[end.record.rank].name(), end.nic));
        let finding =
            problem.retold(Subject::Node, "route", reason).with_settings_ruled_out(CHECK_THE_ROUTE);
        Some(Finding { devices: devices.into(), ..finding })
    }
}

pub(super) fn verb(problem: &Finding) -> &'static str {
    if problem.code == Code::SlowRail { "is slow" } else { "fails" }
}
