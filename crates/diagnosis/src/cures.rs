//! Advice that depends on the platform, or on what the process shows of itself.

use std::env;

const IS_ARM: bool = cfg!(target_arch = "aarch64");
pub const IOMMU_PASS_THROUGH: &str = if IS_ARM { "iommu.passthrough=1" } else { "iommu=pt" };

/// The cure for a full BAR1 or IOMMU. An Arm server's GPU is usually coherent, and needs no BAR1.
pub(crate) const MAKE_ROOM_TO_MAP: &str = match IS_ARM {
    true => {
        "Register less, or boot with iommu.passthrough=1; `dmabuf-shim loopback --sweep` finds the limit"
    }
    false => {
        "Register less or on fewer NICs, boot with iommu=pt, or on NVIDIA use driver 580 or RMForceStaticBar1=1; \
         `dmabuf-shim loopback --sweep` finds the limit"
    }
};

/// The cure for RLIMIT_MEMLOCK. A pod needs its own, because its manifest has no field for that
/// limit.
pub(crate) fn raise_memlock() -> &'static str {
    match env::var_os("KUBERNETES_SERVICE_HOST") {
        Some(_) => {
            "In a pod, set LimitMEMLOCK=infinity in the systemd unit of the node's container runtime"
        }
        None => {
            "Run `ulimit -l unlimited`, or start the container with `--ulimit memlock=-1`; \
             for a service or a pod's container runtime, set LimitMEMLOCK=infinity"
        }
    }
}

/// PyTorch's allocator variables, each with the cure for when it turns expandable segments on.
const PYTORCH_VARIABLES: [(&str, &str); 3] = [
    (
        "PYTORCH_ALLOC_CONF",
        "PyTorch's expandable segments made it: set PYTORCH_ALLOC_CONF=expandable_segments:False",
    ),
    (
        "PYTORCH_CUDA_ALLOC_CONF",
        "PyTorch's expandable segments made it: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False",
    ),
    (
        "PYTORCH_HIP_ALLOC_CONF",
        "PyTorch's expandable segments made it: set PYTORCH_HIP_ALLOC_CONF=expandable_segments:False",
    ),
];

pub(crate) const AVOID_ANY_VMM: &str = "Turn off what made it: PyTorch's expandable segments \
    (PYTORCH_ALLOC_CONF=expandable_segments:False, likewise PYTORCH_CUDA_ALLOC_CONF and PYTORCH_HIP_ALLOC_CONF), \
    SGLang's memory saver, hipMallocAsync's heap on ROCm 7 (DEBUG_HIP_MEM_POOL_VMHEAP=0), or vLLM's \
    sleep-mode chunks (raise VLLM_ROCM_SLEEP_MEM_CHUNK_SIZE)";

/// The cure for a range over several ROCm VMM handles. The handle size hints at what made them.
pub fn avoid_vmm(handle_size: u64, is_rocm_7: bool) -> &'static str {
    const MIB: u64 = 1 << 20;
    let text = |name| env::var(name).unwrap_or_default().to_ascii_lowercase().replace(' ', "");
    let vllm_chunk =
        text("VLLM_ROCM_SLEEP_MEM_CHUNK_SIZE").parse().unwrap_or(256u64).saturating_mul(MIB);
    let pytorch =
        PYTORCH_VARIABLES.iter().find(|(name, _)| text(name).contains("expandable_segments:true"));
    if text("LD_PRELOAD").contains("torch_memory_saver") {
        "SGLang's memory saver made it: leave out --enable-memory-saver"
    } else if handle_size == vllm_chunk {
        "vLLM's sleep mode likely made it: set VLLM_ROCM_SLEEP_MEM_CHUNK_SIZE, in MB, above the allocation's size"
    } else if handle_size == 32 * MIB && is_rocm_7 {
        "hipMallocAsync likely made it: set DEBUG_HIP_MEM_POOL_VMHEAP=0"
    } else {
        pytorch.map_or(AVOID_ANY_VMM, |(_, cure)| cure)
    }
}
