//! The GPUs that the runtimes list, and those that are only on the PCI bus.

use super::absence::{self, Share};
use super::bus::Function;
use super::inspection::{self, RuntimeError};
use super::{identity, place};
use crate::limits::Deadline;
use crate::record::{Absence, BusGpu, Gpu};
use crate::sysfs;
use diagnosis::{amdgpu, pci::PciPath};
use gpu_memory::Vendor;
use itertools::Itertools;
use jobs::{GpuId, GpuProbe};
use std::collections::BTreeMap;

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

fn read(probe: GpuProbe) -> Gpu {
    let path = PciPath::of_gpu(probe.pci_address.as_deref());
    Gpu {
        probe,
        identity: identity::of_gpu(&path),
        largest_bar: path.largest_bar(),
        is_apu: amdgpu::keeps_buffers_in_system_ram(&path),
        is_unprobed: false,
        place: place::read(path),
    }
}

#[derive(Default)]
pub struct Listed {
    pub gpus: Vec<Gpu>,
    /// The error of each installed runtime that gives no GPU, and the status of its call.
    pub errors: Vec<(Vendor, String)>,
    pub statuses: BTreeMap<Vendor, u32>,
}

pub fn listed(deadline: Deadline) -> Listed {
    let mut listed = Listed::default();
    for vendor in Vendor::ALL {
        match inspection::gpus(vendor, deadline) {
            Some(Ok(found)) if found.is_empty() => {
                listed.errors.push((vendor, format!("the {vendor} runtime sees no GPU")))
            }
            Some(Ok(found)) => listed.gpus.extend(found.into_iter().map(read)),
            Some(Err(RuntimeError { message, status })) => {
                listed
                    .errors
                    .push((vendor, format!("the {vendor} runtime does not start: {message}")));
                listed.statuses.extend(status.map(|status| (vendor, status)));
            }
            None => {}
        }
    }
    listed
}

/// Without this, a GPU with no `driver` link may only be in a sysfs that has none at all.
fn shows_drivers(functions: &[Function]) -> bool {
    let is_bound = |function: &Function| function.link("driver").is_some();
    functions.iter().filter(|function| function.is_for_graphics_or_compute()).any(is_bound)
        || sysfs::names_in("/sys/bus/pci/drivers").iter().any(|driver| driver == "pcieport")
}

/// The function as a GPU, if it is one.
fn on_the_bus(function: &Function) -> Option<BusGpu> {
    if !function.is_for_graphics_or_compute() {
        return None;
    }
    let id = sysfs::read(function.file("vendor"))?;
    let &(_, maker, vendor) = MAKERS.iter().find(|(known, ..)| *known == id)?;
    // Another maker's VGA controller is the console of the server or of its CPU.
    let is_console = function.class.starts_with("0x0300") && vendor.is_none();
    (!is_console).then(|| BusGpu {
        address: function.address.clone(),
        maker: maker.into(),
        vendor,
        place: place::read(function.path()),
        absence: None,
    })
}

/// `is_confined` tells that the process is known to have only some of the node's devices.
pub fn unlisted(functions: &[Function], listed: &[Gpu], is_confined: bool) -> Vec<BusGpu> {
    let is_listed = |function: &&Function| {
        listed.iter().any(|gpu| gpu.place.address() == Some(&function.address))
    };
    let shows_drivers = shows_drivers(functions);
    let share = |vendor| {
        let listed = listed.iter().filter(|gpu| gpu.probe.id.vendor == vendor).count();
        Share { vendor, listed, is_confined, shows_drivers }
    };
    let examine = |function| {
        let gpu = on_the_bus(function)?;
        let absence = gpu.vendor.map(|vendor| absence::of(function, &share(vendor)));
        Some(BusGpu { absence, ..gpu })
    };
    functions.iter().filter(|function| !is_listed(function)).filter_map(examine).collect()
}

/// Takes each GPU of the commonest model that the bus shows nothing against for one that works, and
/// gives those and then the others.
pub fn unprobed(functions: &[Function]) -> (Vec<Gpu>, Vec<BusGpu>) {
    let found = functions.iter().filter_map(|function| Some((function, on_the_bus(function)?)));
    let found = Vec::from_iter(found);
    let served = found.iter().filter(|(_, gpu)| gpu.vendor.is_some());
    let models = served.map(|(_, gpu)| gpu.place.model).counts();
    let usual_model = models.into_iter().max_by_key(|&(model, count)| (count, model));
    let shows_drivers = shows_drivers(functions);

    let mut working = Vec::new();
    let mut others = Vec::new();
    for (function, gpu) in found {
        let absence = absence::on_the_bus(function, shows_drivers);
        let is_usual = usual_model.is_some_and(|(model, _)| model == gpu.place.model);
        match gpu.vendor.filter(|_| absence.is_none() && is_usual) {
            Some(vendor) => working.push(Gpu {
                is_unprobed: true,
                ..read(GpuProbe {
                    pci_address: Some(gpu.address),
                    // Only the runtime can tell, and NVIDIA's Arm servers are coherent.
                    is_coherent: cfg!(target_arch = "aarch64") && vendor == Vendor::Cuda,
                    ..GpuProbe::untried(GpuId { vendor, index: working.len() as u32 })
                })
            }),
            None => others.push(BusGpu { absence: absence.or(Some(Absence::OtherModel)), ..gpu }),
        }
    }
    (working, others)
}
