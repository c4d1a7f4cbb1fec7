//! Reads a NIC's ports.

use crate::Nic;
use anyhow::{Context, Result, ensure};
use fabric::{Gid, GidKind, Port, TransportKind};
use ibverbs_sys::*;
use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv6Addr, UdpSocket};

const IBV_QPF_GRH_REQUIRED: u8 = 1;

impl Nic {
    /// The active port with this number, or with no number, the first one.
    pub fn active_port(&self, number: Option<u8>) -> Result<Port> {
        let port = match number {
            Some(number) => self.port(number)?,
            None => self
                .first_active_port()?
                .with_context(|| format!("{} has no active port", self.name))?,
        };
        ensure!(port.is_active, "port {} of {} is not active", port.number, self.name);
        Ok(port)
    }

    pub fn first_active_port(&self) -> Result<Option<Port>> {
        let mut ports = (1..=self.attributes()?.phys_port_cnt).flat_map(|number| self.port(number));
        Ok(ports.find(|port| port.is_active))
    }

    fn port(&self, number: u8) -> Result<Port> {
        let mut attributes = ibv_port_attr::default();
        // SAFETY: the context is open, and the exported function fills a prefix of this struct.
        let errno = unsafe { ibv_query_port(self.context, number, (&raw mut attributes).cast()) };
        ensure!(errno == 0, "{} has no port {number}", self.name);

        let folder = format!("/sys/class/infiniband/{}/ports/{number}", self.name);
        let is_ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET as u8;
        let is_efa = self.abilities.transport == Some(TransportKind::Srd);
        let kind = |index| match (is_efa, is_ethernet) {
            (true, _) => GidKind::Efa,
            (_, true) => roce_version(&folder, index),
            _ => GidKind::InfiniBand,
        };
        let gid = |index| {
            let raw = self.gid(number, index)?;
            Some(Gid { index, raw, kind: kind(index), is_local: is_ethernet && is_local(raw) })
        };
        Ok(Port {
            number,
            is_active: attributes.state == ibv_port_state::IBV_PORT_ACTIVE,
            is_ethernet,
            needs_gid: is_efa || is_ethernet || attributes.flags & IBV_QPF_GRH_REQUIRED != 0,
            lid: attributes.lid,
            mtu: 128 << attributes.active_mtu,
            gids: (0..=u8::MAX).take(attributes.gid_tbl_len as usize).filter_map(gid).collect(),
            pkeys: partition_keys(&folder),
        })
    }

    fn gid(&self, port: u8, index: u8) -> Option<Ipv6Addr> {
        let mut gid = ibv_gid::default();
        // SAFETY: the context is open, and every view of the union is plain bytes.
        let raw = unsafe {
            (ibv_query_gid(self.context, port, index.into(), &mut gid) == 0).then_some(gid.raw)?
        };
        // An unused entry is all zeros, or on InfiniBand, only the subnet's prefix.
        (raw[8..] != [0; 8]).then(|| raw.into())
    }
}

/// A socket binds only to an address of its own network namespace. Nothing is sent.
fn is_local(gid: Ipv6Addr) -> bool {
    UdpSocket::bind((gid.to_canonical(), 0)).is_ok()
}

fn roce_version(folder: &str, index: u8) -> GidKind {
    match fs::read_to_string(format!("{folder}/gid_attrs/types/{index}")) {
        Ok(kind) if kind.contains("v2") => GidKind::RoceV2,
        Ok(_) => GidKind::RoceV1,
        Err(_) => GidKind::Roce,
    }
}

fn partition_keys(folder: &str) -> BTreeMap<u16, u16> {
    let read = |index| fs::read_to_string(format!("{folder}/pkeys/{index}")).ok();
    let parse = |text: String| u16::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok();
    let table = (0..=u16::MAX).map_while(|index| Some((index, parse(read(index)?)?)));
    table.filter(|(_, key)| key & !Port::FULL_MEMBER != 0).collect()
}
