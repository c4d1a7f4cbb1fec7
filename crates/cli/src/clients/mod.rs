//! Predicts what Mooncake, MORI, NIXL and NCCL would do on a node, from its record. Nothing here reads
//! the machine.

mod lists;
mod prediction;
pub mod server;
mod syntax;
mod table;

pub use prediction::{Prediction, predict, settings_of};
pub use table::{Choice, Need};

use crate::record::{Client, Host, Inventory, Nic, Trial, Variables};
use fabric::Setting;
use itertools::Itertools;
use std::fmt;

/// A variable that is set for a client.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub variable: &'static str,
    pub text: &'a str,
    /// The file that sets it, unless the environment does.
    pub file: Option<&'a str>,
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.variable, self.text)?;
        self.file.map_or(Ok(()), |file| write!(f, " in {file}"))
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.entry().title)
    }
}

pub fn reads(variable: &str) -> bool {
    Client::ALL.iter().any(|client| client.entry().variable_names().any(|name| name == variable))
}

/// The environment beats the files. Mooncake reads one of NCCL's variables, but none of its files.
pub fn source<'a>(client: Client, host: &'a Host, variable: &'static str) -> Option<Source<'a>> {
    let of_environment = host.variables.get(variable).map(|text| (text, None));
    let configured = host.configured.get(variable).filter(|_| client != Client::Mooncake);
    let (text, file) = of_environment.or(configured.map(|it| (&it.value, Some(&*it.file))))?;
    (!text.is_empty()).then_some(Source { variable, text, file })
}

/// The clients that the user has named, or else those that have a variable of their own set.
pub fn in_use(host: &Host) -> Vec<Client> {
    if !host.clients.is_empty() {
        return host.clients.clone();
    }
    let is_configured = |&client: &Client| {
        let is_borrowed = |name: &str| client != Client::Nccl && name.starts_with("NCCL_");
        let mut own = client.entry().variable_names().filter(|name| !is_borrowed(name));
        own.any(|name| source(client, host, name).is_some())
    };
    Client::ALL.into_iter().filter(is_configured).collect()
}

pub fn has_chosen(client: Client, host: &Host, choice: Option<Choice>) -> bool {
    choice.is_some_and(|Choice { variable, value, takes_any_value }| {
        let text = source(client, host, variable).map(|source| source.text.trim());
        text.is_some_and(|text| takes_any_value || text.eq_ignore_ascii_case(value))
    })
}

pub fn crosses_rails(client: Client, host: &Host) -> bool {
    let affinity = client.entry().rail_affinity;
    affinity.is_some() && !has_chosen(client, host, affinity)
}

/// The list that a client has from its variable. A server's command line overwrites MORI's.
pub fn nic_list(client: Client, host: &Host) -> Option<Source<'_>> {
    let is_overwritten = client == Client::Mori && !host.servers_nics.is_empty();
    source(client, host, client.entry().nic_variable).filter(|_| !is_overwritten)
}

/// Whether the lists that the client has let it use this NIC.
pub fn may_use(client: Client, host: &Host, nic: &Nic) -> bool {
    let has_servers_list =
        matches!(client, Client::Mooncake | Client::Mori) && !host.servers_nics.is_empty();
    (!has_servers_list || host.servers_nics.contains(&nic.name))
        && nic_list(client, host).is_none_or(|list| (client.entry().allows)(list.text, nic))
}

/// The NICs that are up, and that the client would use.
pub fn nics_of(client: Client, inventory: &Inventory) -> Vec<&Nic> {
    let usable = inventory.nics.iter().filter(|nic| nic.is_up());
    let mut nics = Vec::from_iter(usable.filter(|nic| may_use(client, &inventory.host, nic)));
    if client.entry().takes_one_nic_for_each_gpu {
        let rates = nics.iter().filter_map(|nic| nic.rate).sorted_by(f64::total_cmp);
        let slowest_taken = rates.rev().take(inventory.gpus.len()).next_back();
        nics.retain(|nic| nic.rate >= slowest_taken);
    }
    nics
}

/// What the command line says about clients.
#[derive(Clone, Default)]
pub struct Intent {
    pub clients: Vec<Client>,
    pub servers_nics: Vec<String>,
    pub explicit: Vec<Setting>,
    /// What the server's options mean, as the client's variables.
    pub variables: Variables,
}

impl Intent {
    /// Each NIC gets the settings of the first client that is named, for all of its trials.
    pub fn add_to(self, inventory: &mut Inventory) {
        let host = &mut inventory.host;
        host.clients = self.clients;
        host.servers_nics = self.servers_nics;
        host.explicit = self.explicit;
        host.variables.extend(self.variables);
        let Some(&client) = host.clients.first() else { return };
        for nic in &mut inventory.nics {
            nic.client_settings = Some(predict(client, host, nic).settings);
        }
    }
}

/// Whether the client would run this trial otherwise than it is run anyway.
pub fn needs_own_trial(client: Client, host: &Host, nic: &Nic, trial: Trial) -> bool {
    let prediction = predict(client, host, nic);
    let is_strictly_ordered = prediction.settings.relaxed_ordering == Some(false);
    may_use(client, host, nic)
        && (prediction.differences(&nic.settings(&host.fabric)).next().is_some()
            || trial == Trial::Bandwidth && is_strictly_ordered)
}
