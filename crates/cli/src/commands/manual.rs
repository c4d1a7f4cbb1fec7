//! Writes the man pages and the shell completions, for the packages.

use anyhow::Result;
use clap_complete::Shell;
use std::fs::{self, File};
use std::path::Path;
use std::process::ExitCode;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "dmabuf-shim"),
    (Shell::Zsh, "zsh/site-functions", "_dmabuf-shim"),
    (Shell::Fish, "fish/vendor_completions.d", "dmabuf-shim.fish"),
];

pub fn write(definition: clap::Command, share: &Path) -> Result<ExitCode> {
    // The completions would offer the hidden subcommands too.
    let public = definition.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    let mut completed = clap::Command::new("dmabuf-shim")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(public.cloned());
    for (shell, folder, name) in COMPLETIONS {
        fs::create_dir_all(share.join(folder))?;
        clap_complete::generate(
            shell,
            &mut completed,
            "dmabuf-shim",
            &mut File::create(share.join(folder).join(name))?,
        );
    }
    fs::create_dir_all(share.join("man/man1"))?;
    clap_mangen::generate_to(definition, share.join("man/man1"))?;
    Ok(ExitCode::SUCCESS)
}
