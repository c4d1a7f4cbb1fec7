//! What the library and the command both know about why a registration fails.

mod cause;
mod errno;
mod failed;
pub mod kernel;
pub mod memlock;
mod size;
pub mod trace;

pub use cause::{Cause, Evidence, Refusal};
pub use errno::Errno;
pub use failed::Failed;
pub use size::Size;
