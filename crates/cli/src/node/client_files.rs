//! Reads the clients' settings from the configuration files of NCCL, RCCL and UCX.

use crate::clients;
use crate::record::Configured;
use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const LONGEST_FILE: u64 = 1 << 20;

pub fn read(is_rocm: bool) -> BTreeMap<String, Configured> {
    let in_folder = |variable, name: &str| Some(PathBuf::from(env::var_os(variable)?).join(name));
    let mut configured = BTreeMap::new();

    // For NCCL the first value wins. RCCL has had both names for its files.
    for name in ["rccl.conf", "nccl.conf"].into_iter().skip(usize::from(!is_rocm)) {
        let named = env::var_os("NCCL_CONF_FILE").map(PathBuf::from);
        let own = named.or_else(|| in_folder("HOME", &format!(".{name}")));
        for file in own.into_iter().chain([Path::new("/etc").join(name)]) {
            for (variable, value) in assignments(&file, "NCCL_", |text| text) {
                configured.entry(variable).or_insert(value);
            }
        }
    }

    // For UCX the last one wins.
    const UCX: &str = "ucx.conf";
    let system = Some(Path::new("/etc/ucx").join(UCX));
    let files =
        [system, in_folder("HOME", UCX), in_folder("UCX_CONFIG_DIR", UCX), Some(UCX.into())];
    for file in files.into_iter().flatten() {
        configured.extend(assignments(&file, "UCX_", str::trim));
    }
    // NIXL sets this itself, which beats the files.
    configured.remove("UCX_IB_PCI_RELAXED_ORDERING");
    configured
}

/// A section of UCX's that is for one kind of CPU is left out.
fn assignments(file: &Path, prefix: &str, trim: fn(&str) -> &str) -> Vec<(String, Configured)> {
    let mut bytes = Vec::new();
    let _usually_absent =
        File::open(file).and_then(|it| it.take(LONGEST_FILE).read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    let mut found = Vec::new();
    let mut is_conditional = false;
    for line in text.lines() {
        is_conditional = line.starts_with("CPU ") || is_conditional && !line.starts_with('[');
        if let Some((name, value)) =
            line.split_once('=').map(|(name, value)| (trim(name), trim(value)))
            && name.starts_with(prefix)
            && clients::reads(name)
            && !is_conditional
        {
            let file = file.to_string_lossy().into();
            found.push((name.into(), Configured { value: value.into(), file }));
        }
    }
    found
}
