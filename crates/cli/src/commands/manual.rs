//! Writes the man pages and the shell completions, for the packages.

use anyhow::Result;
use clap_complete::Shell;
use clap_mangen::roff::{Roff, bold, roman};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "dmabuf-shim"),
    (Shell::Zsh, "zsh/site-functions", "_dmabuf-shim"),
    (Shell::Fish, "fish/vendor_completions.d", "dmabuf-shim.fish"),
];

const EXIT_STATUS: [(&str, &str); 4] = [
    ("0", "All is well."),
    ("1", "A problem was found, or something could not be tested."),
    ("2", "The command line is wrong, or names a file or a process that cannot be read."),
    (
        "126, 127",
        "run could not start its command, or did not find it. Once that has started, the exit status is its own.",
    ),
];

/// The default comes first in each list of values.
const ENVIRONMENT: [(&str, &str); 12] = [
    (
        "DMABUF_SHIM_MODE=auto|always|off",
        "Use dma-buf for GPU memory if ibv_reg_mr fails, before ibv_reg_mr is tried, or never.",
    ),
    ("DMABUF_SHIM_LOG=warn|info|debug|off", "How much the library writes to standard error."),
    (
        "DMABUF_SHIM_TRACE=FILE",
        "Append a line of JSON for each GPU registration and each failure. %h is the host and %p the process.",
    ),
    (
        "DMABUF_SHIM_REPAIR=on|off",
        "Correct the offset when a program registers a dma-buf with a wrong offset of 0.",
    ),
    (
        "DMABUF_SHIM_STALE=revoke|warn|fail|off",
        "When memory is replaced under a region: end the region, log it, fail the mapping call, or do nothing.",
    ),
    (
        "DMABUF_SHIM_ALLOW_MIGRATION=off|on",
        "Register ROCm memory even if amdgpu may move it to system RAM.",
    ),
    (
        "DMABUF_SHIM_CUDA_MAPPING=auto|pcie|default",
        "The mapping of a CUDA export on a coherent GPU, such as Grace's.",
    ),
    (
        "DMABUF_SHIM_KERNEL_HAS_IOMMU_FIX=off|on",
        "This kernel has commit 15fe76e23615, so regions above 4 GiB are safe behind an IOMMU.",
    ),
    (
        "MC_*, MORI_*, UCX_*, NCCL_*",
        "check also tests with the fabric settings of each client whose variables are set.",
    ),
    (
        "SLURM_*, OMPI_*, RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT, JOB_COMPLETION_INDEX",
        "check --cluster takes its rank and its peers from the launcher.",
    ),
    (
        "ROCM_PATH",
        "Where HIP is looked for if it is not on the library path. The default is /opt/rocm.",
    ),
    ("NO_COLOR", "Leave colour out of the output on a terminal."),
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
    let folder = share.join("man/man1");
    fs::create_dir_all(&folder)?;
    let mut definition = definition.disable_help_subcommand(true);
    definition.build();
    let subcommands = definition.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    for command in subcommands.chain([&definition]) {
        let page = clap_mangen::Man::new(command.clone());
        let mut file = File::create(folder.join(page.get_filename()))?;
        page.render(&mut file)?;
        file.write_all(section("ENVIRONMENT", &ENVIRONMENT).as_bytes())?;
        file.write_all(section("EXIT STATUS", &EXIT_STATUS).as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn section(title: &str, entries: &[(&str, &str)]) -> String {
    let mut section = Roff::new();
    section.control("SH", [title]);
    for &(term, meaning) in entries {
        section.control("TP", []).text([bold(term)]).text([roman(meaning)]);
    }
    section.to_roff()
}
