//! `dmabuf-shim check`: will a program that `run` starts here move the right bytes?

mod collector;
mod options;
mod peers;

pub use options::{ABOUT, EXAMPLES, Options};

use super::exit_code;
use super::view::{self, Form};
use crate::judge::{self, Report, Verdict};
use crate::output::metrics;
use crate::output::screen::Stream;
use crate::peers::Conclusion;
use crate::record::{Record, Scope, Variables};
use crate::runner::MAPPING;
use anyhow::Result;
use collector::Collector;
use std::process::ExitCode;
use std::time::UNIX_EPOCH;

pub fn run(options: Options) -> Result<ExitCode> {
    Ok(exit_code(check(&options, Variables::new(), Stream::Stdout)?.passes))
}

/// Checks for `run`, whose standard output is its command's. `variables` are those that `run` will add.
/// Gives the CUDA mapping, if any, with which the node passes, or `None` if it needs more than that.
pub fn needs(options: &Options, variables: Variables) -> Result<Option<Variables>> {
    Ok(check(options, variables, Stream::Stderr)?.needs)
}

fn check(options: &Options, variables: Variables, out: Stream) -> Result<Conclusion> {
    let collector = Collector::new(options, variables)?;
    let mut membership = None;
    if options.cluster {
        let found = membership.insert(peers::membership(options)?);
        if found.rank > 0 {
            return Ok(peers::serve(&collector, found));
        }
    }
    options.save.ensure_writable()?;
    let collected = match (&membership, &options.listen, &options.connect) {
        (Some(membership), ..) => {
            peers::lead_cluster(collector, membership).map(|(record, first)| (record, Some(first)))
        }
        (_, Some(address), _) => peers::listen(collector, address).map(|record| (record, None)),
        (.., Some(address)) => peers::connect(&collector, address).map(|record| (record, None)),
        _ => Ok((Record::of_one_node(Scope::OneNode, collector.alone()), None)),
    };
    let (record, first_node) = collected.inspect_err(|_| show_as_failing(options, out))?;

    let saved = options.save.write(&record);
    let report = judge::check(&record);
    // mpirun ends every rank as soon as one exits with a failure, so the report has to be out first.
    let shown = view::of_check(&record, &report, options.form(), out);
    let mut conclusions = conclusions(&report);
    let own = conclusions.remove(if options.connect.is_some() { 1 } else { 0 });
    if let Some(first_node) = first_node {
        (1..).zip(conclusions).for_each(|(rank, conclusion)| first_node.dismiss(rank, conclusion));
    }
    shown.and(saved).map(|()| own)
}

/// A check that could not run must show in the metrics as failing, and not as silent.
fn show_as_failing(options: &Options, out: Stream) {
    if options.form() == Form::Metrics {
        let subject = if options.cluster { "cluster" } else { "check" };
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let _already_failing = metrics::verdict(out, subject, false, now);
    }
}

/// Either the programs of all ranks may start, or none.
fn conclusions(report: &Report) -> Vec<Conclusion> {
    let mut settings = report.nodes.iter().flat_map(|node| node.settings.keys());
    let may_start =
        report.verdict <= Verdict::NeedsSettings && settings.all(|name| name == MAPPING);
    let needs = report.nodes.iter().map(|node| may_start.then(|| node.settings.clone()));
    needs.map(|needs| Conclusion { passes: report.passes(), needs }).collect()
}
