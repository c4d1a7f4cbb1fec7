//! A node's GPUs and NICs.

use super::{Place, Wiring};
use diagnosis::NicDriver;
use fabric::{Abilities, Gid, Port, Settings, TransportKind};
use jobs::{Ending, GpuProbe, OpenNic};
use serde::{Deserialize, Serialize};

/// What lets someone find a part, or name it in a ticket. A field is `None` where the host hides it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub pci_address: Option<String>,
    pub slot: Option<String>,
    pub guid: Option<String>,
    pub mac: Option<String>,
    pub uuid: Option<String>,
    pub firmware: Option<String>,
    pub board: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Gpu {
    pub probe: GpuProbe,
    pub place: Place,
    pub identity: Identity,
    pub largest_bar: Option<u64>,
    /// Whether this is an APU, whose buffers are in system RAM from the start.
    pub is_apu: bool,
    /// Whether it was only seen on the bus, so that the runtime's number for it is unknown.
    #[serde(default)]
    pub is_unprobed: bool,
}

impl Gpu {
    pub fn name(&self) -> String {
        let address = self.place.address().filter(|_| self.is_unprobed);
        address.map_or_else(|| self.probe.id.to_string(), Into::into)
    }

    /// A name that the partitions of one physical GPU share.
    pub fn device(&self) -> String {
        self.place.address().map_or_else(|| self.name(), Into::into)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    pub place: Place,
    pub identity: Identity,
    pub access: Access,
    /// The port that the user has named for this NIC.
    pub named_port: Option<u8>,
    /// What its trials use in place of the command's own settings, if the user has named a client.
    #[serde(default)]
    pub client_settings: Option<Settings>,
    pub is_active: bool,
    /// The sum of the rates at which its members have trained, in Gb/s.
    pub rate: Option<f64>,
    #[serde(default)]
    pub wiring: Wiring,
    pub has_default_route: bool,
    /// The name of the NIC's PCI driver.
    pub driver: Option<String>,
    /// The name and version of the NIC's kernel module, if it has a version of its own.
    pub driver_version: Option<String>,
    pub may_use_large_blocks: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Open(OpenNic),
    CannotOpen(String),
    /// The worker that opened the NIC did not come back.
    Unresponsive(Ending),
    /// Only the kernel has the NIC. This holds libibverbs's warning about it, if there was one.
    Unlisted(Option<String>),
    /// The NIC's node is not in `/dev/infiniband`, as in a container that was not given it.
    NoDeviceNode,
    /// The NIC has no verbs node at all, and another on its PCI function has, as with an SMI sub-device.
    SubDevice,
    /// Only sysfs was read, and shows nothing in the way.
    NotOpened,
}

impl Nic {
    pub fn can_be_tried(&self) -> bool {
        self.is_active && matches!(self.access, Access::Open(_))
    }

    /// Whether the link is up, and nothing is known to keep a program from using it.
    pub fn is_up(&self) -> bool {
        self.is_active && matches!(self.access, Access::Open(_) | Access::NotOpened)
    }

    pub fn opened(&self) -> Option<&OpenNic> {
        match &self.access {
            Access::Open(open) => Some(open),
            _ => None,
        }
    }

    /// The port that trials use.
    pub fn port(&self) -> Option<&Port> {
        self.opened()?.port.as_ref()
    }

    /// The GID that trials use, if they use one.
    pub fn gid(&self, options: &Settings) -> Option<Gid> {
        self.port()?.gid(&self.settings(options)).ok()?
    }

    /// What trials use, given the command's options.
    pub fn settings(&self, options: &Settings) -> Settings {
        self.client_settings.unwrap_or_else(|| self.own_settings(options))
    }

    /// The options, with what they leave to the port filled in, so that they compare with a client's.
    pub fn own_settings(&self, options: &Settings) -> Settings {
        let Some(port) = self.port() else {
            return Settings { port: self.named_port.or(options.port), ..*options };
        };
        let best_gid = port.gid(options).ok().flatten().map(|gid| gid.index);
        let gid_index = options.gid_index.or(best_gid);
        Settings { port: Some(port.number), gid_index, mtu: Some(port.mtu), ..*options }
    }

    pub fn abilities(&self) -> Option<Abilities> {
        Some(self.opened()?.abilities)
    }

    pub fn transport(&self) -> Option<TransportKind> {
        self.abilities()?.transport
    }

    pub fn known_driver(&self) -> Option<&'static NicDriver> {
        NicDriver::named(self.driver.as_ref().unwrap_or(&self.name))
    }

    /// Whether the card is built with a PCIe link for less than a third of its rate, as an NVSwitch's
    /// management port is.
    pub fn is_for_management(&self) -> bool {
        self.place.best_link.zip(self.rate).is_some_and(|(link, rate)| 3.0 * link.payload() < rate)
    }

    /// Whether one of its GIDs is an address of this network namespace.
    pub fn has_local_address(&self) -> bool {
        self.port().is_some_and(|port| port.gids.iter().any(|gid| gid.is_local))
    }

    /// The card's name, and this port's physical function on it.
    pub fn card_and_function(&self) -> (&str, &str) {
        let address = self.place.physical_address();
        address.and_then(|address| address.rsplit_once('.')).unwrap_or((&self.name, "0"))
    }

    pub fn card(&self) -> &str {
        self.card_and_function().0
    }
}
