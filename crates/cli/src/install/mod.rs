//! How the library gets into a process.

pub mod enable;
pub mod files;
pub mod memory_saver;
pub mod preload;
pub mod signals;
