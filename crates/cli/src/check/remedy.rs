//! The settings that may mend a failure. `check` advises one only after it has seen it work.

use diagnosis::Cause;
use diagnosis::settings::{Mode, Settings};
use jobs::Measurement;
use std::collections::BTreeMap;
use std::env;
use std::os::unix::ffi::OsStringExt;

/// What is set on top of the command's environment.
pub type Variables = BTreeMap<&'static str, &'static str>;

pub const MODE: &str = "DMABUF_SHIM_MODE";

/// Each remedy rules itself out once it is in `variables`, so a search comes to an end.
pub fn next(failed: &Measurement, variables: &Variables) -> Option<(&'static str, &'static str)> {
    let (settings, _) = Settings::read(&|name| match variables.get(name) {
        Some(&value) => value.into(),
        None => env::var_os(name).unwrap_or_default().into_vec(),
    });
    let cause = failed.cause.as_deref().and_then(Cause::from_code);
    let would_migrate = matches!(cause, Some(Cause::WouldMigrate | Cause::PinningWouldMigrate));
    if settings.mode == Mode::Off {
        Some((MODE, "auto"))
    } else if would_migrate && !settings.allow_migration {
        Some(("DMABUF_SHIM_ALLOW_MIGRATION", "on"))
    } else if settings.cuda_mapping.is_some() {
        Some(("DMABUF_SHIM_CUDA_MAPPING", "auto"))
    } else if failed.registered && settings.mode == Mode::Auto {
        // A peer-memory driver may register what it cannot reach.
        Some((MODE, "always"))
    } else {
        None
    }
}
