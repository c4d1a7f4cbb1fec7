//! `dmabuf-shim check`: will a program that `run` starts here move the right bytes?

mod collector;
mod options;
mod peers;

pub use options::{ABOUT, EXAMPLES, Options};

use super::exit_code;
use super::view::{self, Form};
use crate::clients::Intent;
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
    Ok(exit_code(check(&options, Variables::new(), Intent::default(), Stream::Stdout)?.passes))
}

/// Checks for `run`, whose standard output is its command's. `variables` are those that `run` will add.
/// Gives the CUDA mapping, if any, with which the node passes, or `None` if it needs more than that.
pub fn needs(options: &Options, variables: Variables, server: Intent) -> Result<Option<Variables>> {
    Ok(check(options, variables, server, Stream::Stderr)?.needs)
}

fn check(
    options: &Options,
    variables: Variables,
    server: Intent,
    out: Stream,
) -> Result<Conclusion> {
    let collector = Collector::new(options, variables, server)?;
    if options.cluster {
        return check_cluster(options, collector, out);
    }
    options.save.ensure_writable()?;
    let (rank, collected) = match (&options.listen, &options.connect) {
        (Some(address), _) => (0, peers::listen(collector, address)),
        (_, Some(address)) => (1, peers::connect(&collector, address)),
        _ => (0, Ok(Record::of_one_node(Scope::OneNode, collector.alone()))),
    };
    let record = collected.inspect_err(|_| show_as_failing(options, out))?;
    let report = judge::check(&record);
    save_and_show(options, &record, &report, out)?;
    Ok(conclusions(&report).swap_remove(rank))
}

fn check_cluster(options: &Options, collector: Collector, out: Stream) -> Result<Conclusion> {
    let membership = peers::membership(options)?;
    if membership.rank > 0 {
        return Ok(peers::serve(&collector, &membership));
    }
    options.save.ensure_writable()?;
    let (record, first_node) = peers::lead_cluster(collector, &membership)
        .inspect_err(|_| show_as_failing(options, out))?;
    let report = judge::check(&record);
    // mpirun ends every rank as soon as one exits with a failure, so the report has to be out first.
    let shown = save_and_show(options, &record, &report, out);
    let mut conclusions = conclusions(&report);
    for (rank, conclusion) in (1..).zip(conclusions.split_off(1)) {
        first_node.dismiss(rank, conclusion);
    }
    shown.map(|()| conclusions.remove(0))
}

/// A full disk does not cost the report, nor a closed pipe the record.
fn save_and_show(options: &Options, record: &Record, report: &Report, out: Stream) -> Result<()> {
    let saved = options.save.write(record);
    view::of_check(record, report, options.form(), out).and(saved)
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
