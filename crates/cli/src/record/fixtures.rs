//! Inventories that are built by hand, for the tests of planning and judging.

use super::{
    Absence, Access, BusGpu, Gpu, Host, Identity, Inventory, Lanes, Libibverbs, Nic, PcieLink,
    Place, Wiring,
};
use diagnosis::pci::PciPath;
use fabric::{Abilities, Port};
use gpu_memory::Vendor;
use jobs::{GpuId, GpuProbe, OpenNic};

pub const CONNECTX_7: u32 = 0x1021;
pub const CONNECTX_6: u32 = 0x101d;

/// A place under the PCIe switch of this number, or with no number, on a flat bus.
fn place(switch: Option<usize>, address: String, model: u32) -> Place {
    let lanes = Lanes { width: 16, speed: 32.0 };
    let link = PcieLink { device: address.clone(), trained: lanes, capable: lanes };
    let mut chain = vec!["pci0000:00".into()];
    if let Some(switch) = switch {
        chain.extend([
            format!("root port {switch}"),
            format!("switch {switch}"),
            format!("port of {address}"),
        ]);
    }
    chain.push(address);
    let links = Vec::from_iter(switch.map(|_| link));
    Place { path: PciPath { chain }, model: Some((0x15b3, model)), links, ..Place::default() }
}

impl Inventory {
    pub fn empty() -> Self {
        Self {
            host: Host { open_file_limit: 1 << 20, ..Host::default() },
            verbs: Ok(Libibverbs { path: "libibverbs.so.1".into(), has_dmabuf: true }),
            nics: Vec::new(),
            nic_listing_error: None,
            gpus: Vec::new(),
            unlisted_gpus: Vec::new(),
            runtime_errors: Vec::new(),
            runtime_statuses: Default::default(),
            vacancies: Default::default(),
            is_passive: false,
            is_cut_off: false,
        }
    }

    /// Each GPU has a switch of its own, with the card `rN`, unless the bus is flat.
    pub fn with_rails(count: usize, is_flat: bool) -> Self {
        let mut node = Self::empty();
        for index in 0..count {
            node.add_gpu((!is_flat).then_some(index));
            node.add_nic(&format!("r{index}"), (!is_flat).then_some(index), CONNECTX_7);
        }
        node
    }

    pub fn add_gpu(&mut self, switch: Option<usize>) {
        let index = self.gpus.len() as u32;
        let probe = GpuProbe::untried(GpuId { vendor: Vendor::Cuda, index });
        let place = place(switch, format!("gpu{index}.0"), 0);
        self.gpus.push(Gpu {
            probe,
            place,
            identity: Identity::default(),
            largest_bar: None,
            is_apu: false,
            is_unprobed: false,
        });
    }

    /// A name such as `r0.1` is the second port of the card `r0`.
    pub fn add_nic(&mut self, name: &str, switch: Option<usize>, model: u32) -> &mut Nic {
        let open = OpenNic {
            has_active_port: true,
            port: Some(Port { number: 1, is_active: true, mtu: 4096, ..Port::default() }),
            max_mr_size: u64::MAX,
            has_atomics: true,
            abilities: Abilities::RC,
            dmabuf_probe_errno: libc::EBADF,
            queues: None,
        };
        let address = if name.contains('.') { name.into() } else { format!("{name}.0") };
        self.nics.push(Nic {
            name: name.into(),
            place: place(switch, address, model),
            identity: Identity::default(),
            access: Access::Open(open),
            named_port: None,
            client_settings: None,
            is_active: true,
            rate: Some(400.0),
            wiring: Wiring::default(),
            has_default_route: false,
            driver: None,
            driver_version: None,
            may_use_large_blocks: true,
        });
        self.nic_mut(name)
    }

    pub fn nic_mut(&mut self, name: &str) -> &mut Nic {
        self.nics.iter_mut().find(|nic| nic.name == name).unwrap()
    }

    /// Leaves the GPU on the bus, and takes it from the runtime.
    pub fn hide_gpu(&mut self, index: usize) {
        let gpu = self.gpus.remove(index);
        let address = gpu.device();
        let vendor = Some(Vendor::Cuda);
        self.unlisted_gpus.push(BusGpu {
            address,
            maker: "NVIDIA".into(),
            vendor,
            place: gpu.place,
            absence: Some(Absence::Withheld),
        });
    }
}

impl Nic {
    pub fn go_down(&mut self) {
        self.is_active = false;
        self.rate = None;
    }
}
