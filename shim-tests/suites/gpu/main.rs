//! The real NVIDIA driver, with mock verbs. `shim-tests/suites/gpu/run.sh` runs this.

#[path = "../quick/library/cuda_conformance.rs"]
mod cuda_conformance;
mod real_driver;
#[path = "../quick/library/stale_endings.rs"]
mod stale_endings;
#[path = "../quick/library/stale_regions.rs"]
mod stale_regions;
