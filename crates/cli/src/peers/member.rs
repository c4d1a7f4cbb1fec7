//! A rank's connection to the first node.

use super::messages::{Answer, Order};
use super::{Assignment, Membership, Outcome, handshake};
use crate::peers::exchange::Turn;
use crate::peers::wire::{RUBBISH, Wire};
use crate::peers::{Description, Rendezvous};
use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use std::time::Duration;

pub struct Member {
    wire: Wire,
}

impl Member {
    /// `limit` is how long the first node may be silent.
    pub fn join(membership: &Membership, wait: Duration, limit: Duration) -> Result<Self> {
        let address = membership.first_node();
        let stream = Rendezvous::Connect(address.clone()).meet(wait);
        let mut wire = Wire::new(stream.context("the first node did not come")?, limit)?;
        handshake::join(&mut wire, membership)
            .with_context(|| format!("cannot join the first node at {address}"))?;
        Ok(Self { wire })
    }

    /// Gives a function that tells the first node that this one has not hung.
    pub fn progress(&self) -> impl Fn() + Send + Sync + use<> {
        let sender = self.wire.sender();
        move || sender.send(&Answer::<()>::Working)
    }

    /// Reports, runs the trials that the first node assigns, and tells whether the cluster passes.
    pub fn serve(
        mut self,
        description: Description,
        report: impl Serialize,
        mut run: impl FnMut(Assignment, &mut dyn FnMut(Turn) -> Result<Turn>) -> Result<Outcome>,
    ) -> Result<bool> {
        self.wire.send(&Answer::Checked(description.into(), report));
        loop {
            let outcome = match self.next_order()? {
                Order::Test(assignment) => run(assignment, &mut |turn| self.swap(turn))?,
                Order::Done { passes } => return Ok(passes),
                _ => bail!(RUBBISH),
            };
            self.wire.send(&Answer::<()>::Outcome(outcome));
        }
    }

    fn swap(&mut self, ours: Turn) -> Result<Turn> {
        self.wire.send(&Answer::<()>::Turn(ours));
        let Order::Turn(theirs) = self.next_order()? else { bail!(RUBBISH) };
        Ok(theirs)
    }

    fn next_order(&mut self) -> Result<Order> {
        loop {
            match self.wire.receive() {
                Ok(Order::Wait) => {}
                Ok(order) => return Ok(order),
                Err(error) => return Err(anyhow!("the first node was lost: {error}")),
            }
        }
    }
}
