//! `dmabuf-shim check`: will a program that `run` starts here move the right bytes?

mod member;
mod options;
mod peers;

pub use options::{ABOUT, EXAMPLES, Options};

use super::exit_code;
use crate::judge::{self, Expectations, Finding, Judgement, Status, Verdict};
use crate::node::Inventory;
use crate::output::check as output;
use crate::peers::{Description, Extras, Meeting, Participant, Rendezvous};
use crate::plan::{Pair, Plan, Trial};
use crate::runner::one_node::{NodeRun, Schedule};
use crate::runner::{Measured, Variables, Workers};
use anyhow::Result;
use console::Style;
use diagnosis::settings::Settings;
use indicatif::{ProgressBar, ProgressStyle};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;
use std::time::Duration;

pub fn run(options: Options) -> Result<ExitCode> {
    let needs = check(&options, Variables::new(), io::stdout(), |style| style)?;
    Ok(exit_code(needs.is_some_and(|needs| needs.is_empty())))
}

/// Checks for `run`, whose standard output is its command's. `variables` are those that `run` will add.
/// Gives the further variables with which the node passes, or `None` if it fails with any.
pub fn needs(options: &Options, variables: Variables) -> Result<Option<Variables>> {
    check(options, variables, io::stderr(), Style::for_stderr)
}

fn check(
    options: &Options,
    variables: Variables,
    out: impl Write,
    paint: fn(Style) -> Style,
) -> Result<Option<Variables>> {
    if options.cluster {
        return Ok(peers::check(options, variables, out, paint)?.then(Variables::new));
    }
    let inventory = read_inventory(options);
    let judgement = examine(options, &inventory, &Workers::new(options.devices.link(), variables));
    match &judgement {
        Ok(judgement) if options.prometheus => output::metrics(out, judgement)?,
        Ok(judgement) if options.json => output::json(out, &inventory.host, judgement)?,
        Ok(judgement) => output::table(out, &inventory.host, judgement, paint)?,
        // A node that has lost its GPUs or NICs must show as failing, and not as silent.
        Err(_) if options.prometheus => {
            output::metrics(out, &Judgement::new(Vec::new(), Vec::new(), Vec::new()))?
        }
        Err(_) => {}
    }
    let Judgement { verdict, settings, .. } = judgement?;
    Ok((verdict <= Verdict::NeedsSettings).then_some(settings))
}

fn read_inventory(options: &Options) -> Inventory {
    let inventory = Inventory::read(options.devices.fabric());
    for complaint in &inventory.host.ignored_settings {
        eprintln!("dmabuf-shim: {complaint}");
    }
    inventory
}

/// Gives the plan, and the findings about its devices.
fn plan<'a>(options: &Options, inventory: &'a Inventory) -> Result<(Plan<'a>, Vec<Finding>)> {
    judge::ensure_testable(inventory)?;
    let plan = Plan::new(inventory, &options.devices.selection())?;
    let expected = Expectations {
        gpus: options.expect_gpus,
        rails: options.expect_rails,
        rate: options.expect_rate,
    };
    let findings = judge::devices(inventory, &plan, &expected);
    Ok((plan, findings))
}

fn examine<'a>(
    options: &Options,
    inventory: &'a Inventory,
    workers: &Workers,
) -> Result<Judgement<'a>> {
    let (plan, mut findings) = plan(options, inventory)?;
    let rendezvous =
        options.listen.map(Rendezvous::Listen).or(options.connect.clone().map(Rendezvous::Connect));
    let Some(rendezvous) = rendezvous else {
        let run = with_progress(&plan, |on_pair_done| {
            run_trials(options, &plan, workers, options.measures_bandwidth(), on_pair_done)
        })?;
        findings.push(judge::node::fabric_is_untested());
        return Ok(judge::node::judge(inventory, &plan, run, findings, options.min_bandwidth));
    };
    let mut ours = Description::new(&inventory.host, &plan, &plan.pairs)?;
    let failure = findings.iter().find(|finding| finding.status == Status::Failure);
    ours.failure = failure.map(|found| found.clone().with_topic_in_reason().reason);
    ours.extras = Extras {
        crosses_rails: options.devices.selection().all_pairs,
        bandwidth: options.measures_bandwidth(),
    };
    let explain = |measured: &Measured| judge::node::explain_fault(&inventory.host, measured);
    let participant = Participant { workers, explain: &explain };
    let run =
        Meeting { rendezvous: &rendezvous, wait: options.wait(), participant }.run(&plan, &ours)?;
    Ok(judge::two_nodes::judge(inventory, &plan, run, findings, options.min_bandwidth))
}

/// Shows a bar on a terminal, and elsewhere a line for each pair that is done.
fn with_progress<T>(
    plan: &Plan,
    run: impl FnOnce(&(dyn Fn(Pair) + Sync)) -> Result<T>,
) -> Result<T> {
    let style =
        ProgressStyle::with_template("checking {wide_bar} {pos} of {len} pairs, {elapsed}")?;
    let bar = ProgressBar::new(plan.pairs.len() as u64).with_style(style);
    bar.enable_steady_tick(Duration::from_secs(1));
    let result = run(&|pair| {
        bar.inc(1);
        if bar.is_hidden() {
            eprintln!("checked {} with {}", pair.gpu.name(), pair.nic.name);
        }
    });
    bar.finish_and_clear();
    result
}

/// Runs the trials that need no other node.
fn run_trials<'a>(
    options: &Options,
    plan: &Plan<'a>,
    workers: &Workers,
    measures_bandwidth: bool,
    on_pair_done: &(dyn Fn(Pair) + Sync),
) -> Result<NodeRun<'a>> {
    let (settings, _) = Settings::read(&|name| match workers.variables.get(name) {
        Some(&value) => value.into(),
        None => std::env::var_os(name).unwrap_or_default().into_vec(),
    });
    let schedule = Schedule {
        trials: &Trial::for_each_pair(options.size),
        measures_bandwidth,
        settings: &settings,
        measure: &|task| workers.measure(task),
        on_pair_done,
    };
    schedule.run(plan)
}
