//! The files that ship with this command.

use anyhow::{Context, Result};
use std::env;
use std::path::PathBuf;

pub const LIBRARY: &str = "libdmabuf_shim.so";
pub const DLSYM_LIBRARY: &str = "libdmabuf_shim_dlsym.so";

/// Beside the command, as in a build, or in `../lib/dmabuf-shim`, as in every package.
fn find(name: &str) -> Result<PathBuf> {
    let command = env::current_exe()?;
    let places =
        [command.with_file_name(name), command.with_file_name("../lib/dmabuf-shim").join(name)];
    let found = places.iter().find_map(|place| place.canonicalize().ok());
    found.with_context(|| {
        format!(
            "{name} is missing: it belongs at {} or {}",
            places[0].display(),
            places[1].display()
        )
    })
}

pub fn library(hook_dlsym: bool) -> Result<PathBuf> {
    find(if hook_dlsym { DLSYM_LIBRARY } else { LIBRARY })
}

pub fn worker() -> Result<PathBuf> {
    find("dmabuf-shim-loopback")
}
