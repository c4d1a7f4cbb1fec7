//! `dmabuf-shim enable` and `disable`.
//!
//! The list names a copy of the library, which no package owns. If it named the package's own,
//! uninstalling that would make the loader complain at the start of every process.

mod list;

use crate::installed::{self, LIBRARY};
use crate::{WrongCall, screen};
use anyhow::{Context, Result, anyhow, ensure};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use tempfile::NamedTempFile;

const LIST: &str = "/etc/ld.so.preload";
const OUR_FOLDER: &str = "dmabuf-shim-enabled";

/// Load the shim into every process of this image, through /etc/ld.so.preload.
#[derive(clap::Args)]
#[command(after_help = "Example, in a Dockerfile:
  RUN dmabuf-shim enable

Run it again after an upgrade: the list names a copy of the library.")]
pub struct EnableOptions {
    #[command(flatten)]
    image: Image,
    /// The folder, within the image, under which the copy is kept
    #[arg(long, value_name = "DIR", default_value = "/usr/local/lib")]
    under: String,
}

/// Undo `enable`.
#[derive(clap::Args)]
#[command(after_help = "Example:
  dmabuf-shim disable --root /mnt/image")]
pub struct DisableOptions {
    #[command(flatten)]
    image: Image,
}

#[derive(clap::Args)]
struct Image {
    /// Where the image's files are
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

impl Image {
    /// Where a path of the image is here. An absolute link in it would lead to this machine's files.
    fn path(&self, within: &str) -> Result<PathBuf> {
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

    fn read_list(&self) -> Result<(PathBuf, String)> {
        let path = self.path(LIST)?;
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok((path, String::new())),
            text => Ok((path.clone(), text.with_context(|| format!("cannot read {path:?}"))?)),
        }
    }

    /// With the image's own shell and loader where it can: that takes root.
    fn prove_it_loads(&self, library: &Path) -> Result<()> {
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

fn cannot_write(path: &Path, error: io::Error) -> anyhow::Error {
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
fn stage(path: &Path, bytes: &[u8]) -> Result<NamedTempFile> {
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

fn put_in_place(staged: NamedTempFile, path: &Path) -> Result<()> {
    staged.persist(path).map(drop).map_err(|failed| cannot_write(path, failed.error))
}

fn ensure_writable(list: &Path) -> Result<()> {
    let is_read_only = fs::metadata(list).is_ok_and(|file| file.permissions().readonly());
    ensure!(
        !is_read_only,
        "{list:?} is read-only, which is likely on purpose. Make it writable first"
    );
    Ok(())
}

pub fn enable(EnableOptions { image, under }: EnableOptions) -> Result<ExitCode> {
    let entry = format!("{}/{OUR_FOLDER}/{LIBRARY}", under.trim().trim_end_matches('/'));
    if !list::can_hold(&entry) || entry.contains("/../") {
        return Err(WrongCall(format!(
            "{LIST} cannot hold {entry:?}: give an absolute path with no space, colon, # or .."
        ))
        .into());
    }
    let ((list_path, text), copy) = (image.read_list()?, image.path(&entry)?);
    ensure_writable(&list_path)?;
    let new_list = stage(&list_path, list::with_shim(&text, &entry).as_bytes())?;
    let new_copy = stage(&copy, &fs::read(installed::library(false)?)?)?;
    image.prove_it_loads(new_copy.path())?;
    put_in_place(new_copy, &copy)?;
    put_in_place(new_list, &list_path)?;
    remove_copies(&image, list::without_shim(&text).1.into_iter().filter(|old| *old != entry))?;
    screen::line(format_args!(
        "Enabled: {} names {entry}. Processes that start from now on have the shim.",
        list_path.display()
    ))?;
    Ok(ExitCode::SUCCESS)
}

pub fn disable(DisableOptions { image }: DisableOptions) -> Result<ExitCode> {
    let (list_path, text) = image.read_list()?;
    let (others, removed) = list::without_shim(&text);
    if !removed.is_empty() {
        ensure_writable(&list_path)?;
        match others.is_empty() {
            true => fs::remove_file(&list_path).map_err(|error| cannot_write(&list_path, error))?,
            false => put_in_place(stage(&list_path, others.as_bytes())?, &list_path)?,
        }
        remove_copies(&image, removed)?;
    }
    screen::line(format_args!(
        "Disabled: {} does not name the shim. Running processes keep it.",
        list_path.display()
    ))?;
    Ok(ExitCode::SUCCESS)
}

/// Only those that `enable` made.
fn remove_copies<'a>(image: &Image, entries: impl IntoIterator<Item = &'a str>) -> Result<()> {
    for entry in entries
        .into_iter()
        .filter(|entry| Path::new(entry).ends_with(Path::new(OUR_FOLDER).join(LIBRARY)))
    {
        let copy = image.path(entry)?;
        let _may_be_gone =
            fs::remove_file(&copy).and_then(|()| fs::remove_dir(copy.with_file_name("")));
    }
    Ok(())
}
