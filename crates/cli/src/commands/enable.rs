//! `dmabuf-shim enable` and `disable`.

use crate::install::enable::{self, Image};
use crate::output::screen;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Load the shim into every process of this image, through /etc/ld.so.preload.
#[derive(clap::Args)]
#[command(after_help = "Example, in a Dockerfile:
  RUN dmabuf-shim enable

Run it again after an upgrade, because /etc/ld.so.preload names a copy of the library.")]
pub struct EnableOptions {
    /// The root folder of the image to change
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// The folder, within the image, in which to keep the copy of the library
    #[arg(long, value_name = "DIR", default_value = "/usr/local/lib")]
    under: String,
}

/// Take the shim out of /etc/ld.so.preload again.
#[derive(clap::Args)]
#[command(after_help = "Example:
  dmabuf-shim disable --root /mnt/image")]
pub struct DisableOptions {
    /// The root folder of the image to change
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

pub fn enable(EnableOptions { root, under }: EnableOptions) -> Result<ExitCode> {
    let (list, entry) = enable::enable(&Image { root }, &under)?;
    let list = list.display();
    let entry = entry.display();
    screen::line(format_args!(
        "Enabled: {list} names {entry}. Processes that start from now on have the shim."
    ))?;
    Ok(ExitCode::SUCCESS)
}

pub fn disable(DisableOptions { root }: DisableOptions) -> Result<ExitCode> {
    let list = enable::disable(&Image { root })?;
    screen::line(format_args!(
        "Disabled: {} does not name the shim. Running processes keep it.",
        list.display()
    ))?;
    Ok(ExitCode::SUCCESS)
}
