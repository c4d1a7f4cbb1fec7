//! What a node has: its devices, its kernel, and the command's environment and limits there.

use super::{BusGpu, Client, Gpu, Nic, Place, Vacancies};
use diagnosis::amdgpu::Amdgpu;
use diagnosis::settings::Settings;
use gpu_memory::Vendor;
use jobs::GpuId;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Environment variables.
pub type Variables = BTreeMap<String, String>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Inventory {
    pub host: Host,
    pub verbs: Result<Libibverbs, String>,
    /// Every NIC that the kernel or libibverbs has, in the order of the PCI bus.
    pub nics: Vec<Nic>,
    /// Why libibverbs could not be asked for its NICs.
    pub nic_listing_error: Option<String>,
    /// The GPUs that a runtime lists.
    pub gpus: Vec<Gpu>,
    /// The GPUs that are on the PCI bus, and that no runtime lists.
    pub unlisted_gpus: Vec<BusGpu>,
    #[serde(default)]
    pub vacancies: Vacancies,
    /// The runtimes that are installed, but give no GPU.
    pub runtime_errors: Vec<(Vendor, String)>,
    /// What the first call of each of those returned.
    #[serde(default)]
    pub runtime_statuses: BTreeMap<Vendor, u32>,
    /// Whether only sysfs and /proc were read, with no library loaded and no device opened.
    #[serde(default)]
    pub is_passive: bool,
    /// Whether the deadline passed during the reading, so that devices may be missing here.
    pub is_cut_off: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub architecture: String,
    pub kernel_release: String,
    /// This tells one boot from every other.
    #[serde(default)]
    pub boot_id: Option<String>,
    /// The name and version of the GPUs' kernel module, if it has a version of its own.
    pub gpu_driver: Option<String>,
    /// The shim's variables, those that hide GPUs, and the clients' fabric settings.
    pub variables: Variables,
    /// What the shim says of each of its variables whose value it ignores.
    pub ignored_settings: Vec<String>,
    /// The clients' settings that their configuration files give.
    #[serde(default)]
    pub configured: BTreeMap<String, Configured>,
    /// What the command's own queue pairs are set up with.
    pub fabric: fabric::Settings,
    /// Those of `fabric` that an option has given, and that no client's therefore replace.
    #[serde(default)]
    pub explicit: Vec<fabric::Setting>,
    /// The clients that the user, or the server's command line, has named.
    #[serde(default)]
    pub clients: Vec<Client>,
    /// The NICs that the server's command line gives its client.
    #[serde(default)]
    pub servers_nics: Vec<String>,
    pub is_in_pod: bool,
    pub is_virtual_machine: bool,
    pub has_iommu_groups: bool,
    pub has_imex_channel: bool,
    /// The bridges on which ACS is known to be on or off.
    pub acs: BTreeMap<String, bool>,
    pub memlock: Option<u64>,
    pub open_file_limit: u64,
    pub peer_memory_drivers: Vec<String>,
    /// Only `doctor` reads this, because listing the kernel's symbols is slow.
    pub has_peer_memory_interface: Option<bool>,
    pub missing_device_nodes: Vec<MissingNodes>,
    /// This is read only if a ROCm GPU is listed.
    pub rocm: Option<RocmHost>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Configured {
    pub value: String,
    pub file: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RocmHost {
    pub amdgpu: Option<Amdgpu>,
    /// The errno, if any, of taking another process's descriptor, or why that could not be tried.
    pub descriptor_sharing: Result<Option<i32>, String>,
    /// The physical GPUs and NICs between which the kernel may forbid peer traffic.
    pub doubtful_paths: BTreeSet<(String, String)>,
}

/// Device nodes of one kind, of which none can be opened.
#[derive(Clone, Serialize, Deserialize)]
pub struct MissingNodes {
    pub paths: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Libibverbs {
    pub path: String,
    pub has_dmabuf: bool,
}

impl Inventory {
    pub fn gpu(&self, id: GpuId) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.probe.id == id)
    }

    pub fn nic(&self, name: &str) -> Option<&Nic> {
        self.nics.iter().find(|nic| nic.name == name)
    }

    pub fn has_gpu_of(&self, vendor: Vendor) -> bool {
        self.gpus.iter().any(|gpu| gpu.probe.id.vendor == vendor)
    }

    /// A GPU of another model than those in use is the console's, or is there for something else.
    pub fn is_like_a_listed_gpu(&self, gpu: &BusGpu) -> bool {
        let has_its_model = |listed: &Gpu| listed.place.model == gpu.place.model;
        gpu.vendor.is_some() && (self.gpus.is_empty() || self.gpus.iter().any(has_its_model))
    }

    /// The place of each physical AMD or NVIDIA GPU, whether or not this process may use it.
    pub fn gpu_places(&self) -> Vec<&Place> {
        let mut listed: Vec<&Gpu> = self.gpus.iter().collect();
        listed.dedup_by_key(|gpu| gpu.device());
        let unlisted = self.unlisted_gpus.iter().filter(|gpu| self.is_like_a_listed_gpu(gpu));
        listed.into_iter().map(|gpu| &gpu.place).chain(unlisted.map(|gpu| &gpu.place)).collect()
    }
}

impl Host {
    pub fn settings(&self) -> Settings {
        // Making sense of the trace's path would read this machine's files.
        let value = |name: &str| self.variables.get(name).filter(|_| name != "DMABUF_SHIM_TRACE");
        Settings::read(&|name| value(name).cloned().unwrap_or_default().into()).0
    }

    /// In a VM, what sysfs says of PCIe links may be false. So may that of a virtual function's own link.
    pub fn knows_pcie_links_of(&self, nic: &Nic) -> bool {
        let own_link = nic.place.links.first().map(|link| &link.device);
        let physical = nic.place.physical_function.as_ref();
        !self.is_virtual_machine && (physical.is_none() || physical == own_link)
    }
}

impl Libibverbs {
    /// The release of rdma-core, from a name such as `libibverbs.so.1.14.44.0`.
    pub fn rdma_core(&self) -> Option<u32> {
        self.path.rsplit_once(".so.")?.1.split('.').nth(2)?.parse().ok()
    }
}
