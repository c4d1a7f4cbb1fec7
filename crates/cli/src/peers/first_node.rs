//! The first node's connections to all ranks, over which it runs the trials of each round.

use super::admission::{Admission, Arrival};
use super::messages::{Answer, Order};
use super::{Assignment, End, Outcome, RouteResult, Tester};
use crate::explanation::Explanation;
use crate::peers::Description;
use crate::peers::exchange::Turn;
use crate::peers::wire::{RUBBISH, Wire};
use jobs::Role;
use serde::de::DeserializeOwned;
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

/// No trial has this many turns.
const MOST_TURNS: usize = 64;

/// What is known of one rank.
pub struct Seat<Report> {
    /// This is `None` if the rank never came.
    pub host: Option<String>,
    /// This is `None` if the rank never came, or was lost during its check of itself.
    pub checked: Option<(Description, Report)>,
}

pub struct FirstNode {
    measures_bandwidth: bool,
    /// The connection to each rank, or why there is none.
    connections: Vec<Mutex<Connection>>,
}

struct Connection(Result<Wire, String>);

impl FirstNode {
    /// Waits `wait` for the ranks to join, and then for each to check itself. From then on, a rank
    /// that is silent for `limit` is lost.
    pub fn gather<Report: DeserializeOwned + Send + 'static>(
        admission: Admission,
        wait: Duration,
        limit: Duration,
        measures_bandwidth: bool,
    ) -> (Self, Vec<Seat<Report>>) {
        let (mut seats, mut connections) = (Vec::new(), Vec::new());
        for arrival in admission.gather(wait, limit) {
            let (host, checked, connection) = match arrival {
                None => (None, None, Err(format!("the node did not join within {wait:?}"))),
                Some(Arrival { host, checked: Err(error) }) => (
                    Some(host),
                    None,
                    Err(format!("the node was lost while it checked itself: {error}")),
                ),
                Some(Arrival { host, checked: Ok((wire, description, report)) }) => {
                    (Some(host), Some((description, report)), Ok(wire))
                }
            };
            seats.push(Seat { host, checked });
            connections.push(Mutex::new(Connection(connection)));
        }
        (Self { measures_bandwidth, connections }, seats)
    }

    /// Why a rank has no connection.
    pub fn loss(&self, rank: usize) -> Option<String> {
        self.connection(rank).0.as_ref().err().cloned()
    }

    /// Lets every rank exit.
    pub fn dismiss(self, passes: bool) {
        (0..self.connections.len())
            .for_each(|rank| self.connection(rank).send(Order::Done { passes }));
    }

    fn connection(&self, rank: usize) -> MutexGuard<'_, Connection> {
        self.connections[rank].lock().expect("no holder panics")
    }

    /// The end with fewer GPUs on this rail goes round again.
    fn test_route(&self, ends: [End; 2]) -> RouteResult {
        let mut connections = ends.map(|end| self.connection(end.rank));
        let mut speeds = [Vec::new(), Vec::new()];
        let trials: &[bool] = if self.measures_bandwidth { &[false, true] } else { &[false] };
        for round in 0..ends[0].pairs.max(ends[1].pairs) {
            for &measures_bandwidth in trials {
                let assignments =
                    [(ends[0], Role::First), (ends[1], Role::Second)].map(|(end, role)| {
                        Assignment {
                            rail: end.rail,
                            pair: round % end.pairs,
                            measures_bandwidth,
                            role,
                        }
                    });
                match run_trial(&mut connections, assignments) {
                    None => return RouteResult::NodeLost,
                    Some([Outcome::Passed(first), Outcome::Passed(second)]) => {
                        speeds[0].extend(first);
                        speeds[1].extend(second);
                    }
                    Some(outcomes) => return RouteResult::Failed(outcomes.map(failure_in)),
                }
            }
        }
        RouteResult::Passed(speeds)
    }
}

impl Tester for FirstNode {
    fn is_lost(&self, rank: usize) -> bool {
        self.connection(rank).0.is_err()
    }

    fn test_round(&self, routes: &[[End; 2]]) -> Vec<RouteResult> {
        thread::scope(|scope| {
            let threads = Vec::from_iter(
                routes.iter().map(|&ends| scope.spawn(move || self.test_route(ends))),
            );
            threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
        })
    }
}

fn failure_in(outcome: Outcome) -> Option<Explanation> {
    if let Outcome::Failed(failure) = outcome { Some(failure) } else { None }
}

/// Gives `None` if either node is lost.
fn run_trial(
    connections: &mut [MutexGuard<Connection>; 2],
    assignments: [Assignment; 2],
) -> Option<[Outcome; 2]> {
    if connections.iter().any(|connection| connection.0.is_err()) {
        return None;
    }
    let [first, second] = connections;
    first.send(Order::Test(assignments[0]));
    second.send(Order::Test(assignments[1]));
    for _ in 0..MOST_TURNS {
        let turns = [first.receive_turn(), second.receive_turn()];
        let has_ended = turns.iter().any(|turn| matches!(turn, Turn::End(_)));
        let [of_first, of_second] = turns;
        first.send(Order::Turn(of_second));
        second.send(Order::Turn(of_first));
        if has_ended {
            break;
        }
    }
    first.receive_outcome().zip(second.receive_outcome()).map(Into::into)
}

impl Connection {
    fn send(&mut self, order: Order) {
        if let Ok(wire) = &self.0 {
            wire.send(&order);
        }
    }

    /// A node that is lost ends the trial for its partner.
    fn receive_turn(&mut self) -> Turn {
        let turn =
            self.receive(|answer| if let Answer::Turn(turn) = answer { Some(turn) } else { None });
        turn.unwrap_or_else(|| Turn::End(Some("it was lost".into())))
    }

    fn receive_outcome(&mut self) -> Option<Outcome> {
        self.receive(
            |answer| if let Answer::Outcome(outcome) = answer { Some(outcome) } else { None },
        )
    }

    /// Closes the connection unless `expected` accepts the next answer.
    fn receive<T>(&mut self, expected: impl FnOnce(Answer) -> Option<T>) -> Option<T> {
        let wire = self.0.as_mut().ok()?;
        let error = match wire.receive().map(expected) {
            Ok(Some(answer)) => return Some(answer),
            Ok(None) => RUBBISH.into(),
            Err(error) => error.to_string(),
        };
        wire.close();
        self.0 = Err(format!("the node was lost during the tests between nodes: {error}"));
        None
    }
}
