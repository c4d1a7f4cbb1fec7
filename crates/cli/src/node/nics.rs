//! libibverbs, and the NICs that it or the kernel has.

use super::{Place, inspection};
use crate::child::Child;
use crate::sysfs;
use anyhow::{Context, Result};
use diagnosis::{NicDriver, pci::PciPath};
use fabric::{Abilities, Gid, Port, TransportKind};
use jobs::{Job, NicProbe, OpenNic};
use libloading::Library;

pub struct Libibverbs {
    pub path: String,
    pub has_dmabuf: bool,
}

impl Libibverbs {
    /// The release of rdma-core, from a name such as `libibverbs.so.1.14.44.0`.
    pub fn rdma_core(&self) -> Option<u32> {
        self.path.rsplit_once(".so.")?.1.split('.').nth(2)?.parse().ok()
    }
}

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

pub struct Nic {
    pub name: String,
    pub place: Place,
    pub access: Access,
    pub is_active: bool,
    /// The rate at which the port has trained, in Gb/s.
    pub rate: Option<f64>,
    pub has_default_route: bool,
    pub driver: Option<&'static NicDriver>,
    /// The name and version of the NIC's kernel module, if it has a version of its own.
    pub driver_version: Option<String>,
    pub may_use_large_blocks: bool,
}

pub enum Access {
    Open(OpenNic),
    CannotOpen(String),
    /// Only the kernel has the NIC. This holds libibverbs's warning about it, if there was one.
    Unlisted(Option<String>),
    /// The NIC's node is not in `/dev/infiniband`, as in a container that was not given it.
    NoDeviceNode,
}

impl Nic {
    fn read(name: String, access: Access) -> Self {
        let folder = format!("/sys/class/infiniband/{name}");
        let (is_active, port) = match &access {
            Access::Open(open) => {
                (open.has_active_port, open.port.as_ref().map(|port| port.number))
            }
            _ => {
                let state = sysfs::read(format!("{folder}/ports/1/state"));
                let is_active = state.is_some_and(|state| state.ends_with("ACTIVE"));
                (is_active, is_active.then_some(1))
            }
        };
        let rate = port.and_then(|port| sysfs::read(format!("{folder}/ports/{port}/rate")));
        Self {
            place: Place::read(PciPath::of_nic(&name)),
            is_active,
            rate: rate.and_then(|rate| rate.split_whitespace().next()?.parse().ok()),
            has_default_route: has_default_route(&format!("{folder}/device/net")),
            driver: NicDriver::of(&name),
            driver_version: sysfs::module_version(format!("{folder}/device/driver/module")),
            may_use_large_blocks: NicDriver::may_use_large_blocks(
                &name,
                &diagnosis::kernel::release().unwrap_or_default(),
            ),
            name,
            access,
        }
    }

    pub fn can_be_tried(&self) -> bool {
        self.is_active && matches!(self.access, Access::Open(_))
    }

    fn opened(&self) -> Option<&OpenNic> {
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
    pub fn gid(&self, settings: &fabric::Settings) -> Option<Gid> {
        self.port()?.gid(settings).ok()?
    }

    pub fn abilities(&self) -> Option<Abilities> {
        Some(self.opened()?.abilities)
    }

    pub fn transport(&self) -> Option<TransportKind> {
        self.abilities()?.transport
    }

    /// The card's name, and this port's PCI function on it. A virtual function is a card of its own.
    pub fn card_and_function(&self) -> (&str, &str) {
        let address = self.place.address().filter(|_| self.place.physical_function.is_none());
        address.and_then(|address| address.rsplit_once('.')).unwrap_or((&self.name, "0"))
    }

    pub fn card(&self) -> &str {
        self.card_and_function().0
    }
}

pub fn all(port: Option<u8>) -> Result<Vec<Nic>> {
    let ended = Child::for_job(&Job::ListNics { port })?.run(inspection::LIMIT, |_| ())?;
    let warnings = ended.complaints.clone();
    let listed: Vec<NicProbe> = ended.into_answer().context("cannot list the NICs")?;
    let mut nics = Vec::new();
    for NicProbe { name, opened } in listed {
        nics.push(Nic::read(name, opened.map_or_else(Access::CannotOpen, Access::Open)));
    }
    for name in sysfs::names_in("/sys/class/infiniband") {
        if nics.iter().all(|nic| nic.name != name) {
            let warning =
                warnings.iter().find(|line| line.split([' ', '/']).any(|word| word == name));
            let access = if lacks_device_node(&name) {
                Access::NoDeviceNode
            } else {
                Access::Unlisted(warning.cloned())
            };
            nics.push(Nic::read(name, access));
        }
    }
    nics.sort_by_key(|nic| (nic.place.address().map(str::to_owned), nic.name.clone()));
    Ok(nics)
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
