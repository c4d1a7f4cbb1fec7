//! The text of `/etc/ld.so.preload`: paths between spaces or colons, and comments after `#`.

use crate::installed::{DLSYM_LIBRARY, LIBRARY};
use std::path::Path;

fn is_separator(character: char) -> bool {
    character == ':' || character.is_ascii_whitespace()
}

pub fn can_hold(path: &str) -> bool {
    path.starts_with('/') && !path.contains(|character| is_separator(character) || character == '#')
}

fn is_shim(entry: &str) -> bool {
    [LIBRARY, DLSYM_LIBRARY].iter().any(|name| Path::new(entry).ends_with(name))
}

/// The text without any shim, and the entries that were taken out. Other lines stay as they are.
pub fn without_shim(text: &str) -> (String, Vec<&str>) {
    let (mut kept, mut removed) = (String::new(), Vec::new());
    for line in text.split_inclusive('\n') {
        let (entries, comment) = line.split_at(line.find('#').unwrap_or(line.len()));
        let entries = entries.split(is_separator).filter(|entry| !entry.is_empty());
        let (ours, mut others): (Vec<_>, Vec<_>) = entries.partition(|entry| is_shim(entry));
        others.extend(Some(comment.trim_end()).filter(|comment| !comment.is_empty()));
        if ours.is_empty() {
            kept += line;
        } else if !others.is_empty() {
            kept += &format!("{}\n", others.join(" "));
        }
        removed.extend(ours);
    }
    (kept, removed)
}

pub fn with_shim(text: &str, library: &str) -> String {
    let (others, _) = without_shim(text);
    let gap = if others.is_empty() || others.ends_with('\n') { "" } else { "\n" };
    format!("{others}{gap}{library}\n")
}
