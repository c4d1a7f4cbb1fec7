//! Where the kernel driver puts an exported buffer, and its counters in the mock host's sysfs.

use mock_support::dmabuf::Extent;
use mock_support::vram::Vram;
use mock_support::{gpu_count, publish_usage, setting};

/// A NIC that does not pin lets the buffer come home whenever the GPU runs.
pub fn before_the_gpu_runs(vram: &Vram) {
    if setting("MOCK_AMDGPU").as_deref() == Some("bounces") {
        (0..gpu_count()).for_each(|gpu| publish_usage(gpu, vram.used(gpu), 0));
    }
}

/// The bytes that a NIC will reach.
pub fn place_for_export(vram: &mut Vram, block: usize) -> Extent {
    let mapping = vram.mappings[&block];
    let (gpu, used, length) = (mapping.gpu, vram.used(mapping.gpu), mapping.extent.length);
    match setting("MOCK_AMDGPU").as_deref() {
        None => {}
        Some("moves" | "bounces") => publish_usage(gpu, used - length, length),
        Some("doubles") => publish_usage(gpu, used + length, 0),
        // The NIC gets a buffer in system RAM while the GPU goes on using VRAM.
        Some("splits") => {
            publish_usage(gpu, used, length);
            return vram.create(gpu, length as usize).extent;
        }
        Some(other) => panic!("MOCK_AMDGPU={other} is not moves, bounces, doubles or splits"),
    }
    mapping.extent
}
