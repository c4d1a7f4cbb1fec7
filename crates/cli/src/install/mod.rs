//! How the library gets into a process, and whether it has.

pub mod enable;
pub mod files;
pub mod memory_saver;
pub mod preload;
pub mod signals;
