//! One trial between two nodes. They take turns in lockstep: each sends one `Turn` and then reads
//! the other's, until either has sent its end.

use super::wire::RUBBISH;
use crate::explanation::Explanation;
use crate::plan::{Pair, Trial};
use crate::runner::{Exchange, Measured, Workers};
use anyhow::Result;
use jobs::{Role, Step};
use serde::{Deserialize, Serialize};
use std::mem::discriminant;

const LONGEST_REASON: usize = 600;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turn {
    Step(Step),
    /// The sender's worker has ended, for this reason if it failed.
    End(Option<String>),
}

pub enum Fault {
    Ours(Explanation),
    Peers(String),
    Connection(String),
}

/// What this node brings to a trial with another.
pub struct Participant<'p> {
    pub workers: &'p Workers,
    pub explain: &'p dyn Fn(&Measured) -> Explanation,
}

impl Participant<'_> {
    /// `swap` sends this node's turn and gives the peer's.
    pub fn run<'a>(
        &self,
        trial: Trial,
        pair: Pair<'a>,
        role: Role,
        mut swap: impl FnMut(Turn) -> Result<Turn>,
    ) -> Result<(Measured<'a>, Option<Fault>)> {
        let mut exchange = Exchange::start(self.workers, trial, pair, role)?;
        while let Some(ours) = exchange.next_step() {
            let kind = discriminant(&ours);
            let fault = match swap(Turn::Step(ours)) {
                Ok(Turn::Step(theirs)) if discriminant(&theirs) == kind => {
                    exchange.answer(theirs);
                    continue;
                }
                Ok(Turn::End(Some(failure))) => Fault::Peers(failure),
                Ok(_) => Fault::Connection(RUBBISH.into()),
                Err(error) => Fault::Connection(error.to_string()),
            };
            return Ok((exchange.finish()?, Some(fault)));
        }
        let measured = exchange.finish()?;
        let failure = measured.is_fault().then(|| (self.explain)(&measured));
        let reason =
            failure.as_ref().map(|ours| ours.reason.chars().take(LONGEST_REASON).collect());
        let fault = match (swap(Turn::End(reason)), failure) {
            (Err(error), _) => Some(Fault::Connection(error.to_string())),
            (Ok(_), Some(ours)) => Some(Fault::Ours(ours)),
            (Ok(Turn::End(theirs)), None) => theirs.map(Fault::Peers),
            (Ok(Turn::Step(_)), None) => Some(Fault::Connection(RUBBISH.into())),
        };
        Ok((measured, fault))
    }
}
