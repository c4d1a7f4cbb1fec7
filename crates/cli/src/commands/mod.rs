//! Each subcommand's flags, and the wiring of its steps.

pub mod manual;
pub mod options;
pub mod report;
pub mod run;
pub mod status;
