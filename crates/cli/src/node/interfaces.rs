//! Reads network interfaces: their speeds, their bonds and the default routes.

use crate::sysfs;
use std::collections::BTreeSet;

/// An interface of this network namespace.
#[derive(Clone)]
pub struct Interface {
    pub name: String,
    pub folder: String,
}

/// Several interfaces that the kernel shows as one RDMA device.
pub struct Bond {
    pub master: Interface,
    pub members: Vec<Interface>,
}

pub fn of_nic(nic: &str) -> Vec<Interface> {
    let folder = format!("/sys/class/infiniband/{nic}/device/net");
    let interface = |name| Interface { folder: format!("{folder}/{name}"), name };
    sysfs::names_in(&folder).into_iter().map(interface).collect()
}

impl Interface {
    fn named(name: &str) -> Self {
        Self { name: name.into(), folder: format!("/sys/class/net/{name}") }
    }

    pub fn read(&self, file: &str) -> Option<String> {
        sysfs::read(format!("{}/{file}", self.folder))
    }

    /// In Gb/s. An interface with no link gives -1, or an error.
    pub fn rate(&self) -> Option<f64> {
        let megabits: u32 = self.read("speed")?.parse().ok()?;
        (megabits > 0).then(|| f64::from(megabits) / 1000.0)
    }

    pub fn is_up(&self) -> bool {
        let state = self.read("bonding_slave/mii_status").or_else(|| self.read("operstate"));
        state.is_some_and(|state| state == "up")
    }

    pub fn is_switched_off(&self) -> bool {
        let flags = self.read("flags").and_then(|flags| parse_int::parse::<i32>(&flags).ok());
        flags.is_some_and(|flags| flags & libc::IFF_UP == 0)
    }

    /// The interfaces that are stacked on this one, with the prefix `upper_`, or under it, with `lower_`.
    fn stacked(&self, prefix: &str) -> Vec<Self> {
        let interface = |link: String| {
            let name = link.strip_prefix(prefix)?.into();
            Some(Self { name, folder: format!("{}/{link}", self.folder) })
        };
        sysfs::names_in(&self.folder).into_iter().filter_map(interface).collect()
    }

    /// A member that has an RDMA device of its own is another NIC, and no part of this one.
    pub fn bond(&self) -> Option<Bond> {
        let master = sysfs::link_target(format!("{}/master", self.folder));
        let master = master.map(|name| Self::named(&name));
        let master = master.or_else(|| self.stacked("upper_").into_iter().next())?;
        let mut members = match master.read("bonding/slaves") {
            Some(names) => names.split_whitespace().map(Self::named).collect(),
            // A team is no bond to sysfs, and shows only what is stacked under it.
            None => Vec::from_iter(master.stacked("lower_").into_iter().filter(Self::is_physical)),
        };
        members.retain(|member| member.name == self.name || !member.has_rdma_device());
        (members.len() > 1).then_some(Bond { master, members })
    }

    fn is_physical(&self) -> bool {
        std::fs::read_link(format!("{}/device", self.folder)).is_ok()
    }

    fn has_rdma_device(&self) -> bool {
        !sysfs::names_in(format!("{}/device/infiniband", self.folder)).is_empty()
    }

    /// Whether one of `routed` is this interface, or is stacked on it as a bond or a VLAN is.
    pub fn carries(&self, routed: &BTreeSet<String>) -> bool {
        routed.contains(&self.name)
            || self.stacked("upper_").iter().any(|upper| upper.carries(routed))
    }
}

/// The interfaces that have a default route. Router advertisements can give every rail one for IPv6,
/// so those count only on a node that has none for IPv4.
pub fn with_default_route() -> BTreeSet<String> {
    let in_table = |path, interface_of: fn(&[&str]) -> Option<String>| {
        let table = sysfs::read(path).unwrap_or_default();
        let routes = table.lines().map(|route| Vec::from_iter(route.split_whitespace()));
        BTreeSet::from_iter(routes.filter_map(|fields| interface_of(&fields)))
    };
    let ipv4 = in_table("/proc/net/route", |fields| match fields {
        [interface, "00000000", ..] => Some((*interface).into()),
        _ => None,
    });
    if !ipv4.is_empty() {
        return ipv4;
    }
    in_table("/proc/net/ipv6_route", |fields| match fields {
        [_, "00", .., interface] => Some((*interface).into()),
        _ => None,
    })
}
