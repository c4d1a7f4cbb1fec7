//! Explains a queue pair that carries not even host memory, by what the experiments have shown.

use super::Status::Failure;
use super::finding::about;
use super::{Code, Finding, efa, explain};
use crate::clients::{self, Prediction};
use crate::record::{Change, Client, Experiment, Host, Nic, TrialRecord, Variables};
use fabric::Setting;
use itertools::Itertools;
use jobs::{Measurement, Unconnected};

const ASK_THE_SITE: &str = "If your site requires a --traffic-class, --service-level or --pkey-index, give it. Otherwise check the VLANs, the routes and the switches' ports";

/// A queue pair's own end, and then the other, unless it was connected to itself.
pub type Ends<'a> = &'a [(&'a Host, &'a Nic)];

/// The failure of a trial in which no traffic has got through.
pub fn explain(ends: Ends, trial: &TrialRecord) -> Finding {
    let (host, nic) = ends[0];
    let measurement = trial.measurement();
    let client = trial.client.or(host.clients.first().copied());
    let case = Case { ends, client, is_variant: trial.client.is_some() };
    let seen = format!("{}{}", case.preamble(), reading(measurement));
    let code = if case.is_variant { Code::ClientFails } else { Code::NoTraffic };
    let failure = |reason: String, cure: &str| about(code, "trial").is(Failure, reason, cure);

    let works = |experiment: &&Experiment<Change>| experiment.works;
    let finding = match trial.experiments.iter().rfind(works) {
        Some(Experiment { change: None, .. }) => failure(
            format!("{seen}. It worked when it was repeated, so the fault comes and goes"),
            "Look for a link that flaps or a switch that drops packets, in the ports' counters",
        ),
        Some(&Experiment { change: Some(change), .. }) => {
            let (cure, exports) = case.cure_for(change);
            Finding { exports, ..failure(format!("{seen}. {}", case.result_of(change)), &cure) }
        }
        None => {
            let tried = trial.experiments.iter().filter_map(|it| it.change);
            let tried =
                tried.map(|change| format!("{} {}", change.setting, change.value)).join(", ");
            let reason =
                if tried.is_empty() { seen } else { format!("{seen}. It fails too with {tried}") };
            match case.cure_with_no_experiment(nic, measurement) {
                Some(cure) => failure(reason, &cure),
                None => return failure(reason, ASK_THE_SITE),
            }
        }
    };
    Finding { has_evident_cure: true, ..finding }
}

/// What was seen, in a clause.
pub fn reading(measurement: &Measurement) -> String {
    let reading = match measurement.unconnected {
        Some(Unconnected::NoSuchEntry) => "the queue pair cannot be set up",
        Some(unconnected) if unconnected.is_unreachable() => {
            "no packet was sent, because the kernel finds no route or no MAC address for the peer's GID"
        }
        Some(Unconnected::Refused(_)) => "the NIC refuses the queue pair's settings",
        None => "not even host memory gets through, so the GPU is not at fault",
    };
    format!("{reading} ({})", explain::observation(measurement))
}

/// The settings in which a client differs from `check`, with where each comes from.
pub fn differences(client: Client, ends: Ends, only: impl Fn(Setting) -> bool) -> Vec<String> {
    let mut found = Vec::new();
    for (side, &(host, nic)) in ends.iter().enumerate() {
        let prediction = clients::predict(client, host, nic);
        let own = nic.own_settings(&host.fabric);
        for setting in prediction.differences(&own).filter(|&setting| only(setting)) {
            let text = prediction.describe(setting);
            if !found.contains(&text) {
                found.push(if side == 0 { text } else { format!("{text} on the other node") });
            }
        }
    }
    found
}

struct Case<'a> {
    ends: Ends<'a>,
    /// The client whose settings were in use.
    client: Option<Client>,
    /// Whether the same trial had worked with other settings.
    is_variant: bool,
}

impl Case<'_> {
    fn preamble(&self) -> String {
        let Some(client) = self.client else { return String::new() };
        match differences(client, self.ends, |_| true).join(", ") {
            same if same.is_empty() => same,
            list => format!("with {client}'s settings ({list}), "),
        }
    }

    fn predictions(&self, client: Client) -> impl Iterator<Item = Prediction<'_>> {
        self.ends.iter().map(move |(host, nic)| clients::predict(client, host, nic))
    }

    /// The variable, on either end, that gave the setting the value that fails.
    fn variable_behind(&self, setting: Setting) -> Option<&'static str> {
        self.predictions(self.client?).find_map(|it| Some(it.sources.get(&setting)?.variable))
    }

    fn result_of(&self, Change { setting, value }: Change) -> String {
        let port = self.ends[0].1.port();
        let gid = port.and_then(|port| port.gids.iter().find(|gid| u32::from(gid.index) == value));
        match (setting, gid) {
            (Setting::Mtu, _) if self.variable_behind(setting).is_none() => format!(
                "Packets of {value} bytes get through, so the path's MTU is less than the port's {}",
                port.map_or(0, |port| port.mtu)
            ),
            (Setting::GidIndex, Some(gid)) => format!("It works with the GID {gid}"),
            _ => format!("It works with the {setting} {value}"),
        }
    }

    fn cure_for(&self, Change { setting, value }: Change) -> (String, Variables) {
        let exporting = |variable: &str| {
            let cure = format!(
                "Set {variable}={value}, or have the fabric carry what the client uses now"
            );
            (cure, Variables::from([(variable.into(), value.to_string())]))
        };
        let clients_variable = self.client.and_then(|client| client.entry().variable_for(setting));
        let cure = match (self.variable_behind(setting), clients_variable, self.client) {
            (Some(variable), Some(_), _) => return exporting(variable),
            (Some(variable), None, _) => format!("Correct {variable}, or unset it"),
            _ if setting == Setting::Mtu => format!(
                "Raise the MTU on every switch of the path, or lower that of both ports to {value}"
            ),
            (None, Some(variable), _) => return exporting(variable),
            (None, None, Some(client)) => {
                format!(
                    "{client} has no variable for that, so the fabric has to carry what it uses"
                )
            }
            (None, None, None) => self.advice_for_check(setting, value),
        };
        (cure, Variables::new())
    }

    fn advice_for_check(&self, setting: Setting, value: u32) -> String {
        let option = match setting {
            Setting::TrafficClass => "--traffic-class",
            Setting::ServiceLevel => "--service-level",
            Setting::PkeyIndex => "--pkey-index",
            Setting::GidIndex => "--gid-index",
            Setting::Port | Setting::Mtu | Setting::RelaxedOrdering => "--port",
        };
        let has_it = |&client: &Client| {
            let prediction = self.predictions(client).next()?;
            let source = prediction.sources.get(&setting)?;
            (prediction.settings.get(setting) == Some(value)).then(|| (client, source.to_string()))
        };
        match clients::in_use(self.ends[0].0).iter().find_map(has_it) {
            Some((client, source)) => format!(
                "{client} has that from {source}, and other clients do not. If it is yours, add --client {}. Otherwise give {option} {value}, and your client the same",
                client.name()
            ),
            None => format!("Give {option} {value}, and your client the same"),
        }
    }

    fn cure_with_no_experiment(&self, nic: &Nic, measurement: &Measurement) -> Option<String> {
        Some(match measurement.unconnected {
            _ if efa::is_efa(nic) => efa::cure_for_no_traffic(measurement).into(),
            _ if self.is_variant => "Correct those settings, or unset their variables".into(),
            Some(unconnected) if unconnected.is_unreachable() => {
                "Check that the two addresses reach each other through these interfaces, with `ip route get` and `ping -I`: their subnets, routes and VLANs".into()
            }
            Some(Unconnected::NoSuchEntry) => {
                "Give a port, a GID and a partition key that the NIC has. `dmabuf-shim doctor` lists them".into()
            }
            Some(Unconnected::Refused(_)) => "Look in the kernel's log for the driver's reason".into(),
            None => return None,
        })
    }
}
