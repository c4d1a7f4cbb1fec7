//! Reads error counters. Only the rails' are read: on a restricted function, each read fails and writes
//! an error to the kernel's log.

use super::interfaces::{self, Interface};
use crate::plan::Plan;
use crate::record::{
    Access, CounterKind, Counters, DeviceCounters, NodeCounters, NodeRecord, Place,
};
use crate::{parallel, sysfs};
use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

type Values = BTreeMap<String, u64>;

/// Gives the totals of each rail and GPU.
pub fn read(plan: &Plan) -> NodeCounters {
    // The firmware answers each read, so a NIC that hangs would hang the command too.
    let rails = plan
        .rails
        .iter()
        .filter(|nic| plan.is_rail(nic) && !matches!(nic.access, Access::Unresponsive(_)));
    let of_rails = rails.map(|nic| (nic.name.clone(), of_rail(&nic.name, &nic.place)));
    let of_gpus = plan.gpus.iter().map(|gpu| (gpu.name(), of_pcie(&gpu.place)));
    let with_no_rise =
        |(name, totals)| (name, DeviceCounters { totals, rise: Counters::default() });
    of_rails.chain(of_gpus).map(with_no_rise).collect()
}

/// What a rail's or a GPU's counters have added since the node's record began.
pub fn rise(node: &NodeRecord, device: &str) -> Counters {
    let inventory = &node.inventory;
    let Some(start) = node.counters.get(device) else { return Counters::default() };
    let gpu = inventory.gpus.iter().find(|gpu| gpu.name() == device);
    let now = match inventory.nic(device) {
        Some(nic) if node.has_hung_on(device) => of_pcie(&nic.place),
        Some(nic) => of_rail(device, &nic.place),
        None => gpu.map(|gpu| of_pcie(&gpu.place)).unwrap_or_default(),
    };
    now.since(&start.totals)
}

/// Reads the NICs' counters twice, this far apart. A name that is no NIC's here gets no counters.
pub fn watch(nics: Vec<String>, time: Duration) -> NodeCounters {
    let present = sysfs::names_in("/sys/class/infiniband");
    let read = |nic: &String| if present.contains(nic) { of_nic(nic) } else { Counters::default() };
    let read_all = || parallel::map(nics.iter().collect(), read);
    let start = Instant::now();
    let before = read_all();
    if before.iter().any(|totals| !totals.is_empty()) {
        thread::sleep(time.saturating_sub(start.elapsed()));
    }
    let with_rise =
        |(totals, now): (Counters, Counters)| DeviceCounters { rise: now.since(&totals), totals };
    nics.iter().cloned().zip(before.into_iter().zip(read_all()).map(with_rise)).collect()
}

fn of_rail(nic: &str, place: &Place) -> Counters {
    let mut counters = of_nic(nic);
    counters.0.extend(of_pcie(place).0);
    counters
}

/// The counters of a NIC's ports and interfaces.
fn of_nic(nic: &str) -> Counters {
    let mut counters = Counters::default();
    let ports = format!("/sys/class/infiniband/{nic}/ports");
    for port in sysfs::names_in(&ports) {
        let folders = ["counters", "hw_counters"].map(|folder| format!("{ports}/{port}/{folder}"));
        add(&mut counters, format!("port {port}"), folders.iter().flat_map(|it| in_folder(it)));
    }
    let own = interfaces::of_nic(nic);
    for interface in own.iter().find_map(Interface::bond).map_or(own, |bond| bond.members) {
        let value = |(folder, name): (&str, &str)| {
            Some((name.to_owned(), interface.read(&format!("{folder}/{name}"))?.parse().ok()?))
        };
        let files = [(".", "carrier_down_count"), ("bonding_slave", "link_failure_count")];
        add(&mut counters, interface.name.clone(), files.into_iter().filter_map(value));
    }
    counters
}

/// The receiving end of a link counts its errors, so the bridges are read too.
fn of_pcie(place: &Place) -> Counters {
    let mut counters = Counters::default();
    for address in place.path.bridges().iter().map(String::as_str).chain(place.physical_address()) {
        let read = |file: &str| sysfs::read(format!("/sys/bus/pci/devices/{address}/{file}"));
        let total = |file| {
            let text = read(file)?;
            let (name, value) = text.lines().last()?.split_once(' ')?;
            Some((name.to_owned(), value.parse().ok()?))
        };
        let totals = ["aer_dev_correctable", "aer_dev_nonfatal", "aer_dev_fatal"].map(total);
        const REPLAYS: &str = "pcie_replay_count";
        let replays = read(REPLAYS).and_then(|count| Some((REPLAYS.into(), count.parse().ok()?)));
        let holder = format!("{} {address}", Counters::PCI);
        add(&mut counters, holder, totals.into_iter().chain([replays]).flatten());
    }
    counters
}

/// It stops at the first file that cannot be read, since the others would only fill the kernel's log.
fn in_folder(folder: &str) -> Values {
    let names = sysfs::names_in(folder).into_iter().filter(|name| CounterKind::of(name).is_some());
    let texts = names.map_while(|name| Some((sysfs::read(format!("{folder}/{name}"))?, name)));
    let values = texts.filter_map(|(text, name)| Some((name, text.parse().ok()?)));
    // ionic gives this for a value that it cannot decode.
    values.filter(|(_, value)| *value != u64::MAX).collect()
}

fn add(counters: &mut Counters, holder: String, values: impl Iterator<Item = (String, u64)>) {
    let mut values = Values::from_iter(values);
    if !values.is_empty() {
        values.retain(|_, value| *value > 0);
        counters.0.insert(holder, values);
    }
}
