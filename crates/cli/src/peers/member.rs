//! A rank's connection to the first node.

use super::messages::{Answer, Conclusion, LONGEST_ORDER, Order, Turn};
use super::wire::Wire;
use super::{Membership, Waits, exchange, handshake, socket};
use crate::record::{Loss, NodeRecord, Record, Scope};
use crate::runner::Workers;
use anyhow::{Context, Result, bail};

pub struct Member {
    wire: Wire,
}

impl Member {
    pub fn join(membership: &Membership, waits: Waits) -> Result<Self> {
        let address = membership.first_node();
        let stream = socket::connect(&address, waits.deadline.cap(waits.to_join));
        let stream = stream.context("the first node did not come")?;
        // The first node gives up on silent ranks after the deadline, and must then still be heard.
        let mut wire =
            Wire::new(stream, waits.for_a_message, waits.deadline.later_by(Wire::GRACE))?;
        handshake::join(&mut wire, membership)
            .with_context(|| format!("cannot join the first node at {address}"))?;
        Ok(Self { wire })
    }

    /// Gives a function that tells the first node that this one has not hung.
    pub fn progress(&self) -> impl Fn() + Send + Sync + use<> {
        let sender = self.wire.sender();
        move || sender.send(&Answer::Working)
    }

    /// Serves as a rank of a cluster.
    pub fn until_concluded(self, node: &NodeRecord, workers: &Workers) -> Result<Conclusion> {
        match self.serve(node, workers)? {
            Order::Done(conclusion) => Ok(conclusion),
            _ => bail!(Loss::MalformedMessage),
        }
    }

    /// Serves as the second of two nodes, and gives the record of both.
    pub fn until_recorded(self, node: &NodeRecord, workers: &Workers) -> Result<Record> {
        match self.serve(node, workers)? {
            Order::Record(record)
                if record.scope == (Scope::TwoNodes { own_rank: 1 }) && record.is_consistent() =>
            {
                Ok(*record)
            }
            _ => bail!(Loss::MalformedMessage),
        }
    }

    /// Sends this node's record, runs the trials that the first node assigns, and gives its last order.
    fn serve(mut self, node: &NodeRecord, workers: &Workers) -> Result<Order> {
        self.wire.send(&Answer::Checked(node.clone().into()));
        loop {
            let assignment = match self.next_order()? {
                Order::Test(assignment) => assignment,
                last => return Ok(last),
            };
            let answer = exchange::run(node, workers, assignment, |turn| self.swap(turn))?;
            self.wire.send(&answer);
        }
    }

    fn swap(&mut self, ours: Turn) -> Result<Turn> {
        self.wire.send(&Answer::Turn(ours));
        let Order::Turn(theirs) = self.next_order()? else { bail!(Loss::MalformedMessage) };
        Ok(theirs)
    }

    fn next_order(&mut self) -> Result<Order> {
        loop {
            match self.wire.receive_up_to(LONGEST_ORDER) {
                Ok(Order::Wait) => {}
                Ok(order) => return Ok(order),
                Err(Loss::Deadline) => {
                    self.wire.send(&Answer::OutOfTime);
                    bail!(Loss::Deadline)
                }
                Err(loss) => bail!("the first node was lost: {loss}"),
            }
        }
    }
}
