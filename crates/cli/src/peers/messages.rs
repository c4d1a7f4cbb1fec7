//! What the first node and a member say to each other once the member has joined.

use crate::explanation::Explanation;
use crate::peers::Description;
use crate::peers::exchange::Turn;
use jobs::{Bandwidth, Role};
use serde::{Deserialize, Serialize};

/// From the first node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// The first node is still there.
    Wait,
    Test(Assignment),
    /// The partner's turn.
    Turn(Turn),
    Done {
        passes: bool,
    },
}

/// One trial. The indices point into what the member has said of itself.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Assignment {
    pub rail: usize,
    /// Which of the rail's pairs is tested.
    pub pair: usize,
    pub measures_bandwidth: bool,
    pub role: Role,
}

/// From a member. `Report` is its check of itself, which only the judge and the output read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer<Report = ()> {
    /// The member's check of itself has made progress.
    Working,
    Checked(Box<Description>, Report),
    Turn(Turn),
    Outcome(Outcome),
}

/// How a trial has ended on one node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed(Option<PairSpeed>),
    Failed(Explanation),
    /// The partner failed first.
    Interrupted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PairSpeed {
    pub gpu: String,
    pub measured: Bandwidth,
    pub ceiling: Option<f64>,
}
