//! The first node's connections to all ranks, over which it runs the trials of each round.

use super::Waits;
use super::listener::{Listener, Received};
use super::messages::{Answer, Assignment, Conclusion, Order, Tested, Turn};
use super::schedule::Tester;
use super::wire::Wire;
use crate::clients;
use crate::limits::Deadline;
use crate::plan::cluster::End;
use crate::plan::experiments::FailedEnd;
use crate::plan::route_trials::{self, RouteTrial};
use crate::plan::{self, Pair};
use crate::record::{
    Change, EndRecord, Experiment, Loss, Outcome, Purpose, RankRecord, Record, RouteOutcome,
    RouteRecord, Trial, joint_request,
};
use crate::runner::experiments;
use fabric::Setting;
use jobs::Role;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::thread;

/// No trial has this many turns.
const MOST_TURNS: usize = 64;

pub struct FirstNode {
    measures_bandwidth: bool,
    deadline: Deadline,
    is_cut_off: AtomicBool,
    connections: Vec<Mutex<Connection>>,
    /// For each rank's NIC that has been in experiments, the setting whose change helped. One that
    /// nothing helped is in no more of them, since each costs a time-out.
    experimented: Mutex<BTreeMap<(usize, String), Option<Setting>>>,
}

/// The connection to a rank, or why there is none.
struct Connection(Result<Wire, Loss>);

impl FirstNode {
    /// Waits for the ranks to join, and then for the record of each.
    pub fn gather(listener: Listener, waits: Waits) -> (Self, Vec<RankRecord>) {
        let mut ranks = Vec::new();
        let mut connections = Vec::new();
        for Received { host, checked } in listener.gather(waits) {
            let (node, connection) = match checked {
                Ok((wire, node)) => (Some(node), Ok(wire)),
                Err(loss) => (None, Err(loss)),
            };
            ranks.push(RankRecord { host, node, loss: None });
            connections.push(Mutex::new(Connection(connection)));
        }
        let measures_bandwidth = joint_request(&ranks).measures_bandwidth;
        let is_cut_off = AtomicBool::new(false);
        (
            Self {
                measures_bandwidth,
                deadline: waits.deadline,
                is_cut_off,
                connections,
                experimented: Mutex::default(),
            },
            ranks,
        )
    }

    /// Notes what has become of each rank, and whether the deadline kept a round from starting.
    pub fn complete(&self, record: &mut Record) {
        record.is_cut_off = self.is_cut_off.load(SeqCst);
        for (rank, each) in record.ranks.iter_mut().enumerate() {
            each.loss = self.connection(rank).0.as_ref().err().copied();
        }
    }

    /// Lets a rank of a cluster exit.
    pub fn dismiss(&self, rank: usize, conclusion: Conclusion) {
        self.connection(rank).send(Order::Done(conclusion));
    }

    /// Lets the second of two nodes report and exit.
    pub fn share(&self, record: Record) {
        self.connection(1).send(Order::Record(record.into()));
    }

    fn connection(&self, rank: usize) -> MutexGuard<'_, Connection> {
        self.connections[rank].lock().expect("no holder panics")
    }

    fn test_route(&self, ends: [&End; 2], purpose: Purpose) -> RouteRecord {
        let mut connections = ends.map(|end| self.connection(end.rank));
        let untested = |end: &End| EndRecord {
            rank: end.rank,
            nic: end.nic.name.clone(),
            trials: Vec::new(),
            was_interrupted: false,
            rise: Default::default(),
        };
        let mut route = RouteRecord { purpose, ends: ends.map(untested), is_complete: true };
        for trial in route_trials::of_route(ends, purpose, self.measures_bandwidth) {
            let answers = run_trial(&mut connections, trial, None);
            for (end, answer) in route.ends.iter_mut().zip(answers) {
                route.is_complete &= answer.is_some();
                if let Some(Tested { record, was_interrupted, rise }) = answer {
                    end.rise.merge(&rise);
                    end.trials.push(record);
                    end.was_interrupted = was_interrupted;
                }
            }
            if route.outcome() != RouteOutcome::Works {
                self.narrow_down(&mut route, &mut connections, ends, trial);
                break;
            }
        }
        route
    }

    /// Adds experiments to a route whose last trial has had no traffic.
    fn narrow_down(
        &self,
        route: &mut RouteRecord,
        connections: &mut [MutexGuard<Connection>; 2],
        ends: [&End; 2],
        failed: RouteTrial,
    ) {
        let names = ends.map(|end| (end.rank, end.nic.name.clone()));
        let history = || self.experimented.lock().expect("no holder panics");
        let known = Vec::from_iter(names.iter().filter_map(|name| history().get(name).copied()));
        let mut trials = route.ends.iter().filter_map(EndRecord::failed_trial);
        let Some(trial) = trials.find(|trial| trial.calls_for_experiments()) else { return };
        if route.purpose == Purpose::Probe || !route.is_complete || known.contains(&None) {
            return;
        }
        let failed_ends = ends.map(|End { inventory, nic, .. }| {
            let host = &inventory.host;
            FailedEnd { host, nic, settings: clients::settings_of(failed.client, host, nic) }
        });
        let mut changes = plan::experiments::for_route(failed_ends, trial.measurement());
        changes.sort_by_key(|[change, _]| !known.contains(&Some(change.setting)));

        let done = experiments::search(changes, |changes| {
            let experiment = RouteTrial { trial: Trial::Experiment, ..failed };
            let [first, second] = run_trial(connections, experiment, changes);
            let worst = first?.record.outcome().max(second?.record.outcome());
            (!self.deadline.has_passed()).then_some(worst == Outcome::Works)
        });
        let helped = done.iter().find(|it| it.works).and_then(|it| Some(it.change?[0].setting));
        history().extend(names.map(|name| (name, helped)));
        for (side, end) in route.ends.iter_mut().enumerate() {
            let own = |it: &Experiment<[Change; 2]>| Experiment {
                change: it.change.map(|both| both[side]),
                works: it.works,
            };
            end.trials
                .last_mut()
                .into_iter()
                .for_each(|last| last.experiments = done.iter().map(own).collect());
        }
    }
}

impl Tester for FirstNode {
    fn is_lost(&self, rank: usize) -> bool {
        self.connection(rank).0.is_err()
    }

    fn test_round(&self, routes: &[[&End; 2]], purpose: Purpose) -> Vec<RouteRecord> {
        if self.deadline.has_passed() {
            self.is_cut_off.store(true, SeqCst);
            return Vec::new();
        }
        thread::scope(|scope| {
            let start = |&ends| scope.spawn(move || self.test_route(ends, purpose));
            let threads = Vec::from_iter(routes.iter().map(start));
            threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
        })
    }
}

/// Gives each end's side of the trial, unless that node is lost.
fn run_trial(
    connections: &mut [MutexGuard<Connection>; 2],
    RouteTrial { trial, pairs, client }: RouteTrial,
    changes: Option<[Change; 2]>,
) -> [Option<Tested>; 2] {
    if connections.iter().any(|connection| connection.0.is_err()) {
        return [None, None];
    }
    let [first, second] = connections;
    let order = |side: usize, role| {
        let Pair { gpu, nic } = pairs[side];
        let change = changes.map(|both| both[side]);
        Order::Test(Assignment {
            gpu: gpu.probe.id,
            nic: nic.name.clone(),
            trial,
            role,
            client,
            change,
        })
    };
    first.send(order(0, Role::First));
    second.send(order(1, Role::Second));
    for _ in 0..MOST_TURNS {
        let turns = [first.receive_turn(), second.receive_turn()];
        let has_ended = turns.iter().any(|turn| matches!(turn, Turn::End));
        let [of_first, of_second] = turns;
        first.send(Order::Turn(of_second));
        second.send(Order::Turn(of_first));
        if has_ended {
            break;
        }
    }
    [first.receive_record(trial, pairs[0]), second.receive_record(trial, pairs[1])]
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
        turn.unwrap_or(Turn::End)
    }

    fn receive_record(&mut self, trial: Trial, pair: Pair) -> Option<Tested> {
        self.receive(|answer| {
            let Answer::Tested(tested) = answer else { return None };
            let record = &tested.record;
            let is_as_assigned = (record.trial, record.gpu) == (trial, pair.gpu.probe.id)
                && record.nics.iter().chain([&record.nic]).all(|nic| *nic == pair.nic.name);
            is_as_assigned.then_some(*tested)
        })
    }

    /// Closes the connection unless `expected` accepts the next answer.
    fn receive<T>(&mut self, expected: impl FnOnce(Answer) -> Option<T>) -> Option<T> {
        let wire = self.0.as_mut().ok()?;
        let loss = match wire.receive() {
            Ok(Answer::OutOfTime) => Loss::Deadline,
            Ok(answer) => match expected(answer) {
                Some(accepted) => return Some(accepted),
                None => Loss::MalformedMessage,
            },
            Err(loss) => loss,
        };
        wire.close();
        self.0 = Err(loss);
        None
    }
}
