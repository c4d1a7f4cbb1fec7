//! The judgement of one node, or of two, in each of its forms.

mod json;
mod metrics;
mod text;

pub use json::{json, report_json};
pub use metrics::metrics;
pub use text::table;
