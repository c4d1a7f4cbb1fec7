//! What the kernel shows of the node's devices, whatever libraries are installed.

use diagnosis::pci;
use gpu_memory::Vendor;
use std::fs;
use std::path::Path;

pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}

/// In Gb/s.
pub fn link_rate(nic: &str, port: u8) -> Option<f64> {
    let rate = fs::read_to_string(format!("/sys/class/infiniband/{nic}/ports/{port}/rate")).ok()?;
    rate.split_whitespace().next()?.parse().ok()
}

pub fn carries_default_route(nic: &str) -> bool {
    let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let is_default = |interface: &String| {
        routes
            .lines()
            .any(|route| route.split_whitespace().take(2).eq([interface.as_str(), "00000000"]))
    };
    names_in(format!("/sys/class/infiniband/{nic}/device/net")).iter().any(is_default)
}

pub struct PciGpu {
    pub address: String,
    pub maker: &'static str,
    /// `None` if the shim does not serve it.
    pub vendor: Option<Vendor>,
}

const MAKERS: [(&str, &str, Option<Vendor>); 10] = [
    ("0x10de", "NVIDIA", Some(Vendor::Cuda)),
    ("0x1002", "AMD", Some(Vendor::Rocm)),
    ("0x8086", "Intel", None),
    ("0x1da3", "Intel Gaudi", None),
    ("0x19e5", "Huawei Ascend", None),
    ("0x1d94", "Hygon", None),
    ("0x1ed5", "Moore Threads", None),
    ("0x9999", "MetaX", None),
    ("0x1e3e", "Iluvatar", None),
    ("0xcabc", "Cambricon", None),
];

pub fn gpus() -> Vec<PciGpu> {
    let identify = |address: String| {
        let place = pci::PciPath { chain: vec![address.clone()] };
        let (class, id) = (place.read("class")?, place.read("vendor")?);
        let &(_, maker, vendor) = MAKERS.iter().find(|(known, ..)| *known == id)?;
        // Another maker's VGA controller is the console of the server or of its CPU.
        let is_console = class.starts_with("0x0300") && vendor.is_none();
        let is_gpu = class.starts_with("0x03") || class.starts_with("0x12");
        (is_gpu && !is_console).then_some(PciGpu { address, maker, vendor })
    };
    names_in("/sys/bus/pci/devices").into_iter().filter_map(identify).collect()
}
