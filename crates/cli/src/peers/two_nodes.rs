//! `check --listen` and `--connect`: two nodes that say the same things to each other.

use super::exchange::Turn;
use super::matching::{self, Route};
use super::wire::{RUBBISH, VERSION, Wire};
use super::{Description, Fault, Participant, Rail, Rendezvous, RouteKind};
use crate::plan::{Pair, Plan, Trial};
use crate::runner::Measured;
use anyhow::{Result, bail, ensure};
use jobs::Role;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Greeting {
    /// Every release must be able to read this one, to name a difference in versions. Release 0.2.0
    /// requires `pairs`.
    Hello {
        version: String,
        pairs: u8,
    },
    Node(Description),
}

/// One pair's trials with one of the peer's NICs.
pub struct Round<'a> {
    pub pair: Pair<'a>,
    pub peers_rail: Rail,
    pub kind: RouteKind,
    /// They stop at the first fault. There are none if the connection was lost before the round.
    pub trials: Vec<Measured<'a>>,
    pub fault: Option<Fault>,
}

pub struct TwoNodeRun<'a> {
    pub peer: Description,
    pub rounds: Vec<Round<'a>>,
}

pub struct Meeting<'m> {
    pub rendezvous: &'m Rendezvous,
    pub wait: Duration,
    pub participant: Participant<'m>,
}

impl Meeting<'_> {
    pub fn run<'a>(&self, plan: &Plan<'a>, ours: &Description) -> Result<TwoNodeRun<'a>> {
        // The peer is silent while it waits for a worker of its own that hangs.
        let limit = 2 * self.participant.workers.options.limit;
        let mut wire = Wire::new(self.rendezvous.meet(self.wait)?, limit)?;
        let peer = greet(&mut wire, ours)?;
        let we_listen = matches!(self.rendezvous, Rendezvous::Listen(_));
        let role = if we_listen { Role::First } else { Role::Second };
        let crosses_rails = ours.extras.crosses_rails || peer.extras.crosses_rails;
        let (mut rounds, mut lost) = (Vec::new(), None::<String>);
        for route in matching::routes(&ours.rails, &peer.rails, we_listen, crosses_rails) {
            let mut wanted = vec![Trial::TwoNodes];
            if (ours.extras.bandwidth || peer.extras.bandwidth) && route.kind != RouteKind::Crossing
            {
                wanted.push(Trial::Bandwidth);
            }
            for pair in pairs_for(&route, plan) {
                let (mut trials, mut fault) = (Vec::new(), lost.clone().map(Fault::Connection));
                for &trial in &wanted {
                    if fault.is_none() {
                        let swap = |turn: Turn| wire.swap(&turn);
                        let (measured, found) = self.participant.run(trial, pair, role, swap)?;
                        trials.push(measured);
                        fault = found;
                    }
                }
                eprintln!("checked {} with {}", pair.gpu.name(), pair.nic.name);
                if let Some(Fault::Connection(error)) = &fault {
                    lost = Some(error.clone());
                }
                let (peers_rail, kind) = (route.theirs.clone(), route.kind);
                rounds.push(Round { pair, peers_rail, kind, trials, fault });
            }
        }
        Ok(TwoNodeRun { peer, rounds })
    }
}

fn greet(wire: &mut Wire, ours: &Description) -> Result<Description> {
    let hello = Greeting::Hello { version: VERSION.into(), pairs: 0 };
    let Greeting::Hello { version, .. } = wire.swap(&hello)? else { bail!(RUBBISH) };
    ensure!(
        version == VERSION,
        "the peer runs version {version:.40?}, and this is {VERSION}. Install the same on both"
    );
    let Greeting::Node(theirs) = wire.swap(&Greeting::Node(ours.clone()))? else { bail!(RUBBISH) };
    ensure!(theirs.nonce != ours.nonce, "the connection leads back to this same process");
    Ok(theirs)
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
