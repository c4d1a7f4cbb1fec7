//! Reads what names a part for a technician or a vendor. None of it needs root.

use crate::record::Identity;
use crate::sysfs;
use diagnosis::pci::PciPath;

pub fn of_nic(name: &str, path: &PciPath) -> Identity {
    let folder = format!("/sys/class/infiniband/{name}");
    let read = |file: &str| sysfs::read(format!("{folder}/{file}")).filter(|text| !text.is_empty());
    let interface = sysfs::names_in(format!("{folder}/device/net")).into_iter().next();
    Identity {
        guid: read("node_guid"),
        mac: interface.and_then(|interface| read(&format!("device/net/{interface}/address"))),
        firmware: read("fw_ver"),
        board: read("board_id").or_else(|| read("hca_type")),
        ..on_the_bus(path)
    }
}

pub fn of_gpu(path: &PciPath) -> Identity {
    let address = path.chain.last();
    let nvidias = address
        .and_then(|address| sysfs::read(format!("/proc/driver/nvidia/gpus/{address}/information")))
        .unwrap_or_default();
    // NVIDIA's driver gives question marks for what it does not know.
    let field = |name: &str| {
        let value = nvidias.lines().find_map(|line| line.strip_prefix(name))?.trim();
        (!value.contains("??")).then(|| value.to_owned())
    };
    Identity {
        uuid: field("GPU UUID:").or_else(|| path.read("unique_id")),
        firmware: field("Video BIOS:").or_else(|| path.read("vbios_version")),
        board: field("Model:").or_else(|| path.read("product_name")),
        ..on_the_bus(path)
    }
}

fn on_the_bus(path: &PciPath) -> Identity {
    let slot = slot(path).or_else(|| path.read("label"));
    Identity { pci_address: path.chain.last().cloned(), slot, ..Identity::default() }
}

/// A slot holds the device itself, or a bridge on its card. Its address has no function.
fn slot(path: &PciPath) -> Option<String> {
    const SLOTS: &str = "/sys/bus/pci/slots";
    let with_address = |name| Some((sysfs::read(format!("{SLOTS}/{name}/address"))?, name));
    let slots = Vec::from_iter(sysfs::names_in(SLOTS).into_iter().filter_map(with_address));
    path.chain.iter().rev().find_map(|device| {
        let (without_function, _) = device.rsplit_once('.')?;
        slots.iter().find(|(address, _)| address == without_function).map(|(_, name)| name.clone())
    })
}
