//! The file system that `enable` changes: this machine's, or an image's under `--root`.

use super::LIST;
use crate::WrongCall;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(clap::Args)]
pub struct Image {
    /// Where the image's files are
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

impl Image {
    /// Where a path of the image is here. An absolute link in it would lead to this machine's files.
    pub fn path(&self, within: &str) -> Result<PathBuf> {
        let root = self.root.canonicalize().map_err(|error| {
            WrongCall(format!("cannot use {:?} as the root: {error}", self.root))
        })?;
        let path = root.join(within.trim_start_matches('/'));
        let existing =
            path.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(&root);
        let real = existing.canonicalize().ok().filter(|real| real.starts_with(&root));
        let real = real.with_context(|| {
            format!("{existing:?} is a link that leads nowhere or out of {root:?}")
        })?;
        Ok(real.iter().chain(path.strip_prefix(existing)?).collect())
    }

    pub fn read_list(&self) -> Result<(PathBuf, String)> {
        let path = self.path(LIST)?;
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok((path, String::new())),
            text => Ok((path.clone(), text.with_context(|| format!("cannot read {path:?}"))?)),
        }
    }

    /// With the image's own shell and loader where it can: that takes root.
    pub fn prove_it_loads(&self, library: &Path) -> Result<()> {
        let root = self.root.canonicalize()?;
        // SAFETY: geteuid has no precondition.
        let can_enter =
            unsafe { libc::geteuid() } == 0 && root.join("bin/sh").symlink_metadata().is_ok();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", ":"]).env_clear().env("LD_BIND_NOW", "1").current_dir(&root);
        // Relative, since the root's own path may hold a space.
        shell.env("LD_PRELOAD", Path::new(".").join(library.strip_prefix(&root)?));
        if root != Path::new("/") && can_enter {
            // SAFETY: the closure makes one system call, with a C string.
            unsafe {
                shell.pre_exec(|| {
                    if libc::chroot(c".".as_ptr()) == 0 {
                        Ok(())
                    } else {
                        Err(io::Error::last_os_error())
                    }
                })
            };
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
