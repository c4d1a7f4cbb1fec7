//! Finds out why a runtime does not list a GPU that is on the bus.

use super::bus::Function;
use crate::record::Absence;
use crate::sysfs;
use gpu_memory::Vendor;
use std::env;
use std::fs::File;
use std::io::{ErrorKind, Read};

const MOST_NVIDIA_NODES: usize = 64;

/// What this process has of one vendor's GPUs.
pub struct Share {
    pub vendor: Vendor,
    /// How many the runtime lists.
    pub listed: usize,
    /// Whether anything else shows that the process was given only some of the node's devices.
    pub is_confined: bool,
    /// Whether sysfs shows which drivers are bound.
    pub shows_drivers: bool,
}

pub fn of(gpu: &Function, share: &Share) -> Absence {
    if let Some(absence) = on_the_bus(gpu, share.shows_drivers) {
        absence
    } else if let Some(variable) = share.hiding_variable() {
        Absence::Variable(variable.into())
    } else if share.vendor == Vendor::Cuda && has_mig_instances() {
        Absence::Mig
    } else if share.lacks_device_nodes() {
        Absence::Withheld
    } else {
        Absence::Unexplained
    }
}

/// What keeps every process from using this GPU, if sysfs shows anything.
pub fn on_the_bus(gpu: &Function, shows_drivers: bool) -> Option<Absence> {
    if has_fallen_off(gpu) {
        Some(Absence::FallenOff)
    } else if gpu.is_passed_through() {
        Some(Absence::PassedThrough)
    } else {
        (shows_drivers && gpu.link("driver").is_none()).then_some(Absence::NoDriver)
    }
}

/// sysfs keeps the ids of a device that has gone, but reads its configuration space from the bus.
fn has_fallen_off(gpu: &Function) -> bool {
    let mut vendor_id = [0; 2];
    let read = File::open(gpu.file("config")).and_then(|mut file| file.read_exact(&mut vendor_id));
    read.is_ok() && vendor_id == [0xff; 2]
}

fn has_mig_instances() -> bool {
    const FOLDER: &str = "/proc/driver/nvidia/capabilities";
    let has_instance = |gpu: &String| !sysfs::names_in(format!("{FOLDER}/{gpu}/mig")).is_empty();
    sysfs::names_in(FOLDER).iter().filter(|name| name.starts_with("gpu")).any(has_instance)
}

impl Share {
    /// A variable that names more GPUs than the runtime lists does not explain the rest.
    fn hiding_variable(&self) -> Option<&'static str> {
        let hides = |value: String| {
            let named = value.split(',').filter(|item| !item.trim().is_empty()).count();
            !value.trim().eq_ignore_ascii_case("all") && named <= self.listed.max(1)
        };
        self.vendor
            .visibility_variables()
            .iter()
            .copied()
            .find(|variable| env::var(variable).is_ok_and(hides))
    }

    /// A container lacks the nodes of the GPUs that it was not given, and a cgroup forbids them. Any
    /// other error is that of a GPU which was given, and is broken.
    fn lacks_device_nodes(&self) -> bool {
        let nodes: Vec<_> = match self.vendor {
            Vendor::Cuda => (0..MOST_NVIDIA_NODES).map(|n| format!("/dev/nvidia{n}")).collect(),
            Vendor::Rocm => {
                let names = sysfs::names_in("/dev/dri").into_iter();
                let render_nodes = names.filter(|name| name.starts_with("renderD"));
                render_nodes.map(|name| format!("/dev/dri/{name}")).collect()
            }
        };
        let is_given = |path: &&String| {
            let error = File::options().read(true).write(true).open(path).err();
            let kind = error.map(|error| error.kind());
            !matches!(kind, Some(ErrorKind::NotFound | ErrorKind::PermissionDenied))
        };
        let given = nodes.iter().filter(is_given).count();
        given <= self.listed && (given > 0 || self.is_confined)
    }
}
