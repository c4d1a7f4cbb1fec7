//! A NIC's port, with its GID and partition key tables.

use crate::Settings;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Port {
    pub number: u8,
    pub is_active: bool,
    pub is_ethernet: bool,
    /// InfiniBand routes by LID, unless the port says otherwise. Other fabrics have no LID.
    pub needs_gid: bool,
    pub lid: u16,
    /// The active MTU, in bytes.
    pub mtu: u32,
    /// The entries of the GID table that are in use.
    pub gids: Vec<Gid>,
    /// The partition keys that are in use, by index. This is empty if sysfs does not show them.
    pub pkeys: BTreeMap<u16, u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gid {
    pub index: u8,
    pub raw: Ipv6Addr,
    pub kind: GidKind,
    /// Whether the address is this network namespace's own. The table shows those of every namespace.
    #[serde(default)]
    pub is_local: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GidKind {
    InfiniBand,
    RoceV1,
    RoceV2,
    Efa,
    /// The port is Ethernet, and sysfs does not show the version of RoCE.
    Roce,
}

impl Port {
    /// The GID that a queue pair uses with these settings, if it uses any.
    pub fn gid(&self, settings: &Settings) -> Result<Option<Gid>> {
        let number = self.number;
        let found = match settings.gid_index {
            Some(index) => self
                .gids
                .iter()
                .find(|gid| gid.index == index)
                .with_context(|| format!("port {number} has no GID at index {index}"))?,
            None if self.needs_gid => self
                .gids
                .iter()
                .min_by_key(|gid| gid.rank())
                .with_context(|| format!("port {number} has no GID"))?,
            None => return Ok(None),
        };
        Ok(Some(*found))
    }

    /// The GIDs of the best kind that a router would forward, less those of other namespaces.
    pub fn routable_gids(&self) -> Vec<Gid> {
        let has_v2 = self.gids.iter().any(|gid| gid.kind == GidKind::RoceV2);
        let is_choice = |gid: &Gid| (!has_v2 || gid.kind == GidKind::RoceV2) && gid.is_routable();
        let mut choices = Vec::from_iter(self.gids.iter().copied().filter(is_choice));
        if choices.iter().any(|gid| gid.is_local) {
            choices.retain(|gid| gid.is_local);
        }
        choices
    }

    pub fn ensure_has_pkey(&self, index: u16) -> Result<()> {
        ensure!(
            self.pkeys.is_empty() || self.pkeys.contains_key(&index),
            "port {} has no partition key at index {index}, only {}",
            self.number,
            self.describe_pkeys()
        );
        Ok(())
    }

    /// The first other index whose key has full membership. Two limited members cannot talk.
    pub fn other_full_pkey(&self, index: u16) -> Option<(u16, u16)> {
        let mut keys = self.pkeys.iter().map(|(&index, &key)| (index, key));
        keys.find(|&(other, key)| other != index && key & Self::FULL_MEMBER != 0)
    }

    pub const FULL_MEMBER: u16 = 0x8000;

    pub fn describe_pkeys(&self) -> String {
        let keys = self.pkeys.iter().map(|(index, key)| format!("{key:#06x} at index {index}"));
        keys.collect::<Vec<_>>().join(", ")
    }
}

impl Gid {
    pub fn address(&self) -> IpAddr {
        self.raw.to_canonical()
    }

    pub fn is_routable(&self) -> bool {
        match self.address() {
            IpAddr::V4(address) => !address.is_link_local(),
            IpAddr::V6(address) => !address.is_unicast_link_local(),
        }
    }

    /// A key that sorts first what fabrics route: RoCE v2, then a routable address, then one of
    /// this namespace, then IPv4.
    pub fn rank(&self) -> impl Ord + use<> {
        (
            self.kind != GidKind::RoceV2,
            !self.is_routable(),
            !self.is_local,
            self.address().is_ipv6(),
        )
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({}, index {})", self.address(), self.kind, self.index)
    }
}

impl fmt::Display for GidKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
            Self::Efa => "EFA",
            Self::Roce => "RoCE",
        })
    }
}

#[test]
fn the_default_gid_is_the_one_that_a_fabric_is_likeliest_to_route() {
    let entries = [
        ("fe80::1", GidKind::RoceV2),
        ("::ffff:10.0.0.1", GidKind::RoceV1),
        ("::ffff:169.254.0.1", GidKind::RoceV2),
        ("fd00::1", GidKind::RoceV2),
        ("::ffff:10.0.0.1", GidKind::RoceV2),
    ];
    let gid = |((raw, kind), index): ((&str, _), _)| Gid {
        index,
        raw: raw.parse().unwrap(),
        kind,
        is_local: false,
    };
    let gids = entries.into_iter().zip(0..).map(gid).collect();
    let mut port = Port { needs_gid: true, gids, ..Port::default() };
    assert_eq!(Vec::from_iter(port.routable_gids().iter().map(|gid| gid.index)), [3, 4]);
    port.gids[3].is_local = true;
    assert_eq!(port.routable_gids(), [port.gid(&Settings::default()).unwrap().unwrap()]);
    assert_eq!(port.routable_gids()[0].index, 3);
    port.gids[3].is_local = false;
    for expected in [4, 3, 2, 0, 1] {
        assert_eq!(port.gid(&Settings::default()).unwrap().unwrap().index, expected);
        port.gids.retain(|gid| gid.index != expected);
    }
    assert!(port.gid(&Settings::default()).is_err());
}
