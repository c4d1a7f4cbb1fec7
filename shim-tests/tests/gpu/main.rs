//! The real NVIDIA driver, with mock verbs. `shim-tests/gpu/run.sh` runs this.

#[path = "../quick/conformance.rs"]
mod conformance;
mod real_driver;
