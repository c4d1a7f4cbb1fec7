//! `dmabuf-shim enable` and `disable`.
//!
//! The list names a copy of the library, which no package owns. If it named the package's own,
//! uninstalling that would make the loader complain at the start of every process.

mod files;
mod image;
mod list;

use crate::installed::{self, LIBRARY};
use crate::{WrongCall, screen};
use anyhow::Result;
use files::{cannot_write, ensure_writable, put_in_place, stage};
use image::Image;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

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
