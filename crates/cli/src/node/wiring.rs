//! Reads a NIC's ports, and adds up the rates of its members.

use super::interfaces::Interface;
use crate::record::{LogicalState, Member, PortState, Wiring};
use crate::sysfs;

struct Port {
    number: u8,
    folder: String,
    logical: Option<LogicalState>,
}

/// Which of a NIC's ports count.
#[derive(Clone, Copy)]
pub struct PortChoice {
    /// The only one that the user wants.
    pub named: Option<u8>,
    /// The one that libibverbs gives as active, and that trials use.
    pub opened: Option<u8>,
}

/// Gives the wiring, and the rate in Gb/s of all members that are up.
pub fn read(nic: &str, interfaces: &[Interface], choice: PortChoice) -> (Wiring, Option<f64>) {
    let mut ports = ports_of(nic);
    for port in ports.iter_mut().filter(|port| Some(port.number) == choice.opened) {
        port.logical = Some(LogicalState::Active);
    }
    let rate_of = |port: &Port| port.rate(port.interface(interfaces, ports.len()));
    let chosen = ports.iter().filter(|port| choice.named.is_none_or(|only| only == port.number));
    let chosen = Vec::from_iter(chosen);
    let best = chosen.iter().rev().max_by_key(|port| port.logical);
    let mut wiring = Wiring {
        port: best.map(|port| port.state(nic)).unwrap_or_default(),
        port_rate: best.and_then(|port| rate_of(port)),
        has_interface: !interfaces.is_empty(),
        is_switched_off: !interfaces.is_empty()
            && interfaces.iter().all(Interface::is_switched_off),
        traffic_class: best.and_then(|port| global_traffic_class(nic, port.number)),
        ..Wiring::default()
    };
    let mut rate = chosen.iter().filter_map(|port| rate_of(port)).reduce(|sum, rate| sum + rate);

    if chosen.len() > 1 {
        wiring.members = chosen.iter().map(|port| port.as_member("port")).collect();
    } else if let Some(bond) = interfaces.iter().find_map(Interface::bond) {
        let member = |each: &Interface| Member { name: each.name.clone(), is_up: each.is_up() };
        let rates = || bond.members.iter().filter_map(Interface::rate);
        wiring.members = bond.members.iter().map(member).collect();
        wiring.is_bond = true;
        wiring.port_rate = rates().reduce(f64::max).or(wiring.port_rate);
        rate = bond.master.rate().or(rates().reduce(|sum, rate| sum + rate)).or(rate);
    }
    (wiring, rate)
}

/// An SMI sub-device has a port for each plane of the NIC that it belongs to.
pub fn planes(sub_device: &str) -> Vec<Member> {
    ports_of(sub_device).iter().map(|port| port.as_member("plane")).collect()
}

fn global_traffic_class(nic: &str, port: u8) -> Option<u8> {
    let rules = sysfs::read(format!("/sys/class/infiniband/{nic}/tc/{port}/traffic_class"))?;
    rules.lines().find_map(|rule| rule.strip_prefix("Global tclass=")?.parse().ok())
}

fn ports_of(nic: &str) -> Vec<Port> {
    let parent = format!("/sys/class/infiniband/{nic}/ports");
    let port = |name: String| {
        let folder = format!("{parent}/{name}");
        let logical = state_in(&format!("{folder}/state")).map(|state| match &*state {
            "ACTIVE" | "ACTIVE_DEFER" => LogicalState::Active,
            "INIT" | "ARMED" => LogicalState::Unconfigured,
            _ => LogicalState::Down,
        });
        Some(Port { number: name.parse().ok()?, folder, logical })
    };
    let mut ports = Vec::from_iter(sysfs::names_in(&parent).into_iter().filter_map(port));
    ports.sort_by_key(|port| port.number);
    ports
}

/// The word of a file that holds a text such as `4: ACTIVE`.
fn state_in(path: &str) -> Option<String> {
    Some(sysfs::read(path)?.rsplit(": ").next()?.into())
}

impl Port {
    fn read(&self, file: &str) -> Option<String> {
        sysfs::read(format!("{}/{file}", self.folder))
    }

    fn is_active(&self) -> bool {
        self.logical == Some(LogicalState::Active)
    }

    fn as_member(&self, kind: &str) -> Member {
        Member { name: format!("{kind} {}", self.number), is_up: self.is_active() }
    }

    fn state(&self, nic: &str) -> PortState {
        const ZERO: &str = "0000:0000:0000:0000";
        let node_guid = sysfs::read(format!("/sys/class/infiniband/{nic}/node_guid"));
        let guids = [node_guid, self.read("gids/0")];
        PortState {
            logical: self.logical,
            physical: state_in(&format!("{}/phys_state", self.folder)),
            link_layer: self.read("link_layer"),
            has_zero_guid: guids.iter().flatten().any(|guid| guid.ends_with(ZERO)),
        }
    }

    /// `own` are the interfaces of the NIC, which has `port_count` ports.
    fn interface<'a>(&self, own: &'a [Interface], port_count: usize) -> Option<&'a Interface> {
        let name = self.read("gid_attrs/ndevs/0");
        let by_name = own.iter().find(|interface| Some(&interface.name) == name.as_ref());
        let by_order = || own.get(usize::from(self.number).checked_sub(1)?);
        by_name.or_else(|| by_order().filter(|_| own.len() == port_count))
    }

    /// Older kernels give a wrong `rate` for Ethernet at 200 Gb/s a lane, so the interface comes first.
    fn rate(&self, interface: Option<&Interface>) -> Option<f64> {
        if !self.is_active() {
            return None;
        }
        let is_ethernet = self.read("link_layer").is_some_and(|layer| layer == "Ethernet");
        let of_interface = interface.filter(|_| is_ethernet).and_then(Interface::rate);
        of_interface.or_else(|| self.read("rate")?.split_whitespace().next()?.parse().ok())
    }
}
