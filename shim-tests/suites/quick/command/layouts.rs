//! Whole nodes on the mock host. The mock GPUs keep their own PCI addresses, so a layout copies the
//! shape of a real node: which devices share a switch, and their models, rates and links.

use shim_tests::*;
use std::collections::BTreeMap;

const DEVICES: &str = "/sys/bus/pci/devices";
pub const CONNECTX_7: [&str; 2] = ["0x15b3", "0x1021"];

/// A sysfs tree, and the mock NICs with their quirks.
pub struct Layout {
    vendor: Vendor,
    pub files: BTreeMap<String, String>,
    pub nics: Vec<String>,
    pub listed_gpus: usize,
    /// The bus of the device that was added last.
    bus: usize,
}

impl Layout {
    fn new(vendor: Vendor) -> Self {
        let config = "CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y\n";
        let files = [
            ("/proc/sys/kernel/osrelease", "7.1.0"),
            ("/boot/config-7.1.0", config),
            ("/proc/net/route", "Iface\tDestination\nfront\t00000000"),
        ];
        let files = files.into_iter().map(|(path, text)| (path.into(), text.into())).collect();
        Self { vendor, files, nics: Vec::new(), listed_gpus: 0, bus: 0 }
    }

    pub fn set(&mut self, path: String, text: impl ToString) {
        self.files.insert(path, text.to_string());
    }

    fn device(
        &mut self,
        parent: &str,
        address: &str,
        class: &str,
        [vendor, model]: [&str; 2],
    ) -> String {
        let folder = format!("{parent}/{address}");
        for (name, text) in [("class", class), ("vendor", vendor), ("device", model)] {
            self.set(format!("{folder}/{name}"), text);
        }
        for kind in ["current", "max"] {
            self.set(format!("{folder}/{kind}_link_speed"), "32.0 GT/s PCIe");
            self.set(format!("{folder}/{kind}_link_width"), 16);
        }
        self.set(format!("{DEVICES}/{address}"), format!("-> ../../..{}", &folder["/sys".len()..]));
        folder
    }

    fn next_slot(&mut self) -> String {
        self.bus += 1;
        format!("0000:{:02x}:00", self.bus)
    }

    fn bridge(&mut self, parent: &str) -> String {
        let address = self.next_slot() + ".0";
        self.device(parent, &address, "0x060400", ["0x1000", "0xc030"])
    }

    fn root_complex(&mut self) -> String {
        format!("/sys/devices/pci0000:{:02x}", self.bus + 1)
    }

    fn root_port(&mut self) -> String {
        let root = self.root_complex();
        self.bridge(&root)
    }

    /// A switch under a root port of its own, and this many of its downstream ports.
    fn switch<const PORTS: usize>(&mut self) -> [String; PORTS] {
        let port = self.root_port();
        let switch = self.bridge(&port);
        [(); PORTS].map(|()| self.bridge(&switch))
    }

    fn gpu(&mut self, parent: &str) {
        let (class, model) = match self.vendor {
            Vendor::Cuda => ("0x030200", ["0x10de", "0x2330"]),
            Vendor::Rocm => ("0x120000", ["0x1002", "0x74a1"]),
        };
        self.device(parent, &format!("0000:00:{:02x}.0", 0x10 + self.listed_gpus), class, model);
        self.listed_gpus += 1;
    }

    /// A card with a port for each rate. A port with the rate 0 is down.
    fn card(&mut self, parent: &str, model: [&str; 2], rates: &[u32]) {
        let slot = self.next_slot();
        for (function, rate) in rates.iter().enumerate() {
            self.function(parent, &format!("{slot}.{function}"), model, rate);
        }
    }

    fn function(&mut self, parent: &str, address: &str, model: [&str; 2], rate: &u32) {
        let index = self.nics.len();
        let card = self.device(parent, address, "0x020700", model);
        let name = format!("mlx5_{index}");
        let node = format!("uverbs{index}");
        let nic = format!("{card}/infiniband/{name}");
        self.set(format!("{nic}/ports/1/rate"), format!("{rate} Gb/sec (4X NDR)"));
        self.set(format!("{nic}/ports/1/state"), if *rate == 0 { "1: DOWN" } else { "4: ACTIVE" });
        self.set(format!("{nic}/device"), "-> ../..");
        self.set(
            format!("/sys/class/infiniband/{name}"),
            format!("-> ../..{}", &nic["/sys".len()..]),
        );
        self.set(format!("/sys/class/infiniband_verbs/{node}/ibdev"), &name);
        self.set(format!("/dev/infiniband/{node}"), "");
        self.nics.push(if *rate == 0 { name + ":down=1" } else { name });
    }

    /// The folder of the NIC's PCI function.
    pub fn card_of(&self, nic: usize) -> String {
        let link = &self.files[&format!("/sys/class/infiniband/mlx5_{nic}")];
        link.replace("-> ../..", "/sys").replace(&format!("/infiniband/mlx5_{nic}"), "")
    }

    fn route_by_default_through_the_last_nic(&mut self) {
        self.set(self.card_of(self.nics.len() - 1) + "/net/front/mtu", 1500);
    }

    /// The folder of the NIC's RDMA device.
    pub fn nic(&self, nic: usize) -> String {
        format!("{}/infiniband/mlx5_{nic}", self.card_of(nic))
    }

    /// Gives the NIC's function an Ethernet interface, and gives that interface's folder.
    pub fn interface(&mut self, nic: usize, name: &str, gbps: u32) -> String {
        self.set(self.nic(nic) + "/ports/1/link_layer", "Ethernet");
        self.interface_of(&self.card_of(nic), name, gbps)
    }

    fn interface_of(&mut self, function: &str, name: &str, gbps: u32) -> String {
        let folder = format!("{function}/net/{name}");
        self.set(format!("{folder}/speed"), gbps * 1000);
        self.set(format!("{folder}/device"), "-> ../..");
        self.set(format!("/sys/class/net/{name}"), format!("-> ../..{}", &folder["/sys".len()..]));
        folder
    }

    /// Takes a device off the bus, and leaves the port that it was behind.
    fn unplug(&mut self, folder: &str) {
        let is_inside = |path: &str| path.contains(&format!("{}/", &folder["/sys".len()..]));
        self.files.retain(|path, text| !is_inside(path) && !is_inside(&format!("{text}/")));
    }

    pub fn unplug_nic(&mut self, nic: usize) {
        self.unplug(&self.card_of(nic));
        self.nics.retain(|each| each.split(':').next() != Some(&format!("mlx5_{nic}")));
    }

    /// The mock runtime lists the first GPUs, so only the last can go.
    pub fn unplug_last_gpu(&mut self) {
        self.listed_gpus -= 1;
        self.unplug(&self.gpu_folder(self.listed_gpus));
    }

    pub fn gpu_folder(&self, gpu: usize) -> String {
        self.files[&format!("{DEVICES}/0000:00:{:02x}.0", 0x10 + gpu)]
            .replace("-> ../../..", "/sys")
    }

    pub fn launch(&self) -> Launch {
        let runtime = if self.vendor == Vendor::Rocm { "rocm-7.0" } else { "cuda" };
        let launch = Launch::bare().mocks("verbs").mocks(runtime).env("MOCK_IMEX", "1");
        let launch = launch
            .env("MOCK_GPUS", self.listed_gpus.to_string())
            .env("MOCK_NICS", self.nics.join(","));
        launch.host(self.files.iter().map(|(path, text)| (path.as_str(), text.as_str())))
    }

    /// Eight GPUs with the rails mlx5_0 to mlx5_7, and the front-end NIC mlx5_8.
    pub fn eight_rails() -> Self {
        Self::with_rails(8)
    }

    /// This many GPUs, each with a rail, and then a front-end NIC.
    pub fn with_rails(count: usize) -> Self {
        let mut node = Self::new(Vendor::Cuda);
        for _ in 0..count {
            let [to_gpu, to_nic] = node.switch();
            node.gpu(&to_gpu);
            node.card(&to_nic, CONNECTX_7, &[400]);
        }
        let port = node.root_port();
        node.card(&port, ["0x15b3", "0x101d"], &[100]);
        node.route_by_default_through_the_last_nic();
        node
    }

    /// As in NVIDIA's DGX H100 user guide: two dual-port storage cards, of the same model as the rails,
    /// have the names mlx5_1, 2, 7 and 8.
    pub fn dgx_h100() -> Self {
        let mut node = Self::new(Vendor::Cuda);
        for gpu in 0..8 {
            let [to_gpu, to_nic] = node.switch();
            node.gpu(&to_gpu);
            node.card(&to_nic, CONNECTX_7, &[400]);
            if gpu % 4 == 0 {
                let port = node.root_port();
                node.card(&port, CONNECTX_7, &[0, 200]);
            }
        }
        node
    }

    /// As in RCCL's `topo_8p_940.xml`, where each GPU is behind a switch of its own. The second ports,
    /// which are down, are our addition.
    pub fn mi300x() -> Self {
        let mut node = Self::new(Vendor::Rocm);
        for _ in 0..8 {
            let [to_gpu, to_nic] = node.switch();
            let inner_switch = node.bridge(&to_gpu);
            let inner_port = node.bridge(&inner_switch);
            node.gpu(&inner_port);
            node.card(&to_nic, CONNECTX_7, &[400, 0]);
        }
        node
    }

    /// As in aws-ofi-nccl's `p5.48xl-topo.xml`: four NICs of 100 Gb/s beside each GPU, in a VM. The
    /// mock NICs have the RC queue pairs that EFA lacks.
    pub fn aws_p5() -> Self {
        let mut node = Self::new(Vendor::Cuda);
        for _ in 0..8 {
            let [to_gpu, to_nics @ ..] = node.switch::<5>();
            node.gpu(&to_gpu);
            to_nics.iter().for_each(|port| node.card(port, ["0x1d0f", "0xefa1"], &[100]));
        }
        node.set(node.card_of(0) + "/current_link_width", 1);
        node.set("/proc/cpuinfo".into(), "flags\t: fpu hypervisor");
        node
    }

    /// As in Azure's `ndv5-topo.xml`, less the bridges that the file makes up: each device has a root
    /// complex of its own.
    pub fn flat_vm() -> Self {
        let mut node = Self::new(Vendor::Cuda);
        for _ in 0..8 {
            node.gpu(&format!("/sys/devices/pci000{}:00", node.listed_gpus + 1));
            let root = node.root_complex();
            node.card(&root, ["0x15b3", "0x101e"], &[400]);
        }
        let root = node.root_complex();
        node.card(&root, ["0x15b3", "0x101a"], &[100]);
        node.route_by_default_through_the_last_nic();
        node.set("/proc/cpuinfo".into(), "flags\t: fpu hypervisor");
        node
    }

    /// A pod on the DGX, with two GPUs and the device nodes of four NICs.
    pub fn pod() -> Self {
        let mut node = Self::dgx_h100();
        node.listed_gpus = 2;
        let given = [0, 3, 4, 5];
        node.files.retain(|path, _| !path.starts_with("/dev/infiniband/"));
        given.iter().for_each(|index| node.set(format!("/dev/infiniband/uverbs{index}"), ""));
        node.nics = given.map(|index| node.nics[index].clone()).into();
        node
    }

    /// Four rails, each a bond `bondN` of the ports `ethNa` and `ethNb` of one card.
    pub fn bonds() -> Self {
        let mut node = Self::with_rails(4);
        for rail in 0..4 {
            let first = node.card_of(rail);
            let (port, address) = first.rsplit_once('/').unwrap();
            let second = node.device(port, &address.replace(".0", ".1"), "0x020000", CONNECTX_7);
            let bond = format!("/sys/class/net/bond{rail}");
            node.set(format!("{bond}/bonding/slaves"), format!("eth{rail}a eth{rail}b"));
            node.set(format!("{bond}/speed"), 800_000);
            let members = [
                node.interface(rail, &format!("eth{rail}a"), 400),
                node.interface_of(&second, &format!("eth{rail}b"), 400),
            ];
            for member in members {
                node.set(format!("{member}/master"), format!("-> ../bond{rail}"));
                node.set(format!("{member}/bonding_slave/mii_status"), "up");
            }
        }
        node
    }

    /// Two rails whose ports 1 and 3 are planes of 200 Gb/s. Port 2 is never up.
    pub fn planes() -> Self {
        let mut node = Self::with_rails(2);
        for rail in 0..2 {
            for (port, state) in [(1, "4: ACTIVE"), (2, "1: DOWN"), (3, "4: ACTIVE")] {
                node.set(format!("{}/ports/{port}/state", node.nic(rail)), state);
                node.set(format!("{}/ports/{port}/rate", node.nic(rail)), "200 Gb/sec (2X NDR)");
            }
        }
        node
    }

    /// Two rails, each with a sub-device `smiN` of two planes, and four NVSwitch management ports of
    /// the rails' own PCI id, each a card of its own.
    pub fn with_management_ports() -> Self {
        let mut node = Self::with_rails(2);
        for rail in 0..2 {
            let folder = format!("{}/infiniband/smi{rail}", node.card_of(rail));
            (1..=2).for_each(|port| node.set(format!("{folder}/ports/{port}/state"), "4: ACTIVE"));
            let link = format!("-> ../..{}", &folder["/sys".len()..]);
            node.set(format!("/sys/class/infiniband/smi{rail}"), link);
        }
        node.add_management_ports();
        node
    }

    fn add_management_ports(&mut self) {
        for _ in 0..4 {
            let root = self.root_complex();
            self.card(&root, CONNECTX_7, &[100]);
            let card = self.card_of(self.nics.len() - 1);
            self.set(format!("{card}/max_link_speed"), "8.0 GT/s PCIe");
            self.set(format!("{card}/max_link_width"), 2);
        }
    }

    /// A VM with two GPUs and two whole cards, which the management ports outnumber.
    pub fn small_vm() -> Self {
        let mut node = Self::new(Vendor::Cuda);
        for _ in 0..2 {
            node.gpu("/sys/devices/pci0000:00");
            let root = node.root_complex();
            node.card(&root, CONNECTX_7, &[400]);
        }
        node.add_management_ports();
        node.set("/proc/cpuinfo".into(), "flags\t: fpu hypervisor");
        node
    }

    /// Four rails, and under the first one's switch the storage card mlx5_1, of the same model.
    pub fn storage_beside_a_gpu() -> Self {
        let mut node = Self::new(Vendor::Cuda);
        for gpu in 0..4 {
            let [to_gpu, to_rail, to_storage] = node.switch();
            node.gpu(&to_gpu);
            node.card(&to_rail, CONNECTX_7, &[400]);
            if gpu == 0 {
                node.card(&to_storage, CONNECTX_7, &[200]);
            }
        }
        node
    }

    /// A privileged pod on a node with two rails. It can open every NIC, and has addresses only on the
    /// virtual functions mlx5_3 and mlx5_4, which have these numbers on their cards.
    pub fn pod_with_virtual_functions(functions: [usize; 2]) -> Self {
        let mut node = Self::with_rails(2);
        for (rail, function) in functions.into_iter().enumerate() {
            node.nics[rail] += ":no_address=1";
            node.set(node.nic(rail) + "/ports/1/link_layer", "Ethernet");
            let card = node.card_of(rail);
            let (port, physical) = card.rsplit_once('/').unwrap();
            let address = physical.replace(".0", &format!(".{function}"));
            node.function(port, &address, ["0x15b3", "0x101e"], &400);
            node.set(format!("{port}/{address}/physfn"), format!("-> ../{physical}"));
            node.interface(3 + rail, &format!("net{rail}"), 400);
        }
        node
    }
}
