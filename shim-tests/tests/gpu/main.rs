//! The real NVIDIA driver, with mock verbs. `shim-tests/gpu/run.sh` runs this.

#[path = "../quick/cuda_conformance.rs"]
mod cuda_conformance;
mod real_driver;
#[path = "../quick/stale_regions.rs"]
mod stale_regions;
