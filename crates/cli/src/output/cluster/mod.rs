//! A cluster's judgement as a summary, a list of bad hosts, JSON and metrics.

mod json;
mod metrics;
mod text;

pub use json::{NodeDetails, json};
pub use metrics::{metrics, verdict_metrics};
pub use text::{bad_hosts, summary};

use crate::judge::cluster::JudgedRoute;

fn route_verdict(route: &JudgedRoute) -> &'static str {
    match &route.trouble {
        _ if !route.is_complete => "incomplete",
        Some((trouble, _)) if trouble.is_slowness => "slow",
        Some(_) => "fail",
        None => "pass",
    }
}
