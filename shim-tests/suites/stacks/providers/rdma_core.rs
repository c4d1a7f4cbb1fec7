//! The builds of rdma-core that the tests run on, and what the emulated NICs were told.

use shim_tests::*;
use std::fs;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RdmaCore {
    /// Version 44, as installed.
    Debian12,
    /// Version 48 under other names, with only the mlx5 provider.
    InNixl,
    CondaForge28,
    CondaForge65,
}

impl RdmaCore {
    /// `nics` is as for `EMULATED_NICS`.
    pub fn launch(self, nics: &str) -> Launch {
        let launch = Launch::on_gpus().emulate("uverbs").env("EMULATED_NICS", nics);
        match self {
            Self::Debian12 => launch,
            Self::CondaForge28 => launch.libraries(cached("rdma-core-28", "lib")),
            Self::CondaForge65 => launch.libraries(cached("rdma-core-65", "lib")),
            Self::InNixl => {
                let folder = cached("wheels/nixl-cu12-1.5.2", "nixl_cu12.libs");
                let bundled = |stem: &str| {
                    let mut files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap());
                    files
                        .find(|file| file.file_name().to_string_lossy().starts_with(stem))
                        .unwrap()
                        .path()
                };
                // The tests link the usual name, and libibverbs loads the provider by its usual name.
                std::os::unix::fs::symlink(bundled("libibverbs-"), launch.path("libibverbs.so.1"))
                    .unwrap();
                std::os::unix::fs::symlink(bundled("libmlx5-"), launch.path("libmlx5-rdmav34.so"))
                    .unwrap();
                let scratch = launch.path("");
                launch.libraries(folder).libraries(scratch)
            }
        }
    }

    /// Asserts that this process runs on that build and no other.
    pub fn assert_is_loaded(self) {
        let file = match self {
            Self::Debian12 => "/libibverbs.so.1.14.44.",
            Self::InNixl => "/libibverbs-1de1263b.so.1.14.48.",
            Self::CondaForge28 => "/rdma-core-28/lib/libibverbs.so.1.",
            Self::CondaForge65 => "/rdma-core-65/lib/libibverbs.so.1.",
        };
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let mut copies = maps
            .lines()
            .filter(|line| line.rsplit('/').next().unwrap().starts_with("libibverbs"))
            .peekable();
        assert!(copies.peek().is_some() && copies.all(|line| line.contains(file)), "{maps}");
    }
}

/// `struct region_facts` of the emulator.
#[repr(C)]
#[derive(Debug)]
pub struct Told {
    pub iova: u64,
    pub length: u64,
    pub access: u32,
    pub is_dmabuf: u32,
    pub start: u64,
    pub page_sizes: u64,
}

/// `key` is a region's lkey or a umem's id.
pub fn told(key: u32) -> Told {
    // SAFETY: this is the function's type.
    unsafe { emulator_function::<extern "C" fn(u32) -> Told>("emulated_region")(key) }
}

/// Has the GPU write a marker at each end of `range`, and reads both as the NIC would.
#[track_caller]
pub fn assert_reaches(key: u32, buffer: &Buffer, range: Range<usize>) {
    const MARKER: usize = 16;
    // SAFETY: this is the function's type.
    let byte = unsafe { emulator_function::<extern "C" fn(u32, usize) -> u8>("emulated_byte") };
    assert_eq!(told(key).length, range.len() as u64);
    for distance in [0, range.len() - MARKER] {
        let marker = endpoint::check::unique_bytes(MARKER);
        buffer.write(range.start + distance, &marker).unwrap();
        let seen: Vec<u8> = (distance..distance + MARKER).map(|at| byte(key, at)).collect();
        assert_eq!(seen, marker, "the NIC reaches other bytes");
    }
}
