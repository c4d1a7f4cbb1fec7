//! The two kernel options without which amdgpu moves an exported buffer to system RAM.

use crate::Errno;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

pub const PEER_TO_PEER_OPTIONS: [&str; 2] = ["CONFIG_PCI_P2PDMA", "CONFIG_DMABUF_MOVE_NOTIFY"];

/// The lines of the running kernel's build configuration that name those options.
pub struct BuildOptions(pub String);

impl BuildOptions {
    /// Fails only for want of a file descriptor, which says nothing about the kernel.
    pub fn read() -> io::Result<Self> {
        let release = lines_of("/proc/sys/kernel/osrelease", |_| true)?.unwrap_or_default();
        let release = release.trim_ascii();
        let is_wanted =
            |line: &str| PEER_TO_PEER_OPTIONS.iter().any(|option| line.contains(option));
        for path in [
            format!("/boot/config-{release}"),
            format!("/lib/modules/{release}/config"),
            format!("/lib/modules/{release}/build/.config"),
        ] {
            if let Some(lines) = lines_of(&path, is_wanted)? {
                return Ok(Self(lines + "\n"));
            }
        }
        Ok(Self(String::new()))
    }

    /// `None` where the option goes unmentioned: newer kernels drop MOVE_NOTIFY and always have it.
    pub fn has(&self, option: &str) -> Option<bool> {
        self.0.lines().find_map(|line| {
            match line.trim_ascii().trim_start_matches("# ").strip_prefix(option)? {
                "=y" => Some(true),
                "=n" | " is not set" => Some(false),
                _ => None,
            }
        })
    }

    pub fn known_to_migrate(&self) -> bool {
        PEER_TO_PEER_OPTIONS.iter().any(|option| self.has(option) == Some(false))
    }
}

fn lines_of(path: &str, is_wanted: impl Fn(&str) -> bool) -> io::Result<Option<String>> {
    match File::open(path) {
        Ok(file) => {
            let lines = BufReader::new(file).lines().map_while(Result::ok);
            Ok(Some(lines.filter(|line| is_wanted(line)).collect::<Vec<_>>().join("\n")))
        }
        Err(error) if Errno::last().means_no_descriptor() => Err(error),
        Err(_) => Ok(None),
    }
}

#[test]
fn only_an_option_that_is_stated_off_means_migration() {
    let migrates = |text: &str| BuildOptions(text.into()).known_to_migrate();
    assert!(migrates("# CONFIG_PCI_P2PDMA is not set\r\n\r\nCONFIG_DMABUF_MOVE_NOTIFY=y\r\n"));
    assert!(migrates("CONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set"));
    assert!(!migrates("CONFIG_PCI_P2PDMA=y\n# CONFIG_PCI_P2PDMA_DEBUG is not set\n"));
    assert!(!migrates(""));
}
