//! libibverbs, and the NICs that it or the kernel has.

use super::wiring::{self, PortChoice};
use super::{identity, interfaces, place};
use crate::child::Child;
use crate::limits::{Deadline, Limits};
use crate::record::{Access, Libibverbs, LogicalState, Nic, NicName};
use crate::sysfs;
use anyhow::{Context, Result};
use diagnosis::{NicDriver, pci::PciPath};
use jobs::{Job, NicProbe};
use libloading::Library;
use std::collections::{BTreeMap, BTreeSet};

pub fn libibverbs() -> Result<Libibverbs, String> {
    // SAFETY: libibverbs has no constructor that touches a device.
    let library = unsafe { Library::new("libibverbs.so.1") }
        .map_err(|_| "libibverbs.so.1 cannot be loaded")?;
    // The real file's name ends in its version.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let path = maps
        .lines()
        .find(|line| line.contains("/libibverbs"))
        .and_then(|line| line.find('/').map(|at| &line[at..]));
    // SAFETY: the symbol is only looked up.
    let has_dmabuf = unsafe { library.get::<usize>("ibv_reg_dmabuf_mr") }.is_ok();
    Ok(Libibverbs { path: path.unwrap_or("libibverbs.so.1").into(), has_dmabuf })
}

/// `port` is the one that the user has named for every NIC, and `routed` has the default routes' interfaces.
fn read(
    name: String,
    access: Access,
    named_port: Option<u8>,
    port: Option<u8>,
    routed: &BTreeSet<String>,
) -> Nic {
    let folder = format!("/sys/class/infiniband/{name}");
    let interfaces = interfaces::of_nic(&name);
    let read_wiring = |opened| {
        wiring::read(&name, &interfaces, PortChoice { named: named_port.or(port), opened })
    };
    let (is_active, wiring, rate) = match &access {
        Access::Open(open) => {
            let opened = open.port.as_ref().map(|port| port.number);
            let (wiring, rate) = read_wiring(opened);
            (open.has_active_port, wiring, rate.filter(|_| opened.is_some()))
        }
        // Reading a port's files asks the firmware, which would hang the command too.
        Access::Unresponsive(_) => (true, Default::default(), None),
        _ => {
            let (wiring, rate) = read_wiring(None);
            (wiring.port.logical == Some(LogicalState::Active), wiring, rate)
        }
    };
    let path = PciPath::of_nic(&name);
    Nic {
        identity: identity::of_nic(&name, &path),
        place: place::read(path),
        named_port,
        client_settings: None,
        is_active,
        rate,
        wiring,
        has_default_route: interfaces.iter().any(|interface| interface.carries(routed)),
        driver: NicDriver::name_for(&name),
        driver_version: sysfs::module_version(format!("{folder}/device/driver/module")),
        may_use_large_blocks: NicDriver::may_use_large_blocks(
            &name,
            &diagnosis::kernel::release().unwrap_or_default(),
        ),
        name,
        access,
    }
}

/// `port` is for the NICs that `named` gives no port of their own.
pub fn all(port: Option<u8>, named: &[NicName], deadline: Deadline) -> Result<Vec<Nic>> {
    let ports = named_ports(named);
    let (mut found, warnings) = ask_libibverbs(port, &ports, deadline)?;
    let nodes = VerbsNodes::read();
    for name in sysfs::names_in("/sys/class/infiniband") {
        let warning = warnings.iter().find(|line| line.split([' ', '/']).any(|word| word == name));
        found.entry(name).or_insert_with_key(|name| {
            nodes.obstacle(name).unwrap_or_else(|| Access::Unlisted(warning.cloned()))
        });
    }
    Ok(read_each(found, port, &ports))
}

/// Lists the NICs from sysfs alone. A health check needs no device node, so having none hides nothing.
pub fn unopened(port: Option<u8>, named: &[NicName]) -> Vec<Nic> {
    let nodes = VerbsNodes::read();
    let with_access = |name: String| {
        let access = match nodes.obstacle(&name) {
            Some(Access::NoDeviceNode) if nodes.in_dev.is_empty() => Access::NotOpened,
            Some(obstacle) => obstacle,
            None if nodes.by_nic.is_empty() || nodes.by_nic.contains_key(&name) => {
                Access::NotOpened
            }
            None => Access::Unlisted(None),
        };
        (name, access)
    };
    let found = sysfs::names_in("/sys/class/infiniband").into_iter().map(with_access);
    read_each(found.collect(), port, &named_ports(named))
}

/// The ports that the user has named, by the lower-case names of their NICs.
fn named_ports(named: &[NicName]) -> BTreeMap<String, u8> {
    named.iter().filter_map(|nic| Some((nic.name.to_lowercase(), nic.port?))).collect()
}

fn read_each(
    found: BTreeMap<String, Access>,
    port: Option<u8>,
    ports: &BTreeMap<String, u8>,
) -> Vec<Nic> {
    let routed = interfaces::with_default_route();
    let mut nics = Vec::new();
    for (name, access) in found {
        let named_port = ports.get(&name.to_lowercase()).copied();
        nics.push(read(name, access, named_port, port, &routed));
    }
    nics.sort_by_key(|nic| nic.place.address().map(str::to_owned));
    for function in nics.chunk_by_mut(|one, other| one.place.address() == other.place.address()) {
        let sub_device = function.iter().find(|nic| matches!(nic.access, Access::SubDevice));
        let Some(sub_device) = sub_device else { continue };
        let planes = wiring::planes(&sub_device.name);
        function.iter_mut().for_each(|nic| nic.wiring.members.clone_from(&planes));
    }
    nics
}

/// Gives its NICs and its warnings. A worker that hangs or dies in a NIC is started again without it.
fn ask_libibverbs(
    port: Option<u8>,
    ports: &BTreeMap<String, u8>,
    deadline: Deadline,
) -> Result<(BTreeMap<String, Access>, Vec<String>)> {
    let mut found = BTreeMap::new();
    loop {
        let left_alone = found.keys().cloned().collect();
        let worker = Child::for_job(&Job::ListNics { port, ports: ports.clone(), left_alone })?;
        let ended = worker.run::<Vec<NicProbe>>(Limits::usual(deadline), |_| ())?;
        let at_work = ended.answer.iter().flatten().find(|probe| probe.opened.is_none());
        if let Some((probe, ending)) = at_work.zip(ended.ending.clone()) {
            found.insert(probe.name.clone(), Access::Unresponsive(ending));
            continue;
        }
        let warnings = ended.complaints.clone();
        for NicProbe { name, opened } in ended.into_answer().context("cannot list the NICs")? {
            let opened = opened.context("cannot list the NICs: the list is unfinished")?;
            found.insert(name, opened.map_or_else(Access::CannotOpen, Access::Open));
        }
        return Ok((found, warnings));
    }
}

/// The kernel's verbs nodes, such as `uverbs0`.
struct VerbsNodes {
    by_nic: BTreeMap<String, String>,
    in_dev: Vec<String>,
}

impl VerbsNodes {
    fn read() -> Self {
        const FOLDER: &str = "/sys/class/infiniband_verbs";
        let with_nic = |node| Some((sysfs::read(format!("{FOLDER}/{node}/ibdev"))?, node));
        let by_nic = sysfs::names_in(FOLDER).into_iter().filter_map(with_nic).collect();
        Self { by_nic, in_dev: sysfs::names_in("/dev/infiniband") }
    }

    /// What keeps every program here from opening this NIC, if the nodes show anything.
    fn obstacle(&self, nic: &str) -> Option<Access> {
        if let Some(node) = self.by_nic.get(nic) {
            return (!self.in_dev.contains(node)).then_some(Access::NoDeviceNode);
        }
        let function = PciPath::of_nic(nic).chain.pop()?;
        let is_on_it = |other: &String| PciPath::of_nic(other).chain.last() == Some(&function);
        self.by_nic.keys().any(is_on_it).then_some(Access::SubDevice)
    }
}
