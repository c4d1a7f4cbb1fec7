//! The kernel, the container and this process's limits.

use super::{client_files, inspection};
use crate::clients;
use crate::limits::Deadline;
use crate::record::{Gpu, Host, MissingNodes, Nic, RocmHost, Variables};
use crate::sysfs::{self, names_in};
use diagnosis::amdgpu::Amdgpu;
use diagnosis::settings::Settings;
use diagnosis::{kernel, memlock, p2pdma, pci};
use gpu_memory::Vendor;
use rustix::process::{Resource, getrlimit};
use std::collections::BTreeSet;
use std::env;
use std::fs::File;
use std::io::{BufRead, BufReader};

pub fn read(gpus: &[Gpu], nics: &[Nic], fabric: fabric::Settings, deadline: Deadline) -> Host {
    let has = |vendor| gpus.iter().any(|gpu| gpu.probe.id.vendor == vendor);
    let places = gpus.iter().map(|gpu| &gpu.place).chain(nics.iter().map(|nic| &nic.place));
    let bridges: BTreeSet<&String> = places.flat_map(|place| place.path.bridges()).collect();
    let with_acs = |bridge: &String| Some((bridge.clone(), pci::redirects_peer_traffic(bridge)?));
    Host {
        variables: variables(),
        configured: client_files::read(has(Vendor::Rocm)),
        ignored_settings: Settings::from_environment().1,
        fabric,
        has_iommu_groups: !names_in("/sys/kernel/iommu_groups").is_empty(),
        has_imex_channel: !names_in("/dev/nvidia-caps-imex-channels").is_empty(),
        acs: bridges.into_iter().filter_map(with_acs).collect(),
        memlock: memlock::limit(),
        open_file_limit: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        peer_memory_drivers: peer_memory_drivers(),
        has_peer_memory_interface: None,
        missing_device_nodes: missing_device_nodes(|vendor| gpus.is_empty() || has(vendor)),
        rocm: has(Vendor::Rocm).then(|| rocm(gpus, nics, deadline)),
        ..read_kernel()
    }
}

/// The part that holds for every process of the node.
pub fn read_kernel() -> Host {
    Host {
        name: diagnosis::host_name(),
        architecture: env::consts::ARCH.into(),
        kernel_release: kernel::release().unwrap_or_default(),
        boot_id: sysfs::read("/proc/sys/kernel/random/boot_id"),
        gpu_driver: ["nvidia", "amdgpu"]
            .into_iter()
            .find_map(|name| sysfs::module_version(format!("/sys/module/{name}"))),
        is_in_pod: diagnosis::cures::is_in_pod(),
        is_virtual_machine: is_virtual_machine(),
        ..Host::default()
    }
}

/// Only the first CPU's entry is read, since the kernel takes a while over each.
fn is_virtual_machine() -> bool {
    let Ok(file) = File::open("/proc/cpuinfo") else { return false };
    let mut entry =
        BufReader::new(file).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    entry.any(|line| line.contains(" hypervisor"))
}

pub fn has_peer_memory_interface() -> bool {
    mentions("/proc/kallsyms", " ib_register_peer_memory_client")
}

/// A record is sent with bug reports, so it takes no variable that might hold a secret.
fn variables() -> Variables {
    let mut variables = Variables::new();
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy();
        let limits_gpus = Vendor::ALL.iter().any(|it| it.visibility_variables().contains(&&*name));
        if name.starts_with("DMABUF_SHIM_") || limits_gpus || clients::reads(&name) {
            variables.insert(name.into(), value.to_string_lossy().into());
        }
    }
    variables
}

fn rocm(gpus: &[Gpu], nics: &[Nic], deadline: Deadline) -> RocmHost {
    let mut devices: Vec<_> =
        gpus.iter().filter(|gpu| gpu.probe.id.vendor == Vendor::Rocm).collect();
    devices.dedup_by_key(|gpu| gpu.device());
    let mut doubtful_paths = BTreeSet::new();
    for gpu in devices {
        let doubtful =
            nics.iter().filter(|nic| p2pdma::may_be_forbidden(&gpu.place.path, &nic.place.path));
        doubtful_paths.extend(doubtful.map(|nic| (gpu.device(), nic.name.clone())));
    }
    let descriptor_sharing =
        inspection::descriptor_sharing(deadline).map_err(|error| error.to_string());
    RocmHost { amdgpu: Amdgpu::read().ok(), descriptor_sharing, doubtful_paths }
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
    let mut kinds = vec![nodes_of("infiniband_verbs", "uverbs", "infiniband")];
    if may_have(Vendor::Rocm) && is_readable("/sys/class/kfd/kfd") {
        kinds.extend([vec!["/dev/kfd".into()], nodes_of("drm", "renderD", "dri")]);
    }
    if may_have(Vendor::Cuda) && is_readable("/sys/module/nvidia") {
        kinds.extend(["/dev/nvidiactl", "/dev/nvidia-uvm"].map(|node| vec![node.into()]));
    }
    // A container is often given only some devices of a kind, on purpose.
    let can_open = |path: &String| File::options().read(true).write(true).open(path).is_ok();
    kinds.retain(|paths| !paths.is_empty() && !paths.iter().any(can_open));
    kinds.into_iter().map(|paths| MissingNodes { paths }).collect()
}

fn peer_memory_drivers() -> Vec<String> {
    let lists = ["/sys/kernel/mm/memory_peers", "/sys/kernel/memory_peers", "/sys/memory_peers"];
    let modules = ["nvidia_peermem", "nv_peer_mem", "efa_nv_peermem", "amdp2p"].into_iter();
    let loaded = modules.filter(|module| is_readable(&format!("/sys/module/{module}")));
    lists.into_iter().flat_map(names_in).chain(loaded.map(String::from)).collect()
}
