//! The order of `check`'s trials on one node. It runs in four stages:
//!
//! 1. Each pair has its own trials, until one fails.
//! 2. Each end of a failed pair is tried with a partner that works, which shows the end at fault.
//! 3. Each GPU registers one buffer on all the NICs that work, less any that then fails.
//! 4. If that was asked for, each pair that works has its bandwidth measured, one at a time.

use super::remedy::{ALLOW_MIGRATION, MAPPING, Search};
use super::{Measured, Placement, Task, Variables};
use crate::node::Nic;
use crate::parallel;
use crate::plan::{Pair, Plan, Trial};
use anyhow::Result;
use diagnosis::settings::Settings;
use jobs::Measurement;

pub struct PairRun<'a> {
    pub pair: Pair<'a>,
    /// This is empty if the NIC cannot be tried.
    pub trials: Vec<Measured<'a>>,
    /// What was added to the environment, to make the first trial work.
    pub settings: Variables,
}

impl PairRun<'_> {
    fn works(&self) -> bool {
        !self.trials.is_empty() && !self.trials.iter().any(Measured::is_fault)
    }
}

pub struct NodeRun<'a> {
    pub pairs: Vec<PairRun<'a>>,
    /// The trials that were run outside the plan's pairs, to find a fault's culprit.
    pub cross_checks: Vec<Measured<'a>>,
}

pub struct Schedule<'s> {
    pub trials: &'s [Trial],
    pub measures_bandwidth: bool,
    pub settings: &'s Settings,
    pub measure: &'s (dyn Fn(&Task) -> Result<(Measurement, Placement)> + Sync),
    pub on_pair_done: &'s (dyn Fn(Pair) + Sync),
}

impl Schedule<'_> {
    pub fn run<'a>(&self, plan: &Plan<'a>) -> Result<NodeRun<'a>> {
        let mut pairs = for_each_device(
            plan.pairs.clone(),
            |pair| *pair,
            |pair| self.run_pair(pair, Variables::new()).inspect(|_| (self.on_pair_done)(pair)),
        )?;
        self.agree_on_one_mapping(&mut pairs)?;
        let mut cross_checks =
            for_each_device(cross_checks(&pairs), |task| task.pair, |task| self.run_task(task))?;

        let shared = shared_buffers(&pairs, &cross_checks);
        let shared = for_each_device(shared, |task| task.pair, |task| self.run_shared(task))?;
        for measured in shared.into_iter().flatten() {
            match pairs.iter_mut().find(|run| run.pair == measured.pair) {
                Some(run) => run.trials.push(measured),
                None => cross_checks.push(measured),
            }
        }
        for run in pairs.iter_mut().filter(|run| self.measures_bandwidth && run.works()) {
            if run.pair.nic.transport().is_some() {
                run.trials.push(self.run_task(task(Trial::Bandwidth, run.pair, &run.settings))?);
            }
        }
        pairs.iter_mut().for_each(|run| run.trials.sort_by_key(|measured| measured.trial));
        Ok(NodeRun { pairs, cross_checks })
    }

    fn run_task<'a>(&self, task: Task<'a>) -> Result<Measured<'a>> {
        let (measurement, placement) = (self.measure)(&task)?;
        let Task { trial, mut pair, nics, .. } = task;
        let at_work = nics.iter().find(|nic| Some(&nic.name) == measurement.failed_on.as_ref());
        pair.nic = at_work.unwrap_or(&pair.nic);
        Ok(Measured { trial, pair, nics, measurement, placement })
    }

    /// One variable sets the mapping for every pair, so each must work with the one that any needs.
    fn agree_on_one_mapping(&self, pairs: &mut [PairRun]) -> Result<()> {
        let forced =
            |run: &PairRun| run.settings.get(MAPPING).copied().filter(|value| *value != "auto");
        let Some(mapping) = pairs.iter().filter(|run| run.works()).find_map(forced) else {
            return Ok(());
        };
        for run in pairs.iter_mut().filter(|run| run.works() && forced(run) != Some(mapping)) {
            let mut settings = run.settings.clone();
            settings.insert(MAPPING, mapping);
            *run = self.run_pair(run.pair, settings)?;
        }
        Ok(())
    }

    /// With no `settings` given, this searches for some if the first trial fails.
    fn run_pair<'a>(&self, pair: Pair<'a>, settings: Variables) -> Result<PairRun<'a>> {
        let mut run = PairRun { pair, trials: Vec::new(), settings };
        for &trial in self.trials.iter().filter(|_| pair.nic.can_be_tried()) {
            let mut measured = self.run_task(task(trial, pair, &run.settings))?;
            if trial == Trial::Ordinary && run.settings.is_empty() {
                measured = self.search_for_settings(measured, &mut run.settings)?;
            }
            run.trials.push(measured);
            if !run.works() {
                break;
            }
        }
        Ok(run)
    }

    fn search_for_settings<'a>(
        &self,
        mut measured: Measured<'a>,
        found: &mut Variables,
    ) -> Result<Measured<'a>> {
        let mut search = Search::from(self.settings);
        while measured.is_fault()
            && !measured.placement.is_fault()
            && let Some((name, value)) = search.next(&measured.measurement)
        {
            found.insert(name, value);
            let again = self.run_task(task(measured.trial, measured.pair, found))?;
            // Right bytes in one test do not show that a buffer which moves is safe, so the refusal stands.
            if name == ALLOW_MIGRATION && !again.is_fault() && again.placement == Placement::Unknown
            {
                found.remove(name);
                break;
            }
            measured = again;
        }
        Ok(measured)
    }

    /// Repeats the trial without each NIC that fails, so that one NIC neither hides nor fails another.
    fn run_shared<'a>(
        &self,
        Task { trial, mut pair, mut nics, variables }: Task<'a>,
    ) -> Result<Vec<Measured<'a>>> {
        let mut runs = Vec::new();
        loop {
            let measured = self.run_task(Task {
                trial,
                pair,
                nics: nics.clone(),
                variables: variables.clone(),
            })?;
            let blames_a_nic =
                measured.measurement.failed_on.is_some() && !measured.placement.is_fault();
            nics.retain(|nic| !measured.pair.has_nic(nic));
            runs.push(measured);
            let still_there = nics.iter().find(|nic| pair.has_nic(nic));
            match still_there.or(nics.first()) {
                Some(nic) if blames_a_nic => pair.nic = nic,
                _ => return Ok(runs),
            }
        }
    }
}

fn task<'a>(trial: Trial, pair: Pair<'a>, variables: &Variables) -> Task<'a> {
    Task { trial, pair, nics: vec![pair.nic], variables: variables.clone() }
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
        let trial = run.trials.last().map_or(Trial::Ordinary, |measured| measured.trial);
        let is_planned = |tasks: &[Task], has: &dyn Fn(&Pair) -> bool| {
            working.iter().any(|run| has(&run.pair))
                || tasks.iter().any(|task| task.trial == trial && has(&task.pair))
        };
        if !is_planned(&tasks, &|pair| pair.has_gpu(gpu))
            && let Some(good) =
                working.iter().max_by_key(|good| gpu.place.nearness(&good.pair.nic.place))
        {
            tasks.push(task(trial, Pair { gpu, ..good.pair }, &good.settings));
        }
        if nic.can_be_tried()
            && !is_planned(&tasks, &|pair| pair.has_nic(nic))
            && let Some(good) =
                working.iter().max_by_key(|good| nic.place.nearness(&good.pair.gpu.place))
        {
            tasks.push(task(trial, Pair { nic, ..good.pair }, &good.settings));
        }
    }
    tasks
}

fn shared_buffers<'a>(runs: &[PairRun<'a>], cross_checks: &[Measured<'a>]) -> Vec<Task<'a>> {
    let mut working: Vec<_> = runs.iter().filter(|run| run.works()).collect();
    let mut nics: Vec<&Nic> = working.iter().map(|run| run.pair.nic).collect();
    nics.extend(cross_checks.iter().filter(|each| !each.is_fault()).map(|each| each.pair.nic));
    nics.sort_by_key(|nic| &nic.name);
    nics.dedup_by_key(|nic| &nic.name);
    working.dedup_by_key(|run| run.pair.gpu.probe.id);
    let on_every_nic = |run: &PairRun<'a>| Task {
        nics: nics.clone(),
        ..task(Trial::EveryNic, run.pair, &run.settings)
    };
    working.into_iter().map(on_every_nic).collect()
}
