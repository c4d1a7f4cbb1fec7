//! The two ways in which a registration reaches a NIC: through a hooked verb, or through an ioctl.

pub mod kernel;
pub mod verbs;
