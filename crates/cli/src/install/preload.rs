//! Puts the shim in a command's `LD_PRELOAD`.

use crate::install::files::{self, DLSYM_LIBRARY, LIBRARY};
use anyhow::{Context, Result, ensure};
use std::env;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The loader splits the variable at these, and has no way to quote them.
const SEPARATORS: &[u8] = b": ";

/// The libraries in this process's own `LD_PRELOAD`.
pub fn inherited() -> Vec<PathBuf> {
    let variable = env::var_os("LD_PRELOAD").unwrap_or_default();
    let entries = variable.as_bytes().split(|byte| SEPARATORS.contains(byte));
    entries.filter(|entry| !entry.is_empty()).map(|entry| OsStr::from_bytes(entry).into()).collect()
}

/// The library that [`add_shim`] adds. An outer `run --hook-dlsym` keeps its effect.
pub fn chosen_library(hook_dlsym: bool) -> Result<PathBuf> {
    files::library(hook_dlsym || inherited().iter().any(|entry| entry.ends_with(DLSYM_LIBRARY)))
}

/// Adds the shim after the other preloads, since AddressSanitizer must come first. It replaces a
/// shim that is already there.
pub fn add_shim(command: &mut Command, hook_dlsym: bool) -> Result<()> {
    let mut entries = inherited();
    let library = chosen_library(hook_dlsym)?;
    entries.retain(|entry| !entry.ends_with(LIBRARY) && !entry.ends_with(DLSYM_LIBRARY));
    entries.push(if can_be_preloaded(&library) { library } else { link_to(&library)? });
    command.env("LD_PRELOAD", env::join_paths(entries)?);
    Ok(())
}

fn can_be_preloaded(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(|byte| SEPARATORS.contains(byte))
}

/// A path to the library that the loader can take, and that lasts as long as the program may.
fn link_to(library: &Path) -> Result<PathBuf> {
    let home_cache = env::home_dir().map(|home| home.join(".cache"));
    let places = [
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from),
        home_cache,
        Some(env::temp_dir()),
        Some("/tmp".into()),
    ];
    let mut usable = places.into_iter().flatten().filter(|place| can_be_preloaded(place));
    usable.find_map(|place| link_in(&place, library).ok()).with_context(|| {
        format!(
            "LD_PRELOAD cannot hold the space or colon in {library:?}, and no link to it could be made. \
             Set XDG_CACHE_HOME to a writable folder that has neither"
        )
    })
}

fn link_in(place: &Path, library: &Path) -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    let folder = place.join(format!("dmabuf-shim-{user}-{:016x}", hasher.finish()));
    DirBuilder::new().recursive(true).mode(0o755).create(&folder)?;
    let made = fs::symlink_metadata(&folder)?;
    ensure!(
        made.is_dir() && made.uid() == user && made.mode() & 0o022 == 0,
        "others can write there"
    );

    let link = folder.join(library.file_name().context("the library has no name")?);
    let _may_be_there_already = symlink(library, &link);
    ensure!(fs::read_link(&link)? == library, "the link leads elsewhere");
    Ok(link)
}
