//! Why a trial failed, in words. The judge writes it, and nodes pass it to each other.

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    pub reason: String,
    pub cure: String,
    /// Whether the fault is in the fabric or its settings, so that no GPU is to blame.
    pub is_of_the_fabric: bool,
}

impl Explanation {
    pub fn new(reason: impl ToString, cure: impl ToString) -> Self {
        Self { reason: reason.to_string(), cure: cure.to_string(), is_of_the_fabric: false }
    }

    pub fn in_full(&self) -> String {
        format!("{}. {}.", self.reason, self.cure)
    }
}
