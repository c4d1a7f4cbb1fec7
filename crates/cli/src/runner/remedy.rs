//! The settings that may fix a failure. `check` advises one only after it has seen it work.

use diagnosis::Cause;
use diagnosis::settings::{Mode, Settings};
use jobs::Measurement;
use std::collections::BTreeMap;

/// What is set on top of the command's environment.
pub type Variables = BTreeMap<&'static str, &'static str>;

pub const MODE: &str = "DMABUF_SHIM_MODE";

/// Gives the next variable to try, and applies it to `settings`. That rules it out for the next
/// call, so a search comes to an end.
pub fn next(failed: &Measurement, settings: &mut Settings) -> Option<(&'static str, &'static str)> {
    let cause = failed.cause.as_deref().and_then(Cause::from_code);
    let would_migrate = matches!(cause, Some(Cause::WouldMigrate | Cause::PinningWouldMigrate));
    if failed.on_host_memory {
        None
    } else if settings.mode == Mode::Off {
        settings.mode = Mode::Auto;
        Some((MODE, "auto"))
    } else if would_migrate && !settings.allow_migration {
        settings.allow_migration = true;
        Some(("DMABUF_SHIM_ALLOW_MIGRATION", "on"))
    } else if settings.cuda_mapping.take().is_some() {
        Some(("DMABUF_SHIM_CUDA_MAPPING", "auto"))
    } else if failed.registered && settings.mode == Mode::Auto {
        // A peer-memory driver may register what it cannot reach.
        settings.mode = Mode::Always;
        Some((MODE, "always"))
    } else {
        None
    }
}
