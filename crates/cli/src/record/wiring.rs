//! A NIC's ports and network interfaces, as sysfs shows them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wiring {
    /// The port that trials use, or of a NIC that is down, the one that is nearest to being up.
    pub port: PortState,
    /// The rate of that port alone, in Gb/s. One queue pair gets no more.
    pub port_rate: Option<f64>,
    /// The interfaces of a bond, or else the ports or planes if there are several.
    pub members: Vec<Member>,
    pub is_bond: bool,
    /// Whether the NIC has an interface in this network namespace.
    pub has_interface: bool,
    /// Whether all of those interfaces have been set down.
    pub is_switched_off: bool,
    /// The traffic class that the administrator has set for the port, in NVIDIA's own driver.
    pub traffic_class: Option<u8>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PortState {
    pub logical: Option<LogicalState>,
    /// The kernel's word, such as `Polling` or `LinkUp`.
    pub physical: Option<String>,
    /// The kernel's word, such as `Ethernet` or `InfiniBand`.
    pub link_layer: Option<String>,
    pub has_zero_guid: bool,
}

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogicalState {
    Down,
    /// INIT or ARMED: the link is up, and waits for a subnet manager.
    Unconfigured,
    Active,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub is_up: bool,
}

impl Wiring {
    pub fn members_up(&self) -> usize {
        self.members.iter().filter(|member| member.is_up).count()
    }
}

impl PortState {
    pub fn is_ethernet(&self) -> bool {
        self.link_layer.as_deref() == Some("Ethernet")
    }
}
