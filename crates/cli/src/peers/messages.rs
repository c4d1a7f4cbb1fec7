//! What the first node and a member say to each other once the member has joined.

use crate::record::{Change, Client, Counters, NodeRecord, Record, Trial, TrialRecord, Variables};
use jobs::{GpuId, Role, Step};
use serde::{Deserialize, Serialize};

/// A node with 64 GPUs and 32 NICs has a record of 3 MiB under `--all-pairs`.
pub const LONGEST_NODE_RECORD: usize = 8 << 20;
pub const LONGEST_ORDER: usize = 3 * LONGEST_NODE_RECORD;

/// From the first node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// The first node is still there.
    Wait,
    Test(Assignment),
    /// The partner's turn.
    Turn(Turn),
    /// The end, for a rank of a cluster.
    Done(Conclusion),
    /// The end, for the second of two nodes, which prints a report of its own.
    Record(Box<Record>),
}

/// What the check means for one rank.
#[derive(Default, Serialize, Deserialize)]
pub struct Conclusion {
    pub passes: bool,
    /// The variables with which a program may start on this node, if it may.
    pub needs: Option<Variables>,
}

/// One trial, on a pair that is in the member's own record.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub gpu: GpuId,
    pub nic: String,
    pub trial: Trial,
    pub role: Role,
    /// The client whose settings replace the usual ones.
    pub client: Option<Client>,
    /// What an experiment changes in those.
    pub change: Option<Change>,
}

/// From a member.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// The member's own trials have made progress.
    Working,
    Checked(Box<NodeRecord>),
    Turn(Turn),
    Tested(Box<Tested>),
    /// The member's own deadline has passed, and it leaves.
    OutOfTime,
}

/// A member's side of one trial with another node.
#[derive(Serialize, Deserialize)]
pub struct Tested {
    pub record: TrialRecord,
    pub was_interrupted: bool,
    #[serde(default)]
    pub rise: Counters,
}

/// The two ends of a trial each send one of these and then read the other's, until either has ended.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turn {
    Step(Step),
    End,
}
