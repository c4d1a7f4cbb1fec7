//! The settings that may fix a failure. `check` advises one only after it has seen it work.

use diagnosis::Cause;
use diagnosis::settings::{Mode, Settings};
use jobs::{Ending, Measurement};

pub const MODE: &str = "DMABUF_SHIM_MODE";
pub const MAPPING: &str = "DMABUF_SHIM_CUDA_MAPPING";
pub const ALLOW_MIGRATION: &str = "DMABUF_SHIM_ALLOW_MIGRATION";

/// The search for settings with which one pair works. No value is tried twice, so it comes to an end.
pub struct Search {
    settings: Settings,
    /// This is `None` until the shim has said that it cannot choose the mapping itself.
    untried_mappings: Option<Vec<&'static str>>,
}

impl Search {
    pub fn from(settings: &Settings) -> Self {
        Self { settings: settings.clone(), untried_mappings: None }
    }

    /// Gives the next variable to try, on top of the earlier ones.
    pub fn next(&mut self, failed: &Measurement) -> Option<(&'static str, &'static str)> {
        let Self { settings, untried_mappings } = self;
        let cause = failed.cause.as_deref().and_then(Cause::from_code);
        let would_migrate = matches!(cause, Some(Cause::WouldMigrate | Cause::PinningWouldMigrate));
        if cause == Some(Cause::MappingUnsettled) {
            untried_mappings.get_or_insert_with(|| vec!["default", "pcie"]);
        }
        // A wrong setting loses bytes or requests. A NIC that hangs its worker would do so with any.
        if failed.on_host_memory || failed.had_no_traffic() || failed.ending == Some(Ending::Hung) {
            None
        } else if settings.mode == Mode::Off {
            settings.mode = Mode::Auto;
            Some((MODE, "auto"))
        } else if would_migrate && !settings.allow_migration {
            settings.allow_migration = true;
            Some((ALLOW_MIGRATION, "on"))
        } else if settings.cuda_mapping.take().is_some() {
            Some((MAPPING, "auto"))
        } else if let Some(mapping) = untried_mappings.as_mut().and_then(Vec::pop) {
            Some((MAPPING, mapping))
        } else if failed.registered && settings.mode == Mode::Auto {
            // A peer-memory driver may register what it cannot reach.
            settings.mode = Mode::Always;
            Some((MODE, "always"))
        } else {
            None
        }
    }
}
