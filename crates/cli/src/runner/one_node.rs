//! The order of `check`'s trials on one node. It runs in five stages:
//!
//! 1. Each pair has its own trials, until one fails. If no traffic gets through, experiments follow.
//! 2. Each end of a failed pair is tried with a partner that works, which shows the end at fault.
//! 3. Each GPU registers one buffer on all the NICs that work, less any that then fails.
//! 4. If that was asked for, each pair that works has its bandwidth measured, one at a time.
//! 5. Each rail that works is tried again with the settings of each client that has others.

use super::remedy::{ALLOW_MIGRATION, MAPPING, Search};
use super::{Task, experiments};
use crate::clients;
use crate::parallel;
use crate::plan::experiments::{FailedEnd, changes};
use crate::plan::{Pair, Plan};
use crate::record::{
    Change, Host, Nic, NodeRecord, Outcome, PairRecord, Placement, Trial, TrialRecord, Variables,
};
use anyhow::Result;
use itertools::Itertools;

struct PairRun<'a> {
    pair: Pair<'a>,
    record: PairRecord,
}

impl<'a> PairRun<'a> {
    fn works(&self) -> bool {
        self.record.works()
    }

    /// A task with the settings that this pair works with.
    fn task(&self, trial: Trial, pair: Pair<'a>) -> Task<'a> {
        Task::new(trial, pair, &self.record.settings)
    }
}

pub struct Trials {
    pairs: Vec<PairRecord>,
    cross_checks: Vec<TrialRecord>,
    of_clients: Vec<TrialRecord>,
}

impl Trials {
    pub fn add_to(self, node: &mut NodeRecord) {
        node.pairs = self.pairs;
        node.cross_checks = self.cross_checks;
        node.client_trials = self.of_clients;
    }
}

pub struct Schedule<'s> {
    pub trials: &'s [Trial],
    pub measures_bandwidth: bool,
    pub host: &'s Host,
    pub measure: &'s (dyn Fn(&Task) -> Result<TrialRecord> + Sync),
    pub on_pair_done: &'s (dyn Fn(Pair) + Sync),
}

impl Schedule<'_> {
    pub fn run(&self, plan: &Plan) -> Result<Trials> {
        let mut runs = for_each_device(
            plan.pairs.clone(),
            |pair| *pair,
            |pair| self.run_pair(pair, Variables::new()).inspect(|_| (self.on_pair_done)(pair)),
        )?;
        self.agree_on_one_mapping(&mut runs)?;
        let mut cross_checks =
            for_each_device(cross_checks(&runs), |task| task.pair, |task| (self.measure)(&task))?;

        let shared = shared_buffers(plan, &runs, &cross_checks);
        let shared = for_each_device(shared, |task| task.pair, |task| self.run_shared(task))?;
        for trial in shared.into_iter().flatten() {
            let mut records = runs.iter_mut().map(|run| &mut run.record);
            match records.find(|pair| (pair.gpu, &pair.nic) == (trial.gpu, &trial.nic)) {
                Some(pair) => pair.trials.push(trial),
                None => cross_checks.push(trial),
            }
        }
        for run in &mut runs {
            if self.measures_bandwidth && run.record.moves_bytes() {
                let task = run.task(Trial::Bandwidth, run.pair);
                run.record.trials.push((self.measure)(&task)?);
            }
            run.record.trials.sort_by_key(|record| record.trial);
        }
        let of_clients = self.run_as_clients(&runs)?;
        Ok(Trials {
            pairs: runs.into_iter().map(|run| run.record).collect(),
            cross_checks,
            of_clients,
        })
    }

    fn run_as_clients<'a>(&self, runs: &[PairRun<'a>]) -> Result<Vec<TrialRecord>> {
        let working = runs.iter().filter(|run| run.record.moves_bytes());
        let working = Vec::from_iter(working.unique_by(|run| &run.record.nic));
        let mut records = Vec::new();
        for client in clients::in_use(self.host) {
            let task = |run: &&PairRun<'a>, trial| {
                let settings = Some(clients::predict(client, self.host, run.pair.nic).settings);
                let task = Task { settings, client: Some(client), ..run.task(trial, run.pair) };
                clients::needs_own_trial(client, self.host, run.pair.nic, trial).then_some(task)
            };
            let tasks = working.iter().filter_map(|run| task(run, Trial::Ordinary)).collect();
            let of_bytes =
                for_each_device(tasks, |task| task.pair, |task| self.measure_and_narrow(&task))?;
            let has_failed = |nic: &str| {
                of_bytes.iter().any(|it| it.nic == nic && it.outcome() != Outcome::Works)
            };
            let measured = working
                .iter()
                .filter(|run| self.measures_bandwidth && !has_failed(&run.record.nic));
            let tasks = Vec::from_iter(measured.filter_map(|run| task(run, Trial::Bandwidth)));
            records.extend(of_bytes);
            for task in tasks {
                records.push((self.measure)(&task)?);
            }
        }
        Ok(records)
    }

    fn measure_and_narrow(&self, task: &Task) -> Result<TrialRecord> {
        let mut record = (self.measure)(task)?;
        if record.calls_for_experiments() {
            let nic = task.pair.nic;
            let settings = task.settings.unwrap_or_else(|| nic.settings(&self.host.fabric));
            let changes =
                changes(FailedEnd { host: self.host, nic, settings }, record.measurement());
            record.experiments = experiments::search(changes, |change: Option<Change>| {
                let settings = change.map_or(settings, |it| settings.with(it.setting, it.value));
                let task =
                    Task { trial: Trial::Experiment, settings: Some(settings), ..task.clone() };
                let outcome = (self.measure)(&task).ok()?.outcome();
                (outcome != Outcome::Untested).then_some(outcome == Outcome::Works)
            });
        }
        Ok(record)
    }

    /// One variable sets the mapping for every pair, so each must work with the one that any needs.
    fn agree_on_one_mapping(&self, runs: &mut [PairRun]) -> Result<()> {
        let forced = |run: &PairRun| {
            run.record.settings.get(MAPPING).cloned().filter(|value| value != "auto")
        };
        let Some(mapping) = runs.iter().filter(|run| run.works()).find_map(forced) else {
            return Ok(());
        };
        for run in
            runs.iter_mut().filter(|run| run.works() && forced(run).as_ref() != Some(&mapping))
        {
            let mut settings = run.record.settings.clone();
            settings.insert(MAPPING.into(), mapping.clone());
            *run = self.run_pair(run.pair, settings)?;
        }
        Ok(())
    }

    /// With no `settings` given, this searches for some if the first trial fails.
    fn run_pair<'a>(&self, pair: Pair<'a>, settings: Variables) -> Result<PairRun<'a>> {
        let nic = pair.nic.name.clone();
        let mut record = PairRecord { gpu: pair.gpu.probe.id, nic, settings, trials: Vec::new() };
        for &trial in self.trials.iter().filter(|_| pair.nic.can_be_tried()) {
            let mut tried = self.measure_and_narrow(&Task::new(trial, pair, &record.settings))?;
            if trial == Trial::Ordinary && record.settings.is_empty() {
                tried = self.search_for_settings(pair, tried, &mut record.settings)?;
            }
            record.trials.push(tried);
            if !record.works() {
                break;
            }
        }
        Ok(PairRun { pair, record })
    }

    fn search_for_settings(
        &self,
        pair: Pair,
        mut tried: TrialRecord,
        found: &mut Variables,
    ) -> Result<TrialRecord> {
        let mut search = Search::from(&self.host.settings());
        // No setting explains a trial that worked once and failed in its repeat.
        while tried.outcome() == Outcome::Fails
            && !tried.first.result.is_success()
            && !tried.placement().is_fault()
            && let Some((name, value)) = search.next(tried.measurement())
        {
            found.insert(name.into(), value.into());
            let again = (self.measure)(&Task::new(tried.trial, pair, found))?;
            // Right bytes in one test do not show that a buffer which moves is safe, so the refusal stands.
            let is_unproven = name == ALLOW_MIGRATION
                && again.outcome() == Outcome::Works
                && again.placement() == Placement::Unknown;
            if is_unproven || again.outcome() == Outcome::Untested {
                found.remove(name);
                break;
            }
            tried = again;
        }
        Ok(tried)
    }

    /// Repeats the trial without each NIC that fails, so that one NIC neither hides nor fails another.
    fn run_shared(&self, mut task: Task) -> Result<Vec<TrialRecord>> {
        let mut records = Vec::new();
        loop {
            let record = (self.measure)(&task)?;
            let stopped_at_a_nic = record.outcome() == Outcome::Fails
                && record.measurement().failed_on.is_some()
                && !record.placement().is_fault();
            task.nics.retain(|nic| nic.name != record.nic);
            records.push(record);
            let still_there = task.nics.iter().find(|nic| task.pair.has_nic(nic));
            match still_there.or(task.nics.first()) {
                Some(nic) if stopped_at_a_nic => task.pair.nic = nic,
                _ => return Ok(records),
            }
        }
    }
}

/// Works on the items in parallel. The partitions of one GPU share its memory counters, so they take turns.
fn for_each_device<'a, T: Send, R: Send>(
    items: Vec<T>,
    pair_of: impl Fn(&T) -> Pair<'a>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut groups: Vec<(String, Vec<T>)> = Vec::new();
    for item in items {
        let device = pair_of(&item).gpu.device();
        match groups.iter_mut().find(|(other, _)| *other == device) {
            Some((_, group)) => group.push(item),
            None => groups.push((device, vec![item])),
        }
    }
    let results =
        parallel::map(groups, |(_, group)| group.into_iter().map(&work).collect::<Vec<_>>());
    results.into_iter().flatten().collect()
}

/// For each device that works in none of its pairs, the failed trial again with its nearest working partner.
fn cross_checks<'a>(runs: &[PairRun<'a>]) -> Vec<Task<'a>> {
    let (working, failed): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.works());
    let mut tasks: Vec<Task> = Vec::new();
    for run in failed {
        let Pair { gpu, nic } = run.pair;
        let trial = run.record.trials.last().map_or(Trial::Ordinary, |record| record.trial);
        let is_planned = |tasks: &[Task], has: &dyn Fn(&Pair) -> bool| {
            working.iter().any(|run| has(&run.pair))
                || tasks.iter().any(|task| task.trial == trial && has(&task.pair))
        };
        if !is_planned(&tasks, &|pair| pair.has_gpu(gpu))
            && let Some(good) =
                working.iter().max_by_key(|good| gpu.place.nearness(&good.pair.nic.place))
        {
            tasks.push(good.task(trial, Pair { gpu, ..good.pair }));
        }
        if nic.can_be_tried()
            && !is_planned(&tasks, &|pair| pair.has_nic(nic))
            && let Some(good) =
                working.iter().max_by_key(|good| nic.place.nearness(&good.pair.gpu.place))
        {
            tasks.push(good.task(trial, Pair { nic, ..good.pair }));
        }
    }
    tasks
}

fn shared_buffers<'a>(
    plan: &Plan<'a>,
    runs: &[PairRun<'a>],
    cross_checks: &[TrialRecord],
) -> Vec<Task<'a>> {
    let mut working: Vec<_> = runs.iter().filter(|run| run.works()).collect();
    let works = |nic: &&Nic| {
        let shows_it =
            |each: &TrialRecord| each.nic == nic.name && each.outcome() <= Outcome::Declined;
        working.iter().any(|run| run.pair.has_nic(nic)) || cross_checks.iter().any(shows_it)
    };
    let nics = Vec::from_iter(plan.rails.iter().copied().filter(works));
    working.dedup_by_key(|run| run.pair.gpu.probe.id);
    let on_every_nic =
        |run: &PairRun<'a>| Task { nics: nics.clone(), ..run.task(Trial::EveryNic, run.pair) };
    working.into_iter().map(on_every_nic).collect()
}
