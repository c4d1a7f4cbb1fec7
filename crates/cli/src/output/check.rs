//! `check`'s judgement as a table, as JSON and as metrics.

use super::findings;
use super::json::{
    BandwidthJson, FindingJson, MeasurementJson, PortJson, placement_name, status_name,
    verdict_name,
};
use super::metrics::{self, Family};
use super::screen::{self, harmless};
use crate::judge::bandwidth::{Gbps, Speed};
use crate::judge::{JudgedPair, Judgement};
use crate::node::Host;
use crate::peers::Rail;
use crate::plan::Trial;
use crate::runner::{Measured, Variables};
use anyhow::Result;
use console::{Style, truncate_str};
use itertools::Itertools;
use serde::Serialize;
use std::io::Write;

/// With names cut to these widths, a row fits 100 columns.
const WIDEST_NIC: usize = 20;
const WIDEST_PEER: usize = 28;

#[derive(Serialize)]
struct ReportJson<'a> {
    host: &'a str,
    verdict: &'static str,
    settings: &'a Variables,
    pairs: Vec<PairJson<'a>>,
    cross_checks: Vec<CrossCheckJson<'a>>,
    findings: Vec<FindingJson<'a>>,
}

#[derive(Serialize)]
struct PairJson<'a> {
    gpu: String,
    nic: &'a str,
    #[serde(flatten)]
    port: PortJson,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<PeerJson<'a>>,
    verdict: &'static str,
    reason: &'a str,
    settings: &'a Variables,
    caveats: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    bandwidth: Option<BandwidthJson>,
    trials: Vec<TrialJson<'a>>,
}

#[derive(Serialize)]
struct PeerJson<'a> {
    host: &'a str,
    nic: &'a str,
    #[serde(flatten)]
    port: PortJson,
}

#[derive(Serialize)]
struct TrialJson<'a> {
    trial: &'static str,
    #[serde(flatten)]
    measurement: MeasurementJson<'a>,
    placement: &'static str,
}

#[derive(Serialize)]
struct CrossCheckJson<'a> {
    gpu: String,
    nic: &'a str,
    #[serde(flatten)]
    trial: TrialJson<'a>,
}

fn trial_json<'a>(measured: &'a Measured) -> TrialJson<'a> {
    let trial = match measured.trial {
        Trial::Ordinary => "ordinary",
        Trial::Vmm => "vmm",
        Trial::Atomics => "atomics",
        Trial::EveryNic => "every_nic",
        Trial::Large(_) => "large",
        Trial::TwoNodes => "two_nodes",
        Trial::Bandwidth => "bandwidth",
    };
    TrialJson {
        trial,
        measurement: (&measured.measurement).into(),
        placement: placement_name(measured.placement),
    }
}

fn pair_json<'a>(host: &Host, judged: &'a JudgedPair) -> PairJson<'a> {
    PairJson {
        gpu: judged.pair.gpu.name(),
        nic: &judged.pair.nic.name,
        port: (&Rail::of(host, judged.pair.nic)).into(),
        peer: judged.peer.as_ref().map(|(host, rail)| PeerJson {
            host,
            nic: &rail.name,
            port: rail.into(),
        }),
        verdict: verdict_name(judged.verdict),
        reason: &judged.reason,
        settings: &judged.settings,
        caveats: &judged.caveats,
        bandwidth: judged.speed.map(Into::into),
        trials: judged.trials.iter().map(trial_json).collect(),
    }
}

fn cross_check_json<'a>(measured: &'a Measured) -> CrossCheckJson<'a> {
    CrossCheckJson {
        gpu: measured.pair.gpu.name(),
        nic: &measured.pair.nic.name,
        trial: trial_json(measured),
    }
}

pub fn json(mut out: impl Write, host: &Host, judgement: &Judgement) -> Result<()> {
    Ok(writeln!(out, "{}", serde_json::to_string_pretty(&report_json(host, judgement))?)?)
}

pub(super) fn report_json<'a>(host: &'a Host, judgement: &'a Judgement) -> impl Serialize + 'a {
    ReportJson {
        host: &host.name,
        verdict: verdict_name(judgement.verdict),
        settings: &judgement.settings,
        pairs: judgement.pairs.iter().map(|judged| pair_json(host, judged)).collect(),
        cross_checks: judgement.cross_checks.iter().map(cross_check_json).collect(),
        findings: judgement.findings.iter().map(Into::into).collect(),
    }
}

pub fn metrics(mut out: impl Write, judgement: &Judgement) -> Result<()> {
    let mut verdicts =
        Family::new("check_pair", "1 for each pair, with its verdict.", ["gpu", "nic", "verdict"]);
    let mut caveats = Family::new("check_caveats", "How many caveats a pair has.", ["gpu", "nic"]);
    let mut bandwidth = Family::new(
        "check_bandwidth_bytes_per_second",
        "A pair's measured payload rates, and its ceiling.",
        ["gpu", "nic", "kind"],
    );
    for judged in &judgement.pairs {
        let (gpu, nic) = (&*judged.pair.gpu.name(), &*judged.pair.nic.name);
        verdicts.set([gpu, nic, verdict_name(judged.verdict)], 1.0);
        caveats.set([gpu, nic], judged.caveats.len() as f64);
        for (kind, rate) in judged.speed.iter().flat_map(metrics::bytes_per_second) {
            bandwidth.set([gpu, nic, kind], rate);
        }
    }
    let mut findings =
        Family::new("check_findings", "How many findings a device has.", ["gpu", "nic", "status"]);
    for finding in &judgement.findings {
        let [gpu, nic] =
            [finding.subject.gpu(), finding.subject.nic()].map(Option::unwrap_or_default);
        findings.add([gpu, nic, status_name(finding.status)], 1.0);
    }
    bandwidth.print(&mut out)?;
    caveats.print(&mut out)?;
    findings.print(&mut out)?;
    verdicts.print(&mut out)?;
    metrics::verdict(out, "check", "1 if the node passed.", judgement.passes())
}

/// `paint` gives a style the stream that `out` is.
pub fn table(
    mut out: impl Write,
    host: &Host,
    judgement: &Judgement,
    paint: fn(Style) -> Style,
) -> Result<()> {
    let in_words = |verdict| findings::verdict_in_words(verdict, paint);
    let has_peer = judgement.pairs.iter().any(|judged| judged.peer.is_some());
    let heading = format!("GPU\tNIC\tLINK\tPCIE\t{}RESULT", if has_peer { "PEER\t" } else { "" });
    let rows = judgement
        .pairs
        .iter()
        .map(|judged| format!("{}\t{}", cells(judged, has_peer), in_words(judged.verdict)));
    screen::table_to(&mut out, [heading].into_iter().chain(rows))?;
    writeln!(out)?;
    screen::table_to(&mut out, port_rows(host, judgement))?;
    writeln!(out)?;
    if judgement.pairs.iter().any(|judged| judged.speed.is_some()) {
        screen::table_to(&mut out, bandwidth_rows(judgement))?;
        writeln!(out)?;
    }
    findings::print(&mut out, &judgement.findings, paint)?;

    let count = judgement.pairs.iter().filter(|judged| judged.verdict == judgement.verdict).count();
    match count {
        0 => write!(out, "Verdict: {}, though no pair has failed.", in_words(judgement.verdict))?,
        _ => write!(
            out,
            "Verdict: {}, on {count} of {} pairs.",
            in_words(judgement.verdict),
            judgement.pairs.len()
        )?,
    }
    if !judgement.settings.is_empty() {
        write!(out, " Add:")?;
    }
    judgement.settings.iter().try_for_each(|(name, value)| write!(out, " {name}={value}"))?;
    Ok(writeln!(out)?)
}

fn cut(text: &str, width: usize) -> String {
    truncate_str(&harmless(text), width, "...").into_owned()
}

fn port_rows(host: &Host, judgement: &Judgement) -> Vec<String> {
    let mut rows = vec!["NIC\tMTU\tADDRESS".into()];
    for nic in judgement.pairs.iter().map(|judged| judged.pair.nic).unique_by(|nic| &nic.name) {
        let Some(port) = nic.port() else { continue };
        let address = match nic.gid(&host.fabric) {
            Some(gid) => format!("GID {gid}"),
            None if port.needs_gid => "-".into(),
            None => format!("LID {} (InfiniBand)", port.lid),
        };
        rows.push(format!("{}\t{}\t{address}", cut(&nic.name, WIDEST_NIC), port.mtu));
    }
    rows
}

fn bandwidth_rows(judgement: &Judgement) -> Vec<String> {
    let mut rows = vec!["GPU\tNIC\tWRITE\tREAD\tHOST\tCEILING".into()];
    for JudgedPair { pair, speed, .. } in &judgement.pairs {
        let Some(Speed { measured, ceiling }) = *speed else { continue };
        let rates =
            [Some(measured.gpu_write), Some(measured.gpu_read), Some(measured.host_write), ceiling];
        let cells =
            rates.map(|rate| rate.map_or("-".into(), |rate| format!("{} Gb/s", Gbps(rate))));
        rows.push(format!(
            "{}\t{}\t{}",
            pair.gpu.name(),
            cut(&pair.nic.name, WIDEST_NIC),
            cells.join("\t")
        ));
    }
    rows
}

fn cells(JudgedPair { pair, peer, .. }: &JudgedPair, has_peer: bool) -> String {
    let rate = match pair.nic.rate {
        Some(rate) => format!("{rate} Gb/s"),
        None => (if pair.nic.is_active { "-" } else { "down" }).into(),
    };
    let pcie = pair.nic.place.links.first().map_or("-".into(), |link| link.trained.to_string());
    let mut cells = vec![pair.gpu.name(), cut(&pair.nic.name, WIDEST_NIC), rate, pcie];
    if has_peer {
        cells.push(peer.as_ref().map_or("-".into(), |(host, rail)| {
            cut(&format!("{} of {host}", rail.name), WIDEST_PEER)
        }));
    }
    cells.join("\t")
}
