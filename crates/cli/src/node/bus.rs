//! Lists the PCI bus, and finds the places on it where a NIC could be and is not.

use crate::record::{Nic, Vacancies};
use crate::sysfs;
use diagnosis::pci::PciPath;
use std::collections::BTreeSet;
use std::fs;

const DEVICES: &str = "/sys/bus/pci/devices";
const BRIDGE: &str = "0x0604";
const NETWORK_CONTROLLER: &str = "0x02";

pub struct Function {
    pub address: String,
    pub class: String,
}

/// Every physical function.
pub fn functions() -> Vec<Function> {
    let physical = |address: String| {
        let class = sysfs::read(format!("{DEVICES}/{address}/class"))?;
        let function = Function { address, class };
        function.link("physfn").is_none().then_some(function)
    };
    sysfs::names_in(DEVICES).into_iter().filter_map(physical).collect()
}

impl Function {
    pub fn file(&self, name: &str) -> String {
        format!("{DEVICES}/{}/{name}", self.address)
    }

    pub fn link(&self, name: &str) -> Option<String> {
        sysfs::link_target(self.file(name))
    }

    pub fn path(&self) -> PciPath {
        PciPath::of_gpu(Some(&self.address))
    }

    pub fn is_for_graphics_or_compute(&self) -> bool {
        self.class.starts_with("0x03") || self.class.starts_with("0x12")
    }

    pub fn is_passed_through(&self) -> bool {
        self.link("driver").is_some_and(|driver| driver.contains("vfio") || driver == "pci-stub")
    }

    /// The folder of an RDMA device stays, empty, when the device moves to another network namespace.
    fn hides_its_nic(&self) -> bool {
        let entries = fs::read_dir(self.file("infiniband"));
        self.is_passed_through() || entries.is_ok_and(|mut entries| entries.next().is_none())
    }
}

pub fn vacancies(functions: &[Function], nics: &[Nic]) -> Vacancies {
    let paths = Vec::from_iter(functions.iter().map(Function::path));
    let occupied = BTreeSet::from_iter(paths.iter().flat_map(PciPath::bridges));
    let cards = BTreeSet::from_iter(nics.iter().map(Nic::card));
    let mut vacancies = Vacancies::default();
    for (function, path) in functions.iter().zip(&paths) {
        let is_switch_port = function.class.starts_with(BRIDGE) && path.bridges().len() > 1;
        let card = function.address.rsplit_once('.').map_or("", |(card, _)| card);
        if is_switch_port && !occupied.contains(&function.address) {
            vacancies.empty_ports.push(path.clone());
        } else if function.class.starts_with(NETWORK_CONTROLLER) {
            vacancies.hides_nics |= function.hides_its_nic();
            vacancies.bare_functions.extend((!cards.contains(card)).then(|| path.clone()));
        }
    }
    vacancies
}
