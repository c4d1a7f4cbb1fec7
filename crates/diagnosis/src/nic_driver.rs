//! What is known of each kind of NIC, from its kernel driver and its provider's source.

use crate::kernel::Version;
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
    /// Whether the NIC, under a coherent GPU's switch, takes the default mapping and delivers nothing.
    pub needs_pcie_mapping: bool,
    large_blocks: LargeBlocks,
}

/// Whether the kernel may map a dma-buf for the NIC in blocks of 4 GiB or more.
#[derive(Clone, Copy)]
enum LargeBlocks {
    Possible,
    /// The NIC's pages are at most 1 GiB.
    Never,
    /// The kernel's own mlx5 used only small pages for a dma-buf until Linux 6.17.
    InNewerMlx5,
}

const TYPICAL: NicDriver = NicDriver {
    prefixes: &[],
    pins: true,
    first_rdma_core: 0,
    sends_private_data: false,
    needs_pcie_mapping: false,
    large_blocks: LargeBlocks::Possible,
};

static DRIVERS: [NicDriver; 6] = [
    NicDriver {
        prefixes: &["mlx5"],
        first_rdma_core: 34,
        pins: false,
        large_blocks: LargeBlocks::InNewerMlx5,
        ..TYPICAL
    },
    NicDriver { prefixes: &["efa"], first_rdma_core: 38, needs_pcie_mapping: true, ..TYPICAL },
    NicDriver {
        prefixes: &["irdma", "ice", "i40e", "idpf"],
        first_rdma_core: 45,
        sends_private_data: true,
        large_blocks: LargeBlocks::Never,
        ..TYPICAL
    },
    NicDriver {
        prefixes: &["bnxt"],
        first_rdma_core: 48,
        large_blocks: LargeBlocks::Never,
        ..TYPICAL
    },
    NicDriver {
        prefixes: &["mana"],
        first_rdma_core: 57,
        large_blocks: LargeBlocks::Never,
        ..TYPICAL
    },
    NicDriver { prefixes: &["ionic"], first_rdma_core: 61, ..TYPICAL },
];

impl NicDriver {
    /// Whether the kernel might map this NIC's regions in blocks of 4 GiB, as it can for an unknown NIC.
    pub fn may_use_large_blocks(nic: &str, kernel_release: &str) -> bool {
        match Self::of(nic).map_or(LargeBlocks::Possible, |driver| driver.large_blocks) {
            LargeBlocks::Possible => true,
            LargeBlocks::Never => false,
            LargeBlocks::InNewerMlx5 => {
                // NVIDIA's own build and Enterprise Linux both put a newer driver on an old kernel.
                let taints = fs::read_to_string("/sys/module/mlx5_ib/taint").unwrap_or_default();
                let is_backport = taints.contains('O') || kernel_release.contains(".el");
                is_backport
                    || Version::parse(kernel_release)
                        .is_none_or(|linux| linux >= Version([6, 17, 0]))
            }
        }
    }

    pub fn of(nic: &str) -> Option<&'static Self> {
        Self::named(Self::name_for(nic).as_deref().unwrap_or(nic))
    }

    /// The name of the NIC's PCI driver, if sysfs shows it.
    pub fn name_for(nic: &str) -> Option<String> {
        let link = fs::read_link(format!("/sys/class/infiniband/{nic}/device/driver")).ok()?;
        Some(link.file_name()?.to_str()?.into())
    }

    /// Whether the NIC is not known to carry traffic to itself.
    pub fn may_not_loop(&self) -> bool {
        self.prefixes.contains(&"ionic")
    }

    /// `name` is the PCI driver's, or else the NIC's own.
    pub fn named(name: &str) -> Option<&'static Self> {
        DRIVERS.iter().find(|driver| driver.prefixes.iter().any(|prefix| name.starts_with(prefix)))
    }
}
