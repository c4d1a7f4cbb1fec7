//! This process's `DMABUF_SHIM_*` variables, read at its first registration.

use crate::output;
use diagnosis::settings::{Level, Settings};
use once_cell::race::OnceBox;

static SETTINGS: OnceBox<Settings> = OnceBox::new();

pub fn get() -> &'static Settings {
    SETTINGS.get().unwrap_or_else(load)
}

#[cold]
fn load() -> &'static Settings {
    let (settings, complaints) = Settings::from_environment();
    // If several threads race here, only the one whose settings are stored logs the complaints.
    if SETTINGS.set(Box::new(settings)).is_ok() && get().log > Level::Off {
        for complaint in complaints {
            output::say(format_args!("{complaint}"));
        }
    }
    get()
}
