//! The table of clients: their variables and defaults, how they choose NICs and GIDs, and what they
//! need of a NIC. `shim-tests/suites/clients/test_settings.py` holds it to the released wheels.

use super::lists;
use super::syntax::Syntax::{self, AsInC, Decimal, HexKey, LeadingDigits, Switch, ZeroIfSet};
use crate::record::{Client, Nic};
use fabric::Setting::{
    self, GidIndex, Mtu, PkeyIndex, Port, RelaxedOrdering, ServiceLevel, TrafficClass,
};
use fabric::{Gid, GidKind};
use std::net::IpAddr;

pub struct Entry {
    pub title: &'static str,
    /// Of those for one setting, the first that the client accepts decides.
    pub variables: &'static [(Setting, &'static str, Syntax)],
    pub nic_variable: &'static str,
    /// Whether a value of that variable lets the client use a NIC.
    pub allows: fn(&str, &Nic) -> bool,
    /// A value of that variable for exactly these NICs.
    pub list_of: fn(&[&Nic]) -> String,
    /// Whether it takes only the fastest NICs, one for each GPU, and not all that are up.
    pub takes_one_nic_for_each_gpu: bool,
    /// `None` stands for any active port.
    pub port: Option<u8>,
    /// The client takes the GID of the lowest rank, and of those the first.
    pub gid_rank: fn(&Gid) -> u8,
    /// Whether it routes by GID on InfiniBand too.
    pub always_uses_a_gid: bool,
    pub traffic_class_on_roce_v2: u8,
    /// Whether it takes the first partition key with full membership, and not that at index 0.
    pub seeks_a_full_pkey: bool,
    /// Whether its MTU only lowers the port's, and does not replace it.
    pub only_lowers_the_mtu: bool,
    /// Whether it uses relaxed ordering on this NIC, unless a variable turns that off.
    pub relaxes_ordering: fn(&Nic) -> bool,
    /// If the client sends from one rail to another, this is what stops that.
    pub rail_affinity: Option<Choice>,
    pub needs: &'static [Need],
    /// What gives it a transport for EFA, in place of those needs.
    pub efa: Option<Choice>,
}

/// A variable's value that makes a client do something.
#[derive(Clone, Copy)]
pub struct Choice {
    pub variable: &'static str,
    pub value: &'static str,
    /// Whether any other value does the same, even 0.
    pub takes_any_value: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    RcQueuePairs,
    RcOrSrdQueuePairs,
    SrdQueuePairs,
    SharedReceiveQueues,
    AtomicRight,
    ReadsInFlight(u32),
    QueueDepth(u32),
}

const fn choice(variable: &'static str, value: &'static str) -> Option<Choice> {
    Some(Choice { variable, value, takes_any_value: false })
}

const MOONCAKE: Entry = Entry {
    title: "Mooncake",
    variables: &[
        (Port, "MC_IB_PORT", LeadingDigits),
        (GidIndex, "MC_GID_INDEX", LeadingDigits),
        (GidIndex, "NCCL_IB_GID_INDEX", LeadingDigits),
        (TrafficClass, "MC_IB_TC", LeadingDigits),
        (ServiceLevel, "MC_IB_SL", LeadingDigits),
        (PkeyIndex, "MC_PKEY_INDEX", LeadingDigits),
        (Mtu, "MC_MTU", LeadingDigits),
        (RelaxedOrdering, "MC_IB_PCI_RELAXED_ORDERING", LeadingDigits),
    ],
    nic_variable: "MC_TE_FILTERS",
    allows: lists::of_mooncake,
    list_of: lists::names,
    takes_one_nic_for_each_gpu: false,
    port: Some(1),
    gid_rank: |gid| match gid.address() {
        _ if gid.kind == GidKind::RoceV1 => 3,
        IpAddr::V6(_) if !gid.is_routable() => 2,
        IpAddr::V4(address) => {
            matches!(address.octets(), [10, ..] | [172, 16..32, ..] | [100, 64..128, ..]).into()
        }
        IpAddr::V6(_) => 0,
    },
    always_uses_a_gid: true,
    traffic_class_on_roce_v2: 0,
    seeks_a_full_pkey: false,
    only_lowers_the_mtu: true,
    relaxes_ordering: |_| true,
    rail_affinity: Some(Choice {
        variable: "MC_ENABLE_DEST_DEVICE_AFFINITY",
        value: "1",
        takes_any_value: true,
    }),
    needs: &[Need::RcQueuePairs, Need::ReadsInFlight(16)],
    efa: choice("MOONCAKE_PROTOCOL", "efa"),
};

const MORI: Entry = Entry {
    title: "MORI",
    variables: &[
        (GidIndex, "MORI_IB_GID_INDEX", Decimal),
        (TrafficClass, "MORI_IO_TC_DISABLE", ZeroIfSet),
        (TrafficClass, "MORI_IO_TC", Decimal),
        (TrafficClass, "MORI_RDMA_TC", Decimal),
        (ServiceLevel, "MORI_IO_SL", Decimal),
        (ServiceLevel, "MORI_RDMA_SL", Decimal),
        (Mtu, "MORI_IB_PATH_MTU", Decimal),
    ],
    nic_variable: "MORI_RDMA_DEVICES",
    allows: lists::of_mori,
    list_of: lists::names,
    takes_one_nic_for_each_gpu: true,
    port: None,
    gid_rank: version_then_family,
    always_uses_a_gid: false,
    traffic_class_on_roce_v2: 0,
    seeks_a_full_pkey: false,
    only_lowers_the_mtu: false,
    relaxes_ordering: |_| false,
    rail_affinity: choice("MORI_IO_RAIL_AFFINITY", "1"),
    needs: &[Need::RcQueuePairs, Need::AtomicRight, Need::QueueDepth(1024)],
    efa: None,
};

const NIXL: Entry = Entry {
    title: "NIXL",
    variables: &[
        (GidIndex, "UCX_IB_GID_INDEX", Decimal),
        (TrafficClass, "UCX_IB_TRAFFIC_CLASS", Decimal),
        (ServiceLevel, "UCX_IB_SL", Decimal),
        (PkeyIndex, "UCX_IB_PKEY", HexKey),
        (Mtu, "UCX_IB_PATH_MTU", Decimal),
        (RelaxedOrdering, "UCX_IB_PCI_RELAXED_ORDERING", Switch),
    ],
    nic_variable: "UCX_NET_DEVICES",
    allows: lists::of_ucx,
    list_of: lists::names_with_ports,
    takes_one_nic_for_each_gpu: false,
    port: None,
    gid_rank: version_then_family,
    always_uses_a_gid: false,
    traffic_class_on_roce_v2: 106,
    seeks_a_full_pkey: true,
    only_lowers_the_mtu: false,
    // UCX's generic verbs back end never does, whatever NIXL asks for.
    relaxes_ordering: |nic| nic.driver.as_ref().unwrap_or(&nic.name).starts_with("mlx5"),
    rail_affinity: choice("UCX_IB_ROCE_REACHABILITY_MODE", "local_subnet"),
    needs: &[Need::RcOrSrdQueuePairs, Need::SharedReceiveQueues, Need::AtomicRight],
    efa: choice("SGLANG_DISAGGREGATION_NIXL_BACKEND", "LIBFABRIC"),
};

const NCCL: Entry = Entry {
    title: "NCCL",
    variables: &[
        (GidIndex, "NCCL_IB_GID_INDEX", AsInC),
        (TrafficClass, "NCCL_IB_TC", AsInC),
        (ServiceLevel, "NCCL_IB_SL", AsInC),
        (PkeyIndex, "NCCL_IB_PKEY", AsInC),
        (RelaxedOrdering, "NCCL_IB_PCI_RELAXED_ORDERING", AsInC),
    ],
    nic_variable: "NCCL_IB_HCA",
    allows: lists::of_nccl,
    list_of: |nics| format!("={}", lists::names(nics)),
    takes_one_nic_for_each_gpu: false,
    port: None,
    gid_rank: |gid| (gid.kind == GidKind::RoceV1 || gid.address().is_ipv6()).into(),
    always_uses_a_gid: false,
    traffic_class_on_roce_v2: 0,
    seeks_a_full_pkey: false,
    only_lowers_the_mtu: false,
    relaxes_ordering: |_| true,
    rail_affinity: None,
    needs: &[Need::RcQueuePairs, Need::AtomicRight],
    efa: choice("FI_PROVIDER", "efa"),
};

fn version_then_family(gid: &Gid) -> u8 {
    let family = match gid.address() {
        IpAddr::V4(_) => 0,
        IpAddr::V6(_) => 2 - u8::from(gid.is_routable()),
    };
    3 * u8::from(gid.kind == GidKind::RoceV1) + family
}

impl Client {
    pub fn entry(self) -> &'static Entry {
        match self {
            Self::Mooncake => &MOONCAKE,
            Self::Mori => &MORI,
            Self::Nixl => &NIXL,
            Self::Nccl => &NCCL,
        }
    }
}

impl Entry {
    /// Every variable that is read on this client's account.
    pub fn variable_names(&self) -> impl Iterator<Item = &'static str> {
        let choices = [self.rail_affinity, self.efa].into_iter().flatten();
        let of_settings = self.variables.iter().map(|(_, name, _)| *name);
        of_settings.chain([self.nic_variable]).chain(choices.map(|choice| choice.variable))
    }

    /// The variable to advise for a setting, if the client has one that takes a plain number.
    pub fn variable_for(&self, wanted: Setting) -> Option<&'static str> {
        let mut variables = self.variables.iter();
        let is_it =
            |(setting, _, syntax): &&(_, _, Syntax)| *setting == wanted && syntax.is_number();
        variables.find(is_it).map(|(_, name, _)| *name)
    }
}
