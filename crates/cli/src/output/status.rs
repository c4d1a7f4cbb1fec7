//! One process, as a row of `status`.

use super::screen::name_of;
use crate::traces::process::Process;

pub fn row(process: &Process) -> String {
    let settings = match &process.settings {
        None => "settings unknown".into(),
        Some(settings) if settings.is_empty() => "default settings".into(),
        Some(settings) => {
            Vec::from_iter(settings.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
        }
    };
    let detail = match &process.library {
        Some(library) => format!(
            "{} at {library}; {settings}",
            process.version.as_deref().unwrap_or("0.1.0 or unreadable")
        ),
        None => process.error.clone().unwrap_or_default(),
    };
    format!(
        "{}\t{}\t{}\t{}",
        process.pid,
        process.name.escape_debug(),
        if process.off { "off".into() } else { name_of(process.shim) },
        detail.escape_debug()
    )
}
