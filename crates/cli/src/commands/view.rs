//! Judges a record and shows the report, alike for a live run and for `replay`.

use crate::judge::{self, Finding, NodeReport, Report, Status, Verdict};
use crate::output::screen::Stream;
use crate::output::{brief, check, cluster, doctor, findings};
use crate::record::{Record, Scope};
use anyhow::{Context, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Text,
    Json,
    Metrics,
    Brief,
    BadHosts,
}

#[derive(Clone, clap::Args)]
pub struct FormOptions {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print metrics for node-exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    /// Print one line of at most 80 characters, for a drain reason or node-problem-detector
    #[arg(long, conflicts_with_all = ["json", "prometheus"])]
    brief: bool,
}

impl FormOptions {
    pub fn form(&self) -> Form {
        match self {
            Self { json: true, .. } => Form::Json,
            Self { prometheus: true, .. } => Form::Metrics,
            Self { brief: true, .. } => Form::Brief,
            _ => Form::Text,
        }
    }
}

/// Tells whether all is well.
pub fn of_doctor(record: &Record, form: Form) -> Result<bool> {
    let findings = judge::doctor(record.ranks[0].node.as_ref().context("the record has no node")?);
    let all_is_well = findings.iter().all(|finding| finding.status != Status::Failure);
    match form {
        Form::Json => doctor::json(&findings, all_is_well)?,
        Form::Metrics => doctor::metrics(&findings, all_is_well, record.ended_at)?,
        Form::Brief => {
            let verdict = if all_is_well { Verdict::Pass } else { Verdict::Fail };
            brief::verdict(Stream::Stdout, verdict, with_no_host(&findings))?
        }
        Form::Text | Form::BadHosts => doctor::table(&findings)?,
    }
    Ok(all_is_well)
}

pub fn of_check(record: &Record, report: &Report, form: Form, out: Stream) -> Result<()> {
    match (record.scope, form) {
        (Scope::Doctor | Scope::OneNode, _) => of_node(record, &report.nodes[0], form, out),
        (Scope::TwoNodes { own_rank }, _) => {
            of_node(record, &report.seen_from(own_rank), form, out)
        }
        (Scope::Cluster, Form::Json) => Ok(cluster::json(out, report)?),
        (Scope::Cluster, Form::Metrics) => cluster::metrics(out, report, record.ended_at),
        (Scope::Cluster, Form::Brief) => {
            let of_nodes = report
                .nodes
                .iter()
                .flat_map(|node| node.findings.iter().map(|finding| (Some(node.name()), finding)));
            Ok(brief::verdict(out, report.verdict, of_nodes.chain(with_no_host(&report.findings)))?)
        }
        (Scope::Cluster, Form::Text) => Ok(cluster::summary(out, report)?),
        (Scope::Cluster, Form::BadHosts) => {
            cluster::summary(Stream::Stderr, report)?;
            Ok(cluster::bad_hosts(out, report)?)
        }
    }
}

fn of_node(record: &Record, node: &NodeReport, form: Form, out: Stream) -> Result<()> {
    if node.is_untestable && form != Form::Brief {
        eprintln!("dmabuf-shim: {}", findings::as_error(&node.findings));
    }
    match form {
        Form::Json => Ok(check::json(out, node)?),
        Form::Metrics => check::metrics(out, node, record.ended_at),
        Form::Brief => Ok(brief::verdict(out, node.verdict, with_no_host(&node.findings))?),
        _ if node.is_untestable => Ok(()),
        Form::Text | Form::BadHosts => check::table(out, node),
    }
}

fn with_no_host(findings: &[Finding]) -> impl Iterator<Item = (Option<String>, &Finding)> {
    findings.iter().map(|finding| (None, finding))
}
