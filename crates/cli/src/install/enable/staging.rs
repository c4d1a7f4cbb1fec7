//! Writing files so that a process which starts meanwhile finds either the old or the new.

use anyhow::{Result, anyhow, ensure};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tempfile::NamedTempFile;

pub fn cannot_write(path: &Path, error: io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        ErrorKind::PermissionDenied => ". Run this as root",
        ErrorKind::ReadOnlyFilesystem | ErrorKind::ResourceBusy => {
            ". It is read-only or mounted, so enable the shim when the image is built, or use `dmabuf-shim run`"
        }
        _ => "",
    };
    anyhow!("cannot write {path:?}: {error}{advice}")
}

/// A new file beside `path`, which every user can read, to be renamed over it.
pub fn stage(path: &Path, bytes: &[u8]) -> Result<NamedTempFile> {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        let missing: Vec<_> = folder.ancestors().take_while(|folder| !folder.exists()).collect();
        for folder in missing.into_iter().rev() {
            fs::create_dir(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        let mut staged = NamedTempFile::new_in(folder)?;
        staged.write_all(bytes)?;
        staged.as_file().set_permissions(Permissions::from_mode(0o644))?;
        staged.as_file().sync_all().map(|()| staged)
    };
    write().map_err(|error| cannot_write(path, error))
}

pub fn put_in_place(staged: NamedTempFile, path: &Path) -> Result<()> {
    staged.persist(path).map(drop).map_err(|failed| cannot_write(path, failed.error))
}

pub fn ensure_writable(list: &Path) -> Result<()> {
    let is_read_only = fs::metadata(list).is_ok_and(|file| file.permissions().readonly());
    ensure!(
        !is_read_only,
        "{list:?} is read-only, which is likely on purpose. Make it writable first"
    );
    Ok(())
}
