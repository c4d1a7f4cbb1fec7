//! The contents of `/etc/ld.so.preload`: paths between spaces or colons, and comments after `#`.
//! The loader reads it as bytes, so it need not be UTF-8.

use crate::install::files::{DLSYM_LIBRARY, LIBRARY};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

fn is_separator(byte: &u8) -> bool {
    *byte == b':' || byte.is_ascii_whitespace()
}

fn as_path(entry: &[u8]) -> &Path {
    OsStr::from_bytes(entry).as_ref()
}

pub fn can_hold(path: &Path) -> bool {
    let is_special = |byte: &u8| is_separator(byte) || *byte == b'#';
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(is_special)
}

fn is_shim(entry: &[u8]) -> bool {
    [LIBRARY, DLSYM_LIBRARY].iter().any(|name| as_path(entry).ends_with(name))
}

/// The list without any shim, and the entries that were taken out. Other lines stay as they are.
pub fn without_shim(list: &[u8]) -> (Vec<u8>, Vec<&Path>) {
    let mut kept = Vec::new();
    let mut removed = Vec::new();
    for line in list.split_inclusive(|byte| *byte == b'\n') {
        let comment_start = line.iter().position(|byte| *byte == b'#').unwrap_or(line.len());
        let (entries, comment) = line.split_at(comment_start);
        let entries = entries.split(is_separator).filter(|entry| !entry.is_empty());
        let (ours, mut others): (Vec<_>, Vec<_>) = entries.partition(|entry| is_shim(entry));
        others.extend(Some(comment.trim_ascii_end()).filter(|comment| !comment.is_empty()));
        if ours.is_empty() {
            kept.extend(line);
        } else if !others.is_empty() {
            kept.extend(others.join(&b' '));
            kept.push(b'\n');
        }
        removed.extend(ours.into_iter().map(as_path));
    }
    (kept, removed)
}

pub fn with_shim(list: &[u8], library: &Path) -> Vec<u8> {
    let (others, _) = without_shim(list);
    let gap: &[u8] = if others.is_empty() || others.ends_with(b"\n") { b"" } else { b"\n" };
    [&others, gap, library.as_os_str().as_bytes(), b"\n"].concat()
}
