//! What was seen and measured.

#[cfg(test)]
pub mod fixtures;
pub mod place;
pub mod trials;
