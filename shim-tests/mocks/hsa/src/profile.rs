//! What differs between releases of ROCr. The linker picks the profile, and leaves out the functions
//! that it lacks.

use mock_support::{entry_points, setting};

unsafe extern "C" {
    /// Such as 63 for ROCm 6.3. 2026 stands for that year's development source.
    safe static mock_rocm_profile: u32;
}

pub fn is_2026() -> bool {
    mock_rocm_profile == 2026
}

/// A VMM reservation is ordinary host memory, which stays behind whatever the GPU maps there.
pub fn reserves_host_pages() -> bool {
    mock_rocm_profile < 64
}

/// `hsa_amd_pointer_info` tells mapped VMM from a bare reservation.
pub fn describes_vmm() -> bool {
    mock_rocm_profile >= 72
}

pub fn has_uncached_flag() -> bool {
    mock_rocm_profile >= 70
}

pub fn survives_export_of_interop_memory() -> bool {
    mock_rocm_profile == 60
}

/// `hsa_amd_vmem_set_access` takes access away from every GPU that it does not name.
pub fn replaces_vmm_access() -> bool {
    mock_rocm_profile == 60
}

/// Until September 2026, that year's `hsa_amd_pointer_info` crashed on imported VMM memory.
pub fn crashes_on_imported_vmm() -> bool {
    is_2026() && setting("MOCK_ROCR_IMPORT_FIX").is_none()
}

pub fn shares_by_dmabuf() -> bool {
    match setting("HSA_ENABLE_IPC_MODE_LEGACY") {
        Some(legacy) => legacy == "0" && mock_rocm_profile >= 63,
        None => mock_rocm_profile >= 72,
    }
}

/// Whether the GPUs can share the host's page tables, which depends on the kernel.
pub fn has_svm() -> bool {
    setting("MOCK_AMDGPU_NO_SVM").is_none()
}

entry_points! {
    // Only its presence is of use: it came with 6.4.
    fn hsa_amd_signal_wait_all() { Err(crate::ERROR) }
}
