//! Reads folders and files of the kernel's, any of which may be absent.

use std::fs;
use std::path::Path;

pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}

pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

/// The last part of the path that a symbolic link holds.
pub fn link_target(link: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into())
}

/// `folder` is a kernel module's, or a link to it. Most modules in the kernel's own tree have no version.
pub fn module_version(folder: impl AsRef<Path>) -> Option<String> {
    let folder = folder.as_ref();
    let target = fs::read_link(folder).unwrap_or_else(|_| folder.into());
    Some(format!("{} {}", target.file_name()?.display(), read(folder.join("version"))?))
}
