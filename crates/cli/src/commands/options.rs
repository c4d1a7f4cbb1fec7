//! The options that `check`, `doctor` and `loopback` share.

use super::values::{self, GpuNames};
use crate::clients::Intent;
use crate::limits::{Deadline, Limits};
use crate::record::{Client, Expectations, NicName, Selection};
use crate::wrong_call::WrongCall;
use fabric::Setting;
use itertools::Itertools;
use std::time::Duration;

#[derive(Clone, clap::Args)]
pub struct DeviceOptions {
    /// Pair every GPU with every NIC, and between nodes, also test the routes from one rail to another
    #[arg(long)]
    all_pairs: bool,
    /// Take only these GPUs, such as 0-3, rocm:3 or 0000:17:00.0
    #[arg(long, value_delimiter = ',', value_parser = values::gpus)]
    gpu: Vec<GpuNames>,
    /// Take these NICs as the rails, such as mlx5_0,mlx5_1, or with a port, mlx5_0:1
    #[arg(long, value_delimiter = ',', value_parser = values::nic)]
    nic: Vec<NicName>,
    /// The NIC's port [default: the first active one]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    port: Option<u8>,
    /// The index of the GID to use [default: on RoCE, the first v2 IPv4 one; on InfiniBand, none unless the port requires it]
    #[arg(long)]
    gid_index: Option<u8>,
    /// The traffic class that the site's RoCE fabric requires, from 0 to 255. It is four times the DSCP [default: 0, or the client's]
    #[arg(long, value_name = "CLASS", allow_negative_numbers = true, value_parser = traffic_class)]
    traffic_class: Option<u8>,
    /// The service level, from 0 to 15 [default: 0, or the client's]
    #[arg(long, value_name = "LEVEL", allow_negative_numbers = true, value_parser = service_level)]
    service_level: Option<u8>,
    /// The index of the InfiniBand partition key. `doctor` lists the keys [default: 0, or the client's]
    #[arg(long, value_name = "INDEX", allow_negative_numbers = true, value_parser = pkey_index)]
    pkey_index: Option<u16>,
}

impl DeviceOptions {
    pub fn selection(&self) -> Result<Selection, WrongCall> {
        let ports = self.nic.iter().filter_map(|nic| Some((nic.name.to_lowercase(), nic.port?)));
        if let Some(name) = ports.unique().map(|(name, _)| name).duplicates().next() {
            return Err(WrongCall(format!(
                "--nic names several ports of {name}. Test one of them at a time"
            )));
        }
        let gpus = self.gpu.iter().flat_map(|names| names.0.clone()).collect();
        Ok(Selection {
            gpus,
            nics: self.nic.clone(),
            all_pairs: self.all_pairs,
            ..Selection::default()
        })
    }

    pub fn fabric(&self) -> fabric::Settings {
        fabric::Settings {
            port: self.port,
            gid_index: self.gid_index,
            traffic_class: self.traffic_class.unwrap_or(0),
            service_level: self.service_level.unwrap_or(0),
            pkey_index: self.pkey_index.unwrap_or(0),
            ..Default::default()
        }
    }

    fn explicit(&self) -> Vec<Setting> {
        let given = [
            (Setting::Port, self.port.is_some()),
            (Setting::GidIndex, self.gid_index.is_some()),
            (Setting::TrafficClass, self.traffic_class.is_some()),
            (Setting::ServiceLevel, self.service_level.is_some()),
            (Setting::PkeyIndex, self.pkey_index.is_some()),
        ];
        given.into_iter().filter(|(_, is_given)| *is_given).map(|(setting, _)| setting).collect()
    }
}

#[derive(Clone, clap::Args)]
pub struct ClientOption {
    /// Test as this client would, with its NICs, settings, routes between rails and needs: mooncake, mori, nixl or nccl
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = client)]
    client: Vec<Client>,
}

impl ClientOption {
    /// What the options say about clients. `server` is what `run`'s command says, and they win over it.
    pub fn intent(&self, devices: &DeviceOptions, server: Intent) -> Intent {
        let named = Vec::from_iter(self.client.iter().copied().unique());
        let clients = if named.is_empty() { server.clients } else { named };
        let servers_nics = if devices.nic.is_empty() { server.servers_nics } else { Vec::new() };
        Intent { clients, servers_nics, explicit: devices.explicit(), variables: server.variables }
    }
}

#[derive(Clone, clap::Args)]
pub struct TimeoutOption {
    /// Stop a test that makes no progress for this long. A single transfer gets a quarter of this time [default: 30s, and 15s once a short test's GPU runtime has started]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
}

impl TimeoutOption {
    pub fn limits(&self, deadline: Deadline) -> Limits {
        self.timeout.map_or(Limits::usual(deadline), |limit| Limits::of(limit, deadline))
    }
}

#[derive(Clone, clap::Args)]
pub struct ExpectOptions {
    /// Fail if there are fewer GPUs than this
    #[arg(long, value_name = "N", value_parser = values::count)]
    expect_gpus: Option<usize>,
    /// Fail if there are fewer rails than this
    #[arg(long, value_name = "N", value_parser = values::count)]
    expect_rails: Option<usize>,
    /// Fail each rail whose port is slower than this, such as 400G
    #[arg(long, value_name = "RATE", value_parser = values::rate)]
    expect_rate: Option<f64>,
}

impl ExpectOptions {
    pub fn expectations(&self) -> Expectations {
        Expectations { gpus: self.expect_gpus, rails: self.expect_rails, rate: self.expect_rate }
    }
}

fn client(text: &str) -> Result<Client, &'static str> {
    let name = text.trim().to_lowercase().replace("rccl", "nccl").replace("ucx", "nixl");
    let named = Client::ALL.into_iter().find(|client| client.name() == name);
    named.ok_or("the clients are mooncake, mori, nixl and nccl")
}

fn traffic_class(text: &str) -> Result<u8, &'static str> {
    parse_int::parse(text).map_err(|_| "give a number from 0 to 255")
}

fn service_level(text: &str) -> Result<u8, &'static str> {
    parse_int::parse(text).ok().filter(|level| *level < 16).ok_or("give a number from 0 to 15")
}

fn pkey_index(text: &str) -> Result<u16, &'static str> {
    const LARGEST_TABLE: u16 = 512;
    parse_int::parse(text).ok().filter(|index| *index < LARGEST_TABLE).ok_or(
        "give the key's index in the port's table, such as 1, and not the key. `dmabuf-shim doctor` lists both",
    )
}
