//! The file system that `enable` changes: this machine's, or an image's under `--root`.

use super::LIST;
use crate::wrong_call::WrongCall;
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::{fs::MetadataExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Image {
    pub root: PathBuf,
}

impl Image {
    fn real_root(&self) -> Result<PathBuf> {
        let cannot_use =
            |error| WrongCall(format!("cannot use {:?} as the root: {error}", self.root));
        Ok(self.root.canonicalize().map_err(cannot_use)?)
    }

    /// Keeps any other `enable` or `disable` of this image waiting, until the result is dropped. The
    /// lock is on the root folder, because the list itself is replaced and may not exist.
    pub fn lock(&self) -> Result<File> {
        let root = self.real_root()?;
        let cannot_lock = || format!("cannot lock {root:?}");
        let folder = File::open(&root).with_context(cannot_lock)?;
        if let Err(TryLockError::WouldBlock) = folder.try_lock() {
            eprintln!("dmabuf-shim: waiting for another process that has locked {root:?}");
        }
        folder.lock().with_context(cannot_lock)?;
        Ok(folder)
    }

    /// Where a path of the image is here. An absolute link in it would lead to this machine's files.
    pub fn path(&self, within: &Path) -> Result<PathBuf> {
        let root = self.real_root()?;
        let path = root.join(within.strip_prefix("/").unwrap_or(within));
        let existing =
            path.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(&root);
        let real = existing.canonicalize().ok().filter(|real| real.starts_with(&root));
        let real = real.with_context(|| {
            format!("{existing:?} is a link that leads nowhere or out of {root:?}")
        })?;
        Ok(real.iter().chain(path.strip_prefix(existing)?).collect())
    }

    pub fn read_list(&self) -> Result<(PathBuf, Vec<u8>)> {
        let path = self.path(LIST.as_ref())?;
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok((path, Vec::new())),
            list => Ok((path.clone(), list.with_context(|| format!("cannot read {path:?}"))?)),
        }
    }

    /// Every user's processes load what the list names, so every user must be able to reach it.
    pub fn ensure_everyone_can_reach(&self, entry: &Path) -> Result<()> {
        let root = self.real_root()?;
        // A link in the entry leads through further folders.
        for as_spelled in entry.ancestors().skip(1) {
            let real = self.path(as_spelled)?;
            for folder in real.ancestors().take_while(|folder| *folder != root) {
                if fs::metadata(folder).is_ok_and(|found| found.mode() & 0o111 != 0o111) {
                    bail!(WrongCall(format!(
                        "not every user can enter {folder:?}, so their processes could not load the library. \
                         Choose another folder with --under"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Starts a shell with the library preloaded: the image's own if this runs as root, else this machine's.
    pub fn prove_it_loads(&self, library: &Path) -> Result<()> {
        let root = self.real_root()?;
        let can_enter =
            rustix::process::geteuid().is_root() && root.join("bin/sh").symlink_metadata().is_ok();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", ":"]).env_clear().env("LD_BIND_NOW", "1").current_dir(&root);
        // Relative, since the root's own path may hold a space.
        shell.env("LD_PRELOAD", Path::new(".").join(library.strip_prefix(&root)?));
        if root != Path::new("/") && can_enter {
            // SAFETY: the closure makes one system call, with a C string.
            unsafe { shell.pre_exec(|| Ok(rustix::process::chroot(c".")?)) };
        } else if root != Path::new("/") {
            eprintln!(
                "dmabuf-shim: trying the library with this machine's loader, since the image's shell cannot be run"
            );
        }
        let tried = shell.output().context("cannot run /bin/sh to try the library")?;
        let complaint = String::from_utf8_lossy(&tried.stderr);
        ensure!(
            tried.status.success()
                && !complaint.contains(&*library.file_name().unwrap_or_default().to_string_lossy()),
            "the library does not load, so it was not enabled ({}): {}",
            tried.status,
            complaint.trim()
        );
        Ok(())
    }
}
