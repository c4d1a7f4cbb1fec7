//! The two kernel options without which amdgpu moves an exported buffer to system RAM.

use std::{fs, io};

pub const PEER_TO_PEER_OPTIONS: [&str; 2] = ["CONFIG_PCI_P2PDMA", "CONFIG_DMABUF_MOVE_NOTIFY"];

/// The running kernel's build configuration. It is empty when no plain-text copy can be read.
pub struct Config(pub String);

impl Config {
    /// Fails only for want of a file descriptor, which says nothing about the kernel.
    pub fn read() -> io::Result<Self> {
        let release = read_if_present("/proc/sys/kernel/osrelease")?.unwrap_or_default();
        let release = release.trim_ascii();
        let places = [
            format!("/boot/config-{release}"),
            format!("/lib/modules/{release}/config"),
            format!("/lib/modules/{release}/build/.config"),
        ];
        places
            .iter()
            .find_map(|path| read_if_present(path).transpose())
            .unwrap_or(Ok(String::new()))
            .map(Self)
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

fn read_if_present(path: &str) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            Err(error)
        }
        other => Ok(other.ok()),
    }
}

#[test]
fn only_an_option_that_is_stated_off_means_migration() {
    let migrates = |text: &str| Config(text.into()).known_to_migrate();
    assert!(migrates("# CONFIG_PCI_P2PDMA is not set\r\n\r\nCONFIG_DMABUF_MOVE_NOTIFY=y\r\n"));
    assert!(migrates("CONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set"));
    assert!(!migrates("CONFIG_PCI_P2PDMA=y\n# CONFIG_PCI_P2PDMA_DEBUG is not set\n"));
    assert!(!migrates(""));
}
