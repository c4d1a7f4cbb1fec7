//! `check`'s judgement as JSON.

use crate::judge::{JudgedPair, Judgement};
use crate::node::Host;
use crate::output::json::{
    BandwidthJson, FindingJson, MeasurementJson, PortJson, placement_name, verdict_name,
};
use crate::peers::Rail;
use crate::plan::Trial;
use crate::runner::{Measured, Variables};
use anyhow::Result;
use serde::Serialize;
use std::io::Write;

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

pub fn report_json<'a>(host: &'a Host, judgement: &'a Judgement) -> impl Serialize + 'a {
    ReportJson {
        host: &host.name,
        verdict: verdict_name(judgement.verdict),
        settings: &judgement.settings,
        pairs: judgement.pairs.iter().map(|judged| pair_json(host, judged)).collect(),
        cross_checks: judgement.cross_checks.iter().map(cross_check_json).collect(),
        findings: judgement.findings.iter().map(Into::into).collect(),
    }
}
