//! libibverbs, and the NICs that it or the kernel has.

use super::{identity, place};
use crate::child::Child;
use crate::limits::{Deadline, Limits};
use crate::record::{Access, Libibverbs, Nic, NicName};
use crate::sysfs;
use anyhow::{Context, Result};
use diagnosis::{NicDriver, pci::PciPath};
use jobs::{Job, NicProbe};
use libloading::Library;
use std::collections::BTreeMap;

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

fn read(name: String, access: Access, named_port: Option<u8>) -> Nic {
    let folder = format!("/sys/class/infiniband/{name}");
    let (is_active, port) = match &access {
        Access::Open(open) => (open.has_active_port, open.port.as_ref().map(|port| port.number)),
        // Reading a port's files asks the firmware, which would hang the command too.
        Access::Unresponsive(_) => (true, None),
        _ => {
            let state = sysfs::read(format!("{folder}/ports/1/state"));
            let is_active = state.is_some_and(|state| state.ends_with("ACTIVE"));
            (is_active, is_active.then_some(1))
        }
    };
    let rate = port.and_then(|port| sysfs::read(format!("{folder}/ports/{port}/rate")));
    let path = PciPath::of_nic(&name);
    Nic {
        identity: identity::of_nic(&name, &path),
        place: place::read(path),
        named_port,
        is_active,
        rate: rate.and_then(|rate| rate.split_whitespace().next()?.parse().ok()),
        has_default_route: has_default_route(&format!("{folder}/device/net")),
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
    let ports = named.iter().filter_map(|nic| Some((nic.name.to_lowercase(), nic.port?)));
    let ports = BTreeMap::from_iter(ports);
    let (mut found, warnings) = ask_libibverbs(port, &ports, deadline)?;
    for name in sysfs::names_in("/sys/class/infiniband") {
        let warning = warnings.iter().find(|line| line.split([' ', '/']).any(|word| word == name));
        found.entry(name).or_insert_with_key(|name| match lacks_device_node(name) {
            true => Access::NoDeviceNode,
            false => Access::Unlisted(warning.cloned()),
        });
    }
    let mut nics = Vec::new();
    for (name, access) in found {
        let named_port = ports.get(&name.to_lowercase()).copied();
        nics.push(read(name, access, named_port));
    }
    nics.sort_by_key(|nic| nic.place.address().map(str::to_owned));
    Ok(nics)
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

fn lacks_device_node(nic: &str) -> bool {
    const NODES: &str = "/sys/class/infiniband_verbs";
    let is_its = |node: &String| {
        sysfs::read(format!("{NODES}/{node}/ibdev")).is_some_and(|name| name == nic)
    };
    let node = sysfs::names_in(NODES).into_iter().find(is_its);
    node.is_some_and(|node| !sysfs::names_in("/dev/infiniband").contains(&node))
}

/// `folder` holds the NIC's own interfaces. The route is often on a bond or a VLAN above one of them.
fn has_default_route(folder: &str) -> bool {
    let routes = sysfs::read("/proc/net/route").unwrap_or_default();
    let is_default = |interface: &str| {
        routes.lines().any(|route| route.split_whitespace().take(2).eq([interface, "00000000"]))
    };
    let own = sysfs::names_in(folder).into_iter();
    let mut interfaces: Vec<_> = own.map(|name| (format!("{folder}/{name}"), name)).collect();
    while let Some((folder, name)) = interfaces.pop() {
        if is_default(&name) {
            return true;
        }
        for link in sysfs::names_in(&folder) {
            if let Some(upper) = link.strip_prefix("upper_") {
                interfaces.push((format!("{folder}/{link}"), upper.into()));
            }
        }
    }
    false
}
