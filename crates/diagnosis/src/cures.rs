//! Advice that depends on the platform, or on what the process shows of itself.

use std::env;

const IS_ARM: bool = cfg!(target_arch = "aarch64");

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

/// The cure for the kernel's bug with blocks of 4 GiB.
pub fn avoid_large_blocks() -> &'static str {
    macro_rules! cure {
        ($pass_through:literal) => {
            concat!(
                "Use Linux 7.1, 6.12.94 or 6.1.176, boot with ",
                $pass_through,
                ", or register at most 4 GiB at a time (Mooncake: MC_MAX_MR_SIZE=4294967296); if this kernel has \
                 commit 15fe76e23615, set DMABUF_SHIM_KERNEL_HAS_IOMMU_FIX=on"
            )
        };
    }
    if IS_ARM { cure!("iommu.passthrough=1") } else { cure!("iommu=pt") }
}

pub fn is_in_pod() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

/// The cure for RLIMIT_MEMLOCK. A pod needs its own, because its manifest has no field for that
/// limit.
pub(crate) fn raise_memlock(is_in_pod: bool) -> &'static str {
    match is_in_pod {
        true => {
            "In a pod, set LimitMEMLOCK=infinity in the systemd unit of the node's container runtime"
        }
        false => {
            "Run `ulimit -l unlimited`, or start the container with `--ulimit memlock=-1`; \
             for a service or a pod's container runtime, set LimitMEMLOCK=infinity"
        }
    }
}

pub(crate) const AVOID_ANY_VMM: &str = "Turn off what made it: PyTorch's expandable segments \
    (PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False, likewise PYTORCH_HIP_ALLOC_CONF and PYTORCH_ALLOC_CONF), \
    SGLang's memory saver on ROCm 6, hipMallocAsync's heap on ROCm 7 (DEBUG_HIP_MEM_POOL_VMHEAP=0), or vLLM's \
    sleep-mode chunks (raise VLLM_ROCM_SLEEP_MEM_CHUNK_SIZE)";
