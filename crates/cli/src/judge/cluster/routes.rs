//! What one route shows by itself, before it is compared with the others.

use super::speeds::Standard;
use crate::judge::{Finding, Status, Subject};
use crate::peers::{Health, PairSpeed, RouteResult, TestedRoute};

pub struct JudgedRoute {
    /// The rank and the NIC at each end.
    pub ends: [(usize, String); 2],
    pub is_retry: bool,
    /// This is false if a node was lost during the test.
    pub is_complete: bool,
    pub speeds: [Vec<PairSpeed>; 2],
    pub trouble: Option<(Trouble, Culprit)>,
}

/// What is wrong with a route.
#[derive(Clone)]
pub struct Trouble {
    pub status: Status,
    pub is_slowness: bool,
    pub reason: String,
    pub(super) cure: String,
    is_of_the_fabric: bool,
}

#[derive(Clone, Copy)]
pub enum Culprit {
    /// For each end, whether it is at fault.
    Ends([bool; 2]),
    Route,
    Undecided,
}

pub fn health(route: &TestedRoute, standard: &Standard) -> Health {
    match route.result {
        RouteResult::NodeLost => Health::Unknown,
        _ if trouble(route, standard, 0).is_some() => Health::Bad,
        _ => Health::Good,
    }
}

/// If both ends have a failure to tell of, `side` chooses the one.
pub fn trouble(route: &TestedRoute, standard: &Standard, side: usize) -> Option<Trouble> {
    let RouteResult::Failed(failures) = &route.result else {
        let Finding { status, reason, cure, .. } =
            standard.shortfall_of(route)?.finding(Subject::Node, false);
        return Some(Trouble {
            status,
            is_slowness: true,
            reason,
            cure: cure?,
            is_of_the_fabric: true,
        });
    };
    let (reason, cure, is_of_the_fabric) =
        match failures[side].clone().or(failures[1 - side].clone()) {
            Some(failure) => (failure.reason, failure.cure, failure.is_of_the_fabric),
            None => ("both nodes gave up".into(), "Look at their own output".into(), false),
        };
    Some(Trouble { status: Status::Failure, is_slowness: false, reason, cure, is_of_the_fabric })
}

impl Trouble {
    pub(super) fn verb(&self) -> &'static str {
        if self.is_slowness { "is slow" } else { "fails" }
    }

    /// A member's cure for the fabric is other settings, but the same settings work elsewhere.
    pub(super) fn cure_or<'a>(&'a self, for_the_fabric: &'a str) -> &'a str {
        if self.is_of_the_fabric { for_the_fabric } else { &self.cure }
    }
}
