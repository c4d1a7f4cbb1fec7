//! The report of one node, or of two, in each of its forms.

mod json;
mod metrics;
mod text;

pub use json::{NodeJson, json};
pub use metrics::metrics;
pub use text::table;
