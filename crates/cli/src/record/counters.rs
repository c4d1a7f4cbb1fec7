//! The error counters of NICs, network interfaces and PCIe links.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The counters that are not zero, by the port, interface or PCI function that has them, and then by
/// name. Whatever could be read has an entry, even if that is empty.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Counters(pub BTreeMap<String, BTreeMap<String, u64>>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DeviceCounters {
    /// As they stood before any trial.
    pub totals: Counters,
    /// What the trials, or anything beside them, have added.
    pub rise: Counters,
}

/// By the name of each rail and GPU.
pub type NodeCounters = BTreeMap<String, DeviceCounters>;

pub struct Counter<'a> {
    pub holder: &'a str,
    pub name: &'a str,
    pub value: u64,
    pub kind: CounterKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CounterKind {
    LinkDown,
    Unrecoverable,
    LinkError,
    PcieError,
    LostPacket,
    /// This kind and the next are a program's doing, and no fault of the node.
    RemoteAccess,
    ReceiverNotReady,
}

/// The names that mlx5, bnxt_re, ionic, efa, amdgpu, the network stack and the PCI core give them.
const NAMES: [(CounterKind, &str); 7] = [
    (CounterKind::LinkDown, "link_downed carrier_down_count link_failure_count"),
    (CounterKind::Unrecoverable, "TOTAL_ERR_FATAL unrecoverable_err"),
    (
        CounterKind::LinkError,
        "link_error_recovery symbol_error port_rcv_errors local_link_integrity_errors \
         excessive_buffer_overrun_errors rx_icrc_encapsulated tx_roce_errors rx_roce_errors",
    ),
    (
        CounterKind::PcieError,
        "TOTAL_ERR_COR TOTAL_ERR_NONFATAL pcie_replay_count res_tx_pci_err res_rx_pci_err",
    ),
    (
        CounterKind::LostPacket,
        "port_xmit_discards local_ack_timeout_err packet_seq_err out_of_sequence implied_nak_seq_err \
         roce_adp_retrans req_transport_retries_exceeded to_retransmits seq_err_naks_rcvd \
         max_retry_exceeded oos_drop_count rx_roce_discards tx_roce_discards req_tx_retry_excd_err \
         req_rx_pkt_seq_err resp_rx_outouf_seq tx_rdma_ack_timeout tx_rdma_retx_pkts \
         rx_rdma_mtu_discard_pkts rx_drops retrans_pkts retrans_timeout_events \
         unresponsive_remote_events impaired_remote_conn_events",
    ),
    (
        CounterKind::RemoteAccess,
        "req_remote_access_errors resp_remote_access_errors remote_access_err res_rx_invalid_rkey \
         req_rx_rmt_acc_err",
    ),
    (
        CounterKind::ReceiverNotReady,
        "rnr_nak_retry_err out_of_buffer rnr_naks_rcvd req_rx_rnr_retry_err resp_rx_outof_buf",
    ),
];

impl CounterKind {
    pub fn of(name: &str) -> Option<Self> {
        let has_it = |(_, names): &&(_, &str)| names.split(' ').any(|each| each == name);
        NAMES.iter().find(has_it).map(|(kind, _)| *kind)
    }
}

impl Counters {
    /// A counter that has fallen was reset, and one that `earlier` could not read has no known start.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut rise = Self::default();
        for Counter { holder, name, value, .. } in self.iter() {
            let Some(before) = earlier.0.get(holder) else { continue };
            let added = value.saturating_sub(before.get(name).copied().unwrap_or(0));
            rise.raise_to(holder, name, added);
        }
        rise
    }

    /// Keeps the greater of each counter's two values.
    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|counter| self.raise_to(counter.holder, counter.name, counter.value));
    }

    pub fn add(&mut self, rise: &Self) {
        for Counter { holder, name, value, .. } in rise.iter() {
            let total = self.entry(holder, name);
            *total = total.saturating_add(value);
        }
    }

    fn entry(&mut self, holder: &str, name: &str) -> &mut u64 {
        self.0.entry(holder.into()).or_default().entry(name.into()).or_default()
    }

    fn raise_to(&mut self, holder: &str, name: &str, value: u64) {
        if value > 0 {
            let own = self.entry(holder, name);
            *own = value.max(*own);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Counter<'_>> {
        self.0.iter().flat_map(|(holder, values)| {
            values.iter().filter_map(|(name, &value)| {
                Some(Counter { holder, name, value, kind: CounterKind::of(name)? })
            })
        })
    }

    pub fn by_kind(&self) -> BTreeMap<CounterKind, Vec<Counter<'_>>> {
        let mut kinds: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.iter().for_each(|counter| kinds.entry(counter.kind).or_default().push(counter));
        kinds
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the counters of a port or an interface could be read, and not only those of PCIe.
    pub fn cover_the_link(&self) -> bool {
        self.0.keys().any(|holder| !holder.starts_with(Self::PCI))
    }

    /// How the name of a holder starts if it is a PCI function.
    pub const PCI: &str = "PCI";
}
