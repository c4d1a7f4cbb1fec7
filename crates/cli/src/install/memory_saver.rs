//! torch_memory_saver before 0.0.10 assumes that it is alone in `LD_PRELOAD`. It replaces the
//! variable for the workers that it starts, and loads the whole variable as one path.

use crate::install::preload;
use crate::sysfs;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

const PACKAGE: &str = "torch_memory_saver";
const FIRST_GOOD_RELEASE: &[u32] = &[0, 0, 10];
const SGLANG_OPTION: &str = "--enable-memory-saver";

/// A warning, if the command uses the memory saver and that is not known to be new enough.
pub fn conflict(command: &[OsString]) -> Option<String> {
    let mentions = |text: &OsStr, word: &str| text.to_string_lossy().contains(word);
    let preloaded =
        preload::inherited().into_iter().find(|entry| mentions(entry.as_ref(), PACKAGE));
    let (folders, effect) = if let Some(library) = preloaded {
        // The wheel puts its libraries beside its metadata.
        (
            Vec::from_iter(library.parent().map(Into::into)),
            "fails to load if LD_PRELOAD also names the shim",
        )
    } else if command.iter().any(|argument| mentions(argument, SGLANG_OPTION)) {
        (
            package_folders(command[0].as_ref()),
            "takes the shim out of LD_PRELOAD for SGLang's workers",
        )
    } else {
        return None;
    };
    let versions: Vec<String> = folders.iter().flat_map(|folder| versions_in(folder)).collect();
    let installed = match versions.iter().find(|version| is_too_old(version)) {
        Some(version) => format!("Version {} is installed", version.escape_debug()),
        None if versions.is_empty() => "Its version here is unknown".into(),
        None => return None,
    };
    Some(format!(
        "{PACKAGE} before 0.0.10 {effect}. {installed}. \
         Either upgrade it (`pip install '{PACKAGE}>=0.0.10'`), or run `dmabuf-shim enable` in this image."
    ))
}

/// Where a Python program may find its packages. Nothing is run to ask, so for any other program,
/// such as a shell or `srun`, the answer is empty.
fn package_folders(program: &Path) -> Vec<PathBuf> {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    if !name.starts_with("python") && name != "sglang" {
        return Vec::new();
    }
    let folders_in =
        |variable| Vec::from_iter(env::split_paths(&env::var_os(variable).unwrap_or_default()));
    // Links are not followed, because a virtual environment's Python is a link to the system's.
    let executable = match program.components().count() {
        1 => {
            folders_in("PATH").iter().map(|folder| folder.join(program)).find(|path| path.is_file())
        }
        _ => Some(program.into()),
    };
    let Some(prefix) = executable.map(|path| path.with_file_name("..")) else { return Vec::new() };
    let mut libraries = vec![prefix.join("lib"), prefix.join("local/lib")];
    libraries.extend(env::home_dir().map(|home| home.join(".local/lib")));

    let mut folders = folders_in("PYTHONPATH");
    for library in libraries {
        for python in sysfs::names_in(&library).iter().filter(|name| name.starts_with("python")) {
            folders.extend(
                ["site-packages", "dist-packages"].map(|kind| library.join(python).join(kind)),
            );
        }
    }
    folders
}

fn versions_in(folder: &Path) -> Vec<String> {
    let version = |name: &String| {
        Some(name.strip_prefix(PACKAGE)?.strip_prefix('-')?.strip_suffix(".dist-info")?.to_owned())
    };
    sysfs::names_in(folder).iter().filter_map(version).collect()
}

/// A pre-release such as `0.0.10rc1` counts as too old.
fn is_too_old(version: &str) -> bool {
    let release = version.split(['.', '+']).map_while(|part| part.parse::<u32>().ok());
    release.lt(FIRST_GOOD_RELEASE.iter().copied())
}
