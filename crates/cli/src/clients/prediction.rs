//! What a client would set up its queue pairs with, on one NIC.

use super::{Source, source};
use crate::record::{Client, Host, Nic};
use fabric::{GidKind, Port, Setting, Settings, TransportKind};
use std::collections::BTreeMap;

pub struct Prediction<'a> {
    /// They are complete, as those of `Nic::settings` are.
    pub settings: Settings,
    /// The variable that has decided each setting, where one has.
    pub sources: BTreeMap<Setting, Source<'a>>,
}

/// The settings of a trial as `client`, or with none those of `check` itself.
pub fn settings_of(client: Option<Client>, host: &Host, nic: &Nic) -> Settings {
    match client {
        Some(client) => predict(client, host, nic).settings,
        None => nic.settings(&host.fabric),
    }
}

/// The options of `check` win over the client's variables and defaults.
pub fn predict<'a>(client: Client, host: &'a Host, nic: &Nic) -> Prediction<'a> {
    let entry = client.entry();
    let own = nic.own_settings(&host.fabric);
    let mut prediction = Prediction { settings: own, sources: BTreeMap::new() };
    // EFA has no choice of port, GID, class or partition.
    let Some(port) = nic.port().filter(|_| nic.transport() == Some(TransportKind::Rc)) else {
        return prediction;
    };
    let is_free = |setting: Setting| {
        !host.explicit.contains(&setting) && (setting != Setting::Port || nic.named_port.is_none())
    };
    let uses_a_gid = port.needs_gid || entry.always_uses_a_gid;
    for &(setting, name, syntax) in entry.variables {
        if is_free(setting)
            && !prediction.sources.contains_key(&setting)
            && (setting != Setting::GidIndex || uses_a_gid)
            && (setting != Setting::RelaxedOrdering || (entry.relaxes_ordering)(nic))
            && let Some(source) = source(client, host, name)
            && let Some(value) = syntax.read(source.text, port).filter(|&it| setting.allows(it))
        {
            let lowers = setting == Setting::Mtu && entry.only_lowers_the_mtu;
            let value = if lowers { value.min(port.mtu) } else { value };
            prediction.settings = prediction.settings.with(setting, value);
            prediction.sources.insert(setting, source);
        }
    }
    for setting in [
        Setting::Port,
        Setting::GidIndex,
        Setting::TrafficClass,
        Setting::PkeyIndex,
        Setting::RelaxedOrdering,
    ] {
        let is_undecided = is_free(setting) && !prediction.sources.contains_key(&setting);
        if let Some(value) =
            default(client, setting, nic, port, &prediction.settings).filter(|_| is_undecided)
        {
            prediction.settings = prediction.settings.with(setting, value);
        }
    }
    prediction
}

/// `so_far` has the settings that come before this one.
fn default(
    client: Client,
    setting: Setting,
    nic: &Nic,
    port: &Port,
    so_far: &Settings,
) -> Option<u32> {
    let entry = client.entry();
    match setting {
        Setting::Port => entry.port.map(Into::into),
        Setting::GidIndex if port.needs_gid || entry.always_uses_a_gid => {
            port.gids.iter().min_by_key(|gid| (entry.gid_rank)(gid)).map(|gid| gid.index.into())
        }
        Setting::TrafficClass if entry.traffic_class_on_roce_v2 != 0 => {
            let gid = port.gid(so_far).ok()??;
            let class = nic.wiring.traffic_class.unwrap_or(entry.traffic_class_on_roce_v2);
            matches!(gid.kind, GidKind::RoceV2 | GidKind::Roce).then_some(class.into())
        }
        Setting::PkeyIndex if entry.seeks_a_full_pkey => {
            let full = port.pkeys.iter().find(|(_, key)| *key & Port::FULL_MEMBER != 0);
            full.map(|(&index, _)| index.into())
        }
        Setting::RelaxedOrdering => Some((entry.relaxes_ordering)(nic).into()),
        _ => None,
    }
}

impl Prediction<'_> {
    /// The settings of the path in which the client differs from `other`.
    pub fn differences<'s>(&'s self, other: &'s Settings) -> impl Iterator<Item = Setting> + 's {
        let differs = |setting: &Setting| self.settings.get(*setting) != other.get(*setting);
        Setting::OF_THE_PATH.into_iter().filter(differs)
    }

    /// Says where a setting has its value from.
    pub fn describe(&self, setting: Setting) -> String {
        match (self.sources.get(&setting), self.settings.get(setting)) {
            (Some(source), _) => source.to_string(),
            (None, Some(value)) => format!("its default {setting} of {value}"),
            (None, None) => format!("no {setting}"),
        }
    }
}
