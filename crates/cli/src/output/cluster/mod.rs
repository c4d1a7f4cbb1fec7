//! A cluster's report as a summary, a list of bad hosts, JSON and metrics.

mod json;
mod metrics;
mod text;

pub use json::json;
pub use metrics::metrics;
pub use text::{bad_hosts, summary};

use crate::judge::cluster::JudgedRoute;
use crate::record::RouteOutcome;

fn route_verdict(route: &JudgedRoute) -> &'static str {
    match route.record.outcome() {
        RouteOutcome::Untested => "incomplete",
        RouteOutcome::Fails => "fail",
        RouteOutcome::Works if route.problem.is_some() => "slow",
        RouteOutcome::Works => "pass",
    }
}
