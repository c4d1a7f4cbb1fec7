//! Which allocator built a range out of several ROCm VMM handles, and how to make it stop.

use std::{env, fmt};

const MIB: u64 = 1 << 20;
/// PyTorch obeys the first of these that is set. The cure names each that turns expandable segments
/// on, because a user who unsets one would otherwise meet the next.
const PYTORCH_VARIABLES: [&str; 3] =
    ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmmAllocator {
    MemorySaver,
    VllmSleepMode,
    HipMallocAsync,
    /// For each of PyTorch's variables, whether it turns them on.
    ExpandableSegments([bool; 3]),
}

impl VmmAllocator {
    /// The likely allocator, going by the handles' size and this process's environment.
    pub fn infer(handle_size: u64, is_rocm_7: bool) -> Option<Self> {
        let text = |name| env::var(name).unwrap_or_default().to_ascii_lowercase().replace(' ', "");
        let vllm_chunk =
            text("VLLM_ROCM_SLEEP_MEM_CHUNK_SIZE").parse().unwrap_or(256u64).saturating_mul(MIB);
        let expandable =
            PYTORCH_VARIABLES.map(|name| text(name).contains("expandable_segments:true"));
        // The memory saver for ROCm 7 makes one handle for each allocation.
        if !is_rocm_7 && text("LD_PRELOAD").contains("torch_memory_saver") {
            Some(Self::MemorySaver)
        } else if handle_size == vllm_chunk {
            Some(Self::VllmSleepMode)
        } else if is_rocm_7 && handle_size == 32 * MIB {
            Some(Self::HipMallocAsync)
        } else {
            expandable.contains(&true).then_some(Self::ExpandableSegments(expandable))
        }
    }
}

/// Writes the cure.
impl fmt::Display for VmmAllocator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::MemorySaver => f.write_str("SGLang's memory saver made it: leave out --enable-memory-saver"),
            Self::VllmSleepMode => f.write_str(
                "vLLM's sleep mode likely made it: set VLLM_ROCM_SLEEP_MEM_CHUNK_SIZE, in MB, above the allocation's size",
            ),
            Self::HipMallocAsync => f.write_str("hipMallocAsync likely made it: set DEBUG_HIP_MEM_POOL_VMHEAP=0"),
            Self::ExpandableSegments(are_on) => {
                f.write_str("PyTorch's expandable segments made it: set")?;
                for (name, _) in PYTORCH_VARIABLES.iter().zip(are_on).filter(|(_, is_on)| **is_on) {
                    write!(f, " {name}=expandable_segments:False")?;
                }
                Ok(())
            }
        }
    }
}
