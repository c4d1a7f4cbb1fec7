//! What the running kernel is, and what it was built with.

use crate::Errno;
use flate2::bufread::GzDecoder;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

pub const P2PDMA: &str = "CONFIG_PCI_P2PDMA";
pub const MOVE_NOTIFY: &str = "CONFIG_DMABUF_MOVE_NOTIFY";
/// A kernel symbol that exists only with P2PDMA. No symbol shows MOVE_NOTIFY in that way.
const P2PDMA_SYMBOL: &str = "pci_p2pdma_distance_many";

/// The leading numbers of a release such as `6.8.0-45-generic`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [u32; 3]);

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim_ascii().split(|character: char| !character.is_ascii_digit());
        let mut next = || numbers.next()?.parse().ok();
        Some(Self([next()?, next()?, next().unwrap_or(0)]))
    }
}

/// Opens a file, or gives `None` if it is missing or hidden. The only error is a lack of file
/// descriptors, which says nothing about the file.
fn open(path: &str) -> io::Result<Option<BufReader<File>>> {
    match File::open(path) {
        Ok(file) => Ok(Some(BufReader::new(file))),
        Err(error) if Errno::last().means_no_descriptor() => Err(error),
        Err(_) => Ok(None),
    }
}

pub(crate) fn first_line(path: &str) -> io::Result<Option<String>> {
    let line = open(path)?.and_then(|file| file.lines().next()?.ok());
    Ok(line.map(|line| line.trim_ascii().into()))
}

/// The kernel's release, as `uname -r` prints it.
pub fn release() -> io::Result<String> {
    Ok(first_line("/proc/sys/kernel/osrelease")?.unwrap_or_default())
}

pub(crate) fn cpu_is_amds() -> bool {
    let Ok(Some(cpus)) = open("/proc/cpuinfo") else { return false };
    let mut first_cpu = cpus.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    first_cpu.any(|line| line.starts_with("vendor_id") && line.ends_with("AuthenticAMD"))
}

/// Whether the RDMA core has commit 15fe76e23615, without which it computes wrong addresses for
/// blocks of 4 GiB or more. Other stable series and distributions may have it too, unknown to us.
pub fn maps_large_blocks_rightly(release: &str) -> bool {
    Version::parse(release).is_some_and(|version| {
        matches!(version.0, [6, 1, (176..)] | [6, 12, (94..)]) || version >= Version([7, 1, 0])
    })
}

/// The two options without which amdgpu moves an exported buffer to system RAM. `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct BuildOptions {
    pub p2pdma: Option<bool>,
    pub move_notify: Option<bool>,
}

impl BuildOptions {
    pub fn read(release: &str) -> io::Result<Self> {
        let mut options = Self::from_config_file(release)?;
        if options.p2pdma.is_none()
            && let Some(symbols) = open("/proc/kallsyms")?
        {
            options.p2pdma = has_symbol(symbols, P2PDMA_SYMBOL);
        }
        Ok(options)
    }

    fn from_config_file(release: &str) -> io::Result<Self> {
        let modules = format!("/lib/modules/{release}");
        for path in [
            format!("/boot/config-{release}"),
            format!("{modules}/config"),
            format!("{modules}/build/.config"),
        ] {
            if let Some(options) =
                open(&path)?.map(Self::parse).filter(|options| *options != Self::default())
            {
                return Ok(options);
            }
        }
        let compressed = open("/proc/config.gz")?;
        Ok(compressed
            .map(|file| Self::parse(BufReader::new(GzDecoder::new(file))))
            .unwrap_or_default())
    }

    fn parse(config: impl BufRead) -> Self {
        let mut options = Self::default();
        for line in config.lines().map_while(Result::ok) {
            let state_of =
                |option| match line.trim_ascii().trim_start_matches("# ").strip_prefix(option)? {
                    "=y" => Some(true),
                    "=n" | " is not set" => Some(false),
                    _ => None,
                };
            options.p2pdma = state_of(P2PDMA).or(options.p2pdma);
            options.move_notify = state_of(MOVE_NOTIFY).or(options.move_notify);
        }
        // Newer kernels have dropped MOVE_NOTIFY, and always behave as if it were on.
        if options.p2pdma.is_some() {
            options.move_notify.get_or_insert(true);
        }
        options
    }
}

/// Whether kallsyms lists the symbol, or `None` if it is empty, as it is where a container masks
/// it.
fn has_symbol(symbols: impl BufRead, name: &str) -> Option<bool> {
    let mut lines = symbols.lines().map_while(Result::ok).peekable();
    lines.peek()?;
    Some(lines.any(|line| line.split_ascii_whitespace().nth(2) == Some(name)))
}

#[test]
fn only_an_option_that_is_stated_off_is_off() {
    let parse = |text: &str| {
        let options = BuildOptions::parse(text.as_bytes());
        (options.p2pdma, options.move_notify)
    };
    assert_eq!(
        parse("# CONFIG_PCI_P2PDMA is not set\r\n\r\nCONFIG_DMABUF_MOVE_NOTIFY=y\r\n"),
        (Some(false), Some(true))
    );
    assert_eq!(
        parse("CONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set"),
        (Some(true), Some(false))
    );
    assert_eq!(
        parse("CONFIG_PCI_P2PDMA=y\n# CONFIG_PCI_P2PDMA_DEBUG is not set\n"),
        (Some(true), Some(true))
    );
    assert_eq!(parse(""), (None, None));
}

#[test]
fn versions_compare_by_number() {
    let versions = ["5.15.0-91-generic", "6.8", "6.14.5\n", "6.14.14.30100000", "7.1.0-rc1"]
        .map(Version::parse);
    assert!(versions.is_sorted() && versions[0].is_some() && Version::parse("unknown").is_none());
}
