//! One node's report as JSON.

use crate::clients;
use crate::judge::{JudgedPair, NodeReport};
use crate::output::findings;
use crate::output::json::{
    BandwidthJson, FindingJson, MeasurementJson, PortJson, placement_name, verdict_name,
};
use crate::output::screen::{self, Stream};
use crate::record::{Client, Host, Trial, TrialRecord, Variables};
use fabric::Settings;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io;

#[derive(Serialize)]
pub struct NodeJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    rank: Option<usize>,
    host: Option<&'a str>,
    verdict: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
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
    /// What each client that is in use would set up its queue pairs with.
    clients: BTreeMap<&'static str, SettingsJson>,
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
struct SettingsJson {
    port: Option<u8>,
    gid_index: Option<u8>,
    traffic_class: u8,
    service_level: u8,
    pkey_index: u16,
    mtu: Option<u32>,
    relaxed_ordering: Option<bool>,
}

impl SettingsJson {
    fn new(settings: Settings) -> Self {
        Self {
            port: settings.port,
            gid_index: settings.gid_index,
            traffic_class: settings.traffic_class,
            service_level: settings.service_level,
            pkey_index: settings.pkey_index,
            mtu: settings.mtu,
            relaxed_ordering: settings.relaxed_ordering,
        }
    }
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
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<&'static str>,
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

fn trial_json<'a>(host: &Host, record: &'a TrialRecord) -> TrialJson<'a> {
    let trial = match record.trial {
        Trial::Ordinary => "ordinary",
        Trial::Vmm => "vmm",
        Trial::Atomics => "atomics",
        Trial::EveryNic => "every_nic",
        Trial::Large(_) => "large",
        Trial::Exchange => "two_nodes",
        Trial::Bandwidth => "bandwidth",
        Trial::Experiment => "experiment",
    };
    TrialJson {
        trial,
        client: record.client.map(Client::name),
        measurement: MeasurementJson::new(host, record.measurement()),
        placement: placement_name(record.placement()),
    }
}

fn pair_json<'a>(judged: &'a JudgedPair) -> PairJson<'a> {
    let with_settings = |client: Client| {
        let prediction = clients::predict(client, judged.host, judged.pair.nic);
        (client.name(), SettingsJson::new(prediction.settings))
    };
    PairJson {
        gpu: judged.pair.gpu.name(),
        nic: &judged.pair.nic.name,
        port: PortJson::new(judged.host, judged.pair.nic),
        clients: clients::in_use(judged.host).into_iter().map(with_settings).collect(),
        peer: judged.peer.map(|end| PeerJson {
            host: &end.inventory.host.name,
            nic: &end.nic.name,
            port: PortJson::new(&end.inventory.host, end.nic),
        }),
        verdict: verdict_name(judged.verdict),
        reason: &judged.reason,
        settings: &judged.settings,
        caveats: &judged.caveats,
        bandwidth: judged.speed.map(Into::into),
        trials: judged.trials.iter().map(|trial| trial_json(judged.host, trial)).collect(),
    }
}

impl<'a> NodeJson<'a> {
    pub fn in_cluster(node: &'a NodeReport) -> Self {
        let cross_check = |record: &'a TrialRecord| {
            let trial = trial_json(&node.inventory?.host, record);
            Some(CrossCheckJson { gpu: record.gpu.to_string(), nic: &record.nic, trial })
        };
        Self {
            rank: Some(node.rank),
            host: node.host,
            verdict: verdict_name(node.verdict),
            error: node.is_untestable.then(|| findings::as_error(&node.findings)),
            settings: &node.settings,
            pairs: node.pairs.iter().map(pair_json).collect(),
            cross_checks: node.cross_checks.iter().filter_map(cross_check).collect(),
            findings: node.findings.iter().map(Into::into).collect(),
        }
    }
}

pub fn json(out: Stream, node: &NodeReport) -> io::Result<()> {
    screen::json_to(out, &NodeJson { rank: None, ..NodeJson::in_cluster(node) })
}
