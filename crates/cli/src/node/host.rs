//! The kernel, the container and this process's limits.

use super::{ClientSetting, Gpu, Nic, inspection};
use crate::clients;
use crate::sysfs::{self, names_in};
use diagnosis::amdgpu::Amdgpu;
use diagnosis::settings::Settings;
use diagnosis::{Errno, kernel, memlock, p2pdma, pci};
use gpu_memory::Vendor;
use rustix::process::{Resource, getrlimit};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::LazyLock;

#[derive(Default)]
pub struct Host {
    pub name: String,
    pub kernel_release: String,
    /// The name and version of the GPUs' kernel module, if it has a version of its own.
    pub gpu_driver: Option<String>,
    pub settings: Settings,
    /// A complaint about each of the shim's variables whose value is ignored.
    pub ignored_settings: Vec<String>,
    /// What the command's own queue pairs are set up with.
    pub fabric: fabric::Settings,
    pub client_settings: Vec<ClientSetting>,
    pub is_in_pod: bool,
    pub is_virtual_machine: bool,
    pub has_iommu_groups: bool,
    pub has_imex_channel: bool,
    /// The bridges on which ACS is known to be on or off.
    pub acs: BTreeMap<String, bool>,
    pub memlock: Option<u64>,
    pub open_file_limit: u64,
    pub peer_memory_drivers: Vec<String>,
    /// This is read at its first use, because listing the kernel's symbols is slow.
    pub has_peer_memory_interface: LazyLock<bool>,
    pub missing_device_nodes: Vec<MissingNodes>,
    /// This is read only if a ROCm GPU is listed.
    pub rocm: Option<RocmHost>,
}

pub struct RocmHost {
    pub amdgpu: Option<Amdgpu>,
    pub descriptor_sharing: Result<Result<(), Errno>, String>,
    /// The physical GPUs and NICs between which the kernel may forbid peer traffic.
    pub doubtful_paths: BTreeSet<(String, String)>,
}

/// Device nodes of one kind, of which none can be opened.
pub struct MissingNodes {
    pub paths: Vec<String>,
    /// The option that gives them to a container.
    pub option: &'static str,
}

impl Host {
    pub fn read(gpus: &[Gpu], nics: &[Nic], fabric: fabric::Settings) -> Self {
        let has = |vendor| gpus.iter().any(|gpu| gpu.probe.id.vendor == vendor);
        let places = gpus.iter().map(|gpu| &gpu.place).chain(nics.iter().map(|nic| &nic.place));
        let bridges: BTreeSet<&String> = places.flat_map(|place| place.path.bridges()).collect();
        let with_acs =
            |bridge: &String| Some((bridge.clone(), pci::redirects_peer_traffic(bridge)?));
        let (settings, ignored_settings) = Settings::from_environment();
        Self {
            name: diagnosis::host_name(),
            kernel_release: kernel::release().unwrap_or_default(),
            gpu_driver: ["nvidia", "amdgpu"]
                .into_iter()
                .find_map(|name| sysfs::module_version(format!("/sys/module/{name}"))),
            settings,
            ignored_settings,
            fabric,
            client_settings: clients::read(),
            is_in_pod: diagnosis::cures::is_in_pod(),
            is_virtual_machine: mentions("/proc/cpuinfo", " hypervisor"),
            has_iommu_groups: !names_in("/sys/kernel/iommu_groups").is_empty(),
            has_imex_channel: !names_in("/dev/nvidia-caps-imex-channels").is_empty(),
            acs: bridges.into_iter().filter_map(with_acs).collect(),
            memlock: memlock::limit(),
            open_file_limit: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
            peer_memory_drivers: peer_memory_drivers(),
            has_peer_memory_interface: LazyLock::new(|| {
                mentions("/proc/kallsyms", " ib_register_peer_memory_client")
            }),
            missing_device_nodes: missing_device_nodes(|vendor| gpus.is_empty() || has(vendor)),
            rocm: has(Vendor::Rocm).then(|| RocmHost::read(gpus, nics)),
        }
    }

    /// In a VM or on a virtual function, what sysfs says of PCIe links may be false.
    pub fn knows_pcie_links_of(&self, nic: &Nic) -> bool {
        !self.is_virtual_machine && nic.place.physical_function.is_none()
    }
}

impl RocmHost {
    fn read(gpus: &[Gpu], nics: &[Nic]) -> Self {
        let mut devices: Vec<_> =
            gpus.iter().filter(|gpu| gpu.probe.id.vendor == Vendor::Rocm).collect();
        devices.dedup_by_key(|gpu| gpu.device());
        let mut doubtful_paths = BTreeSet::new();
        for gpu in devices {
            let doubtful = nics
                .iter()
                .filter(|nic| p2pdma::may_be_forbidden(&gpu.place.path, &nic.place.path));
            doubtful_paths.extend(doubtful.map(|nic| (gpu.device(), nic.name.clone())));
        }
        let descriptor_sharing =
            inspection::descriptor_sharing().map_err(|error| error.to_string());
        Self { amdgpu: Amdgpu::read().ok(), descriptor_sharing, doubtful_paths }
    }
}

fn mentions(path: &str, word: &str) -> bool {
    sysfs::read(path).is_some_and(|text| text.contains(word))
}

fn is_readable(path: &str) -> bool {
    File::open(path).is_ok()
}

/// A container sees the host's sysfs, so a driver there with no node here was not passed in.
fn missing_device_nodes(may_have: impl Fn(Vendor) -> bool) -> Vec<MissingNodes> {
    let nodes_of = |class, prefix, folder| -> Vec<String> {
        let names = names_in(format!("/sys/class/{class}")).into_iter();
        names
            .filter(|name| name.starts_with(prefix))
            .map(|name| format!("/dev/{folder}/{name}"))
            .collect()
    };
    let mut kinds =
        vec![(nodes_of("infiniband_verbs", "uverbs", "infiniband"), "--device /dev/infiniband")];
    if may_have(Vendor::Rocm) && is_readable("/sys/class/kfd/kfd") {
        kinds.push((vec!["/dev/kfd".into()], "--device /dev/kfd --group-add video"));
        kinds.push((nodes_of("drm", "renderD", "dri"), "--device /dev/dri --group-add render"));
    }
    if may_have(Vendor::Cuda) && is_readable("/sys/module/nvidia") {
        kinds.extend(
            ["/dev/nvidiactl", "/dev/nvidia-uvm"].map(|node| (vec![node.into()], "--gpus all")),
        );
    }
    // A container is often given only some devices of a kind, on purpose.
    let can_open = |path: &String| File::options().read(true).write(true).open(path).is_ok();
    kinds.retain(|(paths, _)| !paths.is_empty() && !paths.iter().any(can_open));
    kinds.into_iter().map(|(paths, option)| MissingNodes { paths, option }).collect()
}

fn peer_memory_drivers() -> Vec<String> {
    let lists = ["/sys/kernel/mm/memory_peers", "/sys/kernel/memory_peers", "/sys/memory_peers"];
    let modules = ["nvidia_peermem", "nv_peer_mem", "efa_nv_peermem", "amdp2p"].into_iter();
    let loaded = modules.filter(|module| is_readable(&format!("/sys/module/{module}")));
    lists.into_iter().flat_map(names_in).chain(loaded.map(String::from)).collect()
}
