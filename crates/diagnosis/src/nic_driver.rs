//! What is known of each kind of NIC, from its kernel driver and its provider's source.

use std::fs;

pub struct NicDriver {
    /// How the name of the NIC's PCI driver starts. The NIC's own name starts so too, unless udev
    /// renames it.
    prefixes: &'static [&'static str],
    /// Whether the driver pins a dma-buf, rather than following the buffer when it moves.
    pub pins: bool,
    /// The release of rdma-core whose provider first had the dma-buf verb.
    pub first_rdma_core: u32,
    /// Whether the provider adds data of its own to a registration, which the shim then cannot
    /// rewrite at the ioctl.
    pub sends_private_data: bool,
    /// Whether the NIC's pages are at most 1 GiB, so that the kernel never maps a block of 4 GiB
    /// for it.
    has_only_small_pages: bool,
}

const TYPICAL: NicDriver = NicDriver {
    prefixes: &[],
    pins: true,
    first_rdma_core: 0,
    sends_private_data: false,
    has_only_small_pages: false,
};

static DRIVERS: [NicDriver; 6] = [
    NicDriver { prefixes: &["mlx5"], first_rdma_core: 34, pins: false, ..TYPICAL },
    NicDriver { prefixes: &["efa"], first_rdma_core: 38, ..TYPICAL },
    NicDriver {
        prefixes: &["irdma", "ice", "i40e", "idpf"],
        first_rdma_core: 45,
        sends_private_data: true,
        has_only_small_pages: true,
        ..TYPICAL
    },
    NicDriver { prefixes: &["bnxt"], first_rdma_core: 48, has_only_small_pages: true, ..TYPICAL },
    NicDriver { prefixes: &["mana"], first_rdma_core: 57, has_only_small_pages: true, ..TYPICAL },
    NicDriver { prefixes: &["ionic"], first_rdma_core: 61, ..TYPICAL },
];

impl NicDriver {
    /// Whether the kernel might map this NIC's regions in blocks of 4 GiB, as it can for an unknown NIC.
    pub fn may_use_large_blocks(nic: &str) -> bool {
        Self::of(nic).is_none_or(|driver| !driver.has_only_small_pages)
    }

    pub fn of(nic: &str) -> Option<&'static Self> {
        let link =
            fs::read_link(format!("/sys/class/infiniband/{nic}/device/driver")).unwrap_or_default();
        let name = link.file_name().and_then(|name| name.to_str()).unwrap_or(nic);
        DRIVERS.iter().find(|driver| driver.prefixes.iter().any(|prefix| name.starts_with(prefix)))
    }
}
