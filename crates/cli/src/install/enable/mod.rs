//! Adds the shim to `/etc/ld.so.preload`, and takes it out.
//!
//! The list names a copy of the library, which no package owns. If it named the package's own,
//! uninstalling that would make the loader complain at the start of every process.

mod image;
mod list;
mod staging;

use crate::install::files::{self, LIBRARY};
use crate::wrong_call::WrongCall;
use anyhow::Result;
pub use image::Image;
use staging::{cannot_write, ensure_writable, put_in_place, stage};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

const LIST: &str = "/etc/ld.so.preload";
const OUR_FOLDER: &str = "dmabuf-shim-enabled";

/// The shims that every process here loads. A list that this user cannot read has no effect on them.
pub fn enabled_libraries() -> Vec<PathBuf> {
    let list = fs::read(LIST).unwrap_or_default();
    list::without_shim(&list).1.into_iter().map(Into::into).collect()
}

/// Returns the path of the list, and the new entry.
pub fn enable(image: &Image, under: &str) -> Result<(PathBuf, PathBuf)> {
    // Going through the components drops each `//` and `/.`.
    let folder = format!("{}/{OUR_FOLDER}", under.trim());
    let entry: PathBuf = Path::new(&folder).join(LIBRARY).components().collect();
    if !list::can_hold(&entry) || entry.components().any(|part| part == Component::ParentDir) {
        return Err(WrongCall(format!(
            "{LIST} cannot hold {entry:?}: give an absolute path with no space, colon, # or .."
        ))
        .into());
    }
    let _until_the_end = image.lock()?;
    let (list_path, old_list) = image.read_list()?;
    let copy = image.path(&entry)?;
    ensure_writable(&list_path)?;
    image.ensure_everyone_can_reach(&entry)?;
    let new_list = stage(&list_path, &list::with_shim(&old_list, &entry))?;
    let new_copy = stage(&copy, &fs::read(files::library(false)?)?)?;
    image.prove_it_loads(new_copy.path())?;
    put_in_place(new_copy, &copy)?;
    put_in_place(new_list, &list_path)?;
    // An old entry may be another name for the new copy, as `/lib` is for `/usr/lib`.
    remove_copies(image, list::without_shim(&old_list).1, Some(&copy))?;
    Ok((list_path, entry))
}

/// Returns the path of the list.
pub fn disable(image: &Image) -> Result<PathBuf> {
    let _until_the_end = image.lock()?;
    let (list_path, old_list) = image.read_list()?;
    let (others, removed) = list::without_shim(&old_list);
    if !removed.is_empty() {
        ensure_writable(&list_path)?;
        match others.is_empty() {
            true => fs::remove_file(&list_path).map_err(|error| cannot_write(&list_path, error))?,
            false => put_in_place(stage(&list_path, &others)?, &list_path)?,
        }
        remove_copies(image, removed, None)?;
    }
    Ok(list_path)
}

/// Removes the files of these entries that `enable` has made, but never the one at `in_use`.
fn remove_copies(image: &Image, entries: Vec<&Path>, in_use: Option<&Path>) -> Result<()> {
    let ours = Path::new(OUR_FOLDER).join(LIBRARY);
    for entry in entries.into_iter().filter(|entry| entry.ends_with(&ours)) {
        let copy = image.path(entry)?;
        if !in_use.is_some_and(|in_use| is_same_file(in_use, &copy)) {
            let _may_be_gone =
                fs::remove_file(&copy).and_then(|()| fs::remove_dir(copy.with_file_name("")));
        }
    }
    Ok(())
}

/// Two real paths can still be one file, through a bind mount.
fn is_same_file(first: &Path, second: &Path) -> bool {
    let identity = |path| fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
    identity(first) == identity(second)
}
