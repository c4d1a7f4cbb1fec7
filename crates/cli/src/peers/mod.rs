//! Tests this node's rails with another node's. Only this module owns a network socket.

mod description;
mod matching;
mod socket;
mod wire;

pub use description::{Description, Extras, Rail};
pub use matching::RouteKind;
pub use socket::Rendezvous;

use crate::plan::{Pair, Plan};
use crate::runner::{Exchange, Measured, Workers};
use anyhow::{Result, bail};
use matching::Route;
use std::mem::discriminant;
use std::time::Duration;
use wire::{Message, RUBBISH, Wire};

/// One pair's exchange with one of the peer's NICs.
pub struct Round<'a> {
    pub pair: Pair<'a>,
    pub peers_rail: Rail,
    pub kind: RouteKind,
    /// This is `None` if the connection was lost before the round.
    pub measured: Option<Measured<'a>>,
    pub fault: Option<Fault>,
}

pub enum Fault {
    Ours,
    Peers(String),
    Connection(String),
}

pub struct TwoNodeRun<'a> {
    pub peer: Description,
    pub rounds: Vec<Round<'a>>,
}

pub struct Meeting<'m> {
    pub rendezvous: &'m Rendezvous,
    pub wait: Duration,
    pub workers: &'m Workers,
    /// Words a failed trial for the peer.
    pub explain: &'m dyn Fn(&Measured) -> String,
}

impl Meeting<'_> {
    pub fn run<'a>(&self, plan: &Plan<'a>, ours: &Description) -> Result<TwoNodeRun<'a>> {
        // The peer is silent while it waits for a worker of its own that hangs.
        let mut wire = Wire::new(self.rendezvous.meet(self.wait)?, 2 * self.workers.options.limit);
        let peer = wire.greet(ours)?;
        let (mut rounds, mut lost) = (Vec::new(), None::<String>);
        let we_listen = matches!(self.rendezvous, Rendezvous::Listen(_));
        let crosses_rails = ours.extras.crosses_rails || peer.extras.crosses_rails;
        for route in matching::routes(&ours.rails, &peer.rails, we_listen, crosses_rails) {
            for pair in pairs_for(&route, plan) {
                let (measured, fault) = match &lost {
                    Some(error) => (None, Some(Fault::Connection(error.clone()))),
                    None => self
                        .exchange(&mut wire, pair)
                        .map(|(measured, fault)| (Some(measured), fault))?,
                };
                if let Some(Fault::Connection(error)) = &fault {
                    lost = Some(error.clone());
                }
                let (peers_rail, kind) = (route.theirs.clone(), route.kind);
                rounds.push(Round { pair, peers_rail, kind, measured, fault });
            }
        }
        Ok(TwoNodeRun { peer, rounds })
    }

    fn exchange<'a>(
        &self,
        wire: &mut Wire,
        pair: Pair<'a>,
    ) -> Result<(Measured<'a>, Option<Fault>)> {
        eprintln!("checking {} with {}", pair.gpu.name(), pair.nic.name);
        let mut exchange = Exchange::start(self.workers, pair)?;
        let relayed = relay(wire, &mut exchange);
        let measured = exchange.finish()?;
        let fault = relayed.and_then(|peers_failure| {
            let we_failed = peers_failure.is_none() && measured.is_fault();
            wire.send_end(we_failed.then(|| (self.explain)(&measured)));
            let peers_failure =
                if peers_failure.is_none() { wire.receive_end()? } else { peers_failure };
            Ok(if we_failed { Some(Fault::Ours) } else { peers_failure.map(Fault::Peers) })
        });
        Ok((measured, fault.unwrap_or_else(|error| Some(Fault::Connection(error.to_string())))))
    }
}

/// This node's pair in each of a route's rounds. Both nodes come to the same number of rounds.
fn pairs_for<'a>(route: &Route, plan: &Plan<'a>) -> Vec<Pair<'a>> {
    let pairs = plan.pairs.iter().copied().filter(|pair| pair.nic.name == route.ours.name);
    match route.kind {
        RouteKind::Crossing => Vec::from_iter(pairs.max_by_key(Pair::nearness)),
        // The end with fewer GPUs on this rail goes round again.
        _ => pairs.cycle().take(route.ours.pairs.max(route.theirs.pairs).into()).collect(),
    }
}

/// Passes steps between the worker and the peer, until either ends. If the peer ends first, this
/// gives its reason.
fn relay(wire: &mut Wire, exchange: &mut Exchange) -> Result<Option<String>> {
    while let Some(ours) = exchange.next_step() {
        let kind = discriminant(&ours);
        wire.send(&Message::Step(ours));
        match wire.receive()? {
            Message::Step(theirs) if discriminant(&theirs) == kind => exchange.answer(theirs),
            Message::End(Some(failure)) => return Ok(Some(failure)),
            _ => bail!(RUBBISH),
        }
    }
    Ok(None)
}
