//! The files that ship with this command.

use anyhow::{Context, Result, ensure};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const LIBRARY: &str = "libdmabuf_shim.so";
const DLSYM_LIBRARY: &str = "libdmabuf_shim_dlsym.so";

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

pub fn loopback_program() -> Result<PathBuf> {
    find("dmabuf-shim-loopback")
}

/// Adds the shim after the other preloads, since AddressSanitizer must come first. It replaces a
/// shim that is already there.
pub fn preload(command: &mut Command, hook_dlsym: bool) -> Result<()> {
    let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
    let entries =
        inherited.as_bytes().split(|byte| b": ".contains(byte)).filter(|entry| !entry.is_empty());
    let mut entries: Vec<&Path> =
        entries.map(|entry| Path::new(OsStr::from_bytes(entry))).collect();
    let library =
        library(hook_dlsym || entries.iter().any(|entry| entry.ends_with(DLSYM_LIBRARY)))?;
    entries.retain(|entry| !entry.ends_with(LIBRARY) && !entry.ends_with(DLSYM_LIBRARY));

    let text = library.as_os_str().as_bytes();
    ensure!(
        !text.contains(&b':'),
        "the loader cannot preload a path with a colon in it: {}",
        library.display()
    );
    match library.parent().zip(library.file_name()) {
        // The loader splits LD_PRELOAD at spaces, but not LD_LIBRARY_PATH.
        Some((folder, name)) if text.contains(&b' ') => {
            let inherited = env::var_os("LD_LIBRARY_PATH").filter(|folders| !folders.is_empty());
            let folders: Vec<OsString> = [folder.into()].into_iter().chain(inherited).collect();
            command.env("LD_LIBRARY_PATH", folders.join(OsStr::new(":")));
            entries.push(name.as_ref());
        }
        _ => entries.push(&library),
    }
    command.env("LD_PRELOAD", env::join_paths(entries)?);
    Ok(())
}
