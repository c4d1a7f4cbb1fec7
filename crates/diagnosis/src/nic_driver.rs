//! What is known of each kind of NIC, from its kernel driver and its provider's source.

use std::fs;

pub struct NicDriver {
    /// How its PCI driver's name starts, or the NIC's own name until udev changes it.
    prefixes: &'static [&'static str],
    /// Whether it pins a dma-buf, rather than following it when it moves.
    pub pins: bool,
    /// The release of rdma-core whose provider first had the dma-buf verb.
    pub first_rdma_core: u32,
}

static DRIVERS: [NicDriver; 6] = [
    NicDriver { prefixes: &["mlx5"], pins: false, first_rdma_core: 34 },
    NicDriver { prefixes: &["efa"], pins: true, first_rdma_core: 38 },
    NicDriver { prefixes: &["irdma", "ice", "i40e", "idpf"], pins: true, first_rdma_core: 45 },
    NicDriver { prefixes: &["bnxt"], pins: true, first_rdma_core: 48 },
    NicDriver { prefixes: &["mana"], pins: true, first_rdma_core: 57 },
    NicDriver { prefixes: &["ionic"], pins: true, first_rdma_core: 61 },
];

impl NicDriver {
    pub fn of(nic: &str) -> Option<&'static Self> {
        let link =
            fs::read_link(format!("/sys/class/infiniband/{nic}/device/driver")).unwrap_or_default();
        let name = link.file_name().and_then(|name| name.to_str()).unwrap_or(nic);
        DRIVERS.iter().find(|driver| driver.prefixes.iter().any(|prefix| name.starts_with(prefix)))
    }
}
