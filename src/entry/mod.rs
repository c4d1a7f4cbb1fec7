//! What the library exports, and the guard that every hook runs under.

mod guard;
mod hook;
mod ioctl;
mod look_up;
mod verbs;
