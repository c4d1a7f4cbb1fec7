//! Every reason why a registration can fail, with its name in traces and its cure.

use crate::{Errno, Size, cures};
use std::fmt;

macro_rules! causes {
    ($($variant:ident $code:literal: $explanation:literal, $cure:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cause { $($variant),* }

        impl Cause {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in traces. It never changes once released.
            pub fn code(self) -> &'static str {
                match self { $(Self::$variant => $code),* }
            }

            pub fn explanation(self) -> &'static str {
                match self { $(Self::$variant => $explanation),* }
            }

            pub fn cure(self) -> &'static str {
                match self { $(Self::$variant => $cure),* }
            }
        }
    };
}

const RUN_DOCTOR: &str = "Run `dmabuf-shim doctor`";
const CHECK_LENGTH: &str = "Check the address and length that the program passes";

causes! {
    EmptyRange "empty_range": "the range is empty", CHECK_LENGTH;
    WrappingRange "wrapping_range": "the range wraps around the address space", CHECK_LENGTH;
    OutsideAllocation "outside_allocation": "the range runs past the end of its allocation", CHECK_LENGTH;
    MemoryWindows "mw_bind": "a dma-buf region cannot have IBV_ACCESS_MW_BIND",
        "Turn memory windows off in the program";
    ZeroBased "zero_based": "a dma-buf region cannot have IBV_ACCESS_ZERO_BASED",
        "Have the program address the region by its pointer";
    Flush "flush": "a dma-buf region cannot have the IBV_ACCESS_FLUSH flags",
        "Turn RDMA flush off in the program";
    UnknownAccess "unknown_access": "the access flags hold a right that a dma-buf region cannot have",
        "Check the flags that the program passes";
    IovaMismatch "iova_mismatch": "the iova and the address lie at different places within a page",
        "Have the program pass the address as the iova, or align both to a page";

    RuntimeFailed "runtime_failed": "a call to the GPU runtime failed", RUN_DOCTOR;
    RuntimeTooOld "runtime_too_old": "the GPU runtime is too old to export a dma-buf",
        "Upgrade to ROCm 5.6 or a CUDA 11.7 driver, or later";
    ExportUnsupported "export_unsupported": "this GPU or its driver cannot export a dma-buf",
        "Use NVIDIA's open kernel module on a card with GPUDirect RDMA, or load nvidia-peermem, which needs no export";
    IntegratedGpu "integrated_gpu": "an integrated GPU, such as a DGX Spark's, cannot export its memory",
        "Have the program register pinned host memory (cudaHostAlloc), which this GPU reaches as fast";
    PcieMappingRefused "pcie_mapping_refused": "the driver gives the PCIe mapping only from 570, and on a coherent GPU such as Grace's",
        "Leave DMABUF_SHIM_CUDA_MAPPING unset";
    ExportRefused "export_refused": "the GPU runtime will not export this range",
        "Check that all of it is mapped, and was allocated by this process";
    ExportFailed "export_failed": "the GPU driver failed to export a dma-buf", RUN_DOCTOR;
    NoFileDescriptors "no_file_descriptors": "no file descriptor is left for the dma-buf",
        "Raise the limit on open files (`ulimit -n`)";
    NoContext "no_context": "no CUDA context is active on this GPU",
        "Have the program use the GPU before it registers memory";
    Imported "imported": "ROCm cannot export memory imported by IPC or graphics interop",
        "Register it in the process that allocated it";
    Vmm "vmm": "the range does not lie within one mapping of ROCm virtual memory (VMM), and a region holds only one",
        cures::AVOID_ANY_VMM;
    VmmUnsettled "vmm_unsettled": "the shim found no single answer about which memory is mapped at this VMM address",
        "Check that no graphics library in this process maps GPU memory at the same address";
    VmmUnseen "vmm_unseen": "the shim has not seen this VMM memory mapped for any GPU in this process",
        "Have the program call hipMemSetAccess before it registers. If it does, preload the shim from the process's start, \
         and do not load ROCm with RTLD_DEEPBIND";
    VmmTableFull "vmm_table_full": "the process has had more GPU mappings at once than the 1,048,576 that the shim records",
        "Have the program map fewer, larger VMM handles";
    StaleRegion "stale_region": "memory was mapped anew under a region that was still registered, and no key can follow it",
        "Have the program deregister before it unmaps (sleeps), and register again after it maps (wakes)";
    WouldMigrate "would_migrate":
        "this kernel lacks CONFIG_PCI_P2PDMA or CONFIG_DMABUF_MOVE_NOTIFY, so amdgpu would move the buffer to system RAM",
        "Boot a kernel with both, or set DMABUF_SHIM_ALLOW_MIGRATION=on if `dmabuf-shim check` advises it";
    PinningWouldMigrate "pinning_would_migrate":
        "this NIC pins the buffer, and amdgpu before Linux 6.15 or DKMS 6.14.14 then moves it to system RAM",
        "Upgrade amdgpu (ROCm 7.0 has it), or set DMABUF_SHIM_ALLOW_MIGRATION=on if `dmabuf-shim check` advises it";
    BufferMoved "buffer_moved": "amdgpu's counters show that registration moves the buffer to system RAM, where the GPU may not see the NIC's bytes",
        "Run `dmabuf-shim check`, which measures it again and names the reason";
    PlacementUnproven "placement_unproven":
        "amdgpu is likely to move the buffer to system RAM for this NIC, and its counters cannot be read to show otherwise",
        "Give the process the host's /sys, or upgrade amdgpu (ROCm 7.0 has it) and use a NIC under the GPU's PCIe switch";
    MappingUnsettled "mapping_unsettled":
        "neither sysfs nor the driver shows which of this coherent GPU's two mappings reaches this NIC, and the wrong one loses bytes",
        "Start the program with `dmabuf-shim run --check`, or set the DMABUF_SHIM_CUDA_MAPPING that `dmabuf-shim check` prints";
    LargeBehindIommu "large_behind_iommu":
        "behind a translating IOMMU, this kernel can give a region of this size and alignment wrong addresses",
        cures::avoid_large_blocks();

    VerbsTooOld "verbs_too_old": "this libibverbs is too old for dma-buf", "Upgrade to rdma-core 34 or later";
    ProviderTooOld "provider_too_old": "this NIC's provider is too old for dma-buf, and its requests hold data of its own",
        "Upgrade rdma-core: irdma needs 45, bnxt_re 48, mana 57 and ionic 61";
    DevxKernelTooOld "devx_kernel_too_old": "this kernel's mlx5 takes no dma-buf for DEVX memory, such as a GPU-resident queue",
        "Upgrade to Linux 6.1 or later";
    NoAtomics "no_atomics": "the program asks for IBV_ACCESS_REMOTE_ATOMIC, and this NIC has no atomics",
        "Turn remote atomics off in the program, or use a NIC or firmware that has them";
    MissingRight "missing_right": "this NIC takes dma-bufs, but likely lacks a right that the program asks for, as EFA before p5 lacks remote write",
        "Have the program transfer by reading, or use a NIC that has RDMA write";
    KernelTooOld "kernel_too_old": "this kernel's RDMA stack has no dma-buf support", "Upgrade to Linux 5.12 or later";
    NicUnsupported "nic_unsupported": "this NIC's driver has no dma-buf support", RUN_DOCTOR;
    Topology "topology": "the NVIDIA driver refuses the PCIe topology between this GPU and this NIC",
        "Use a NIC under the GPU's own PCIe switch; `dmabuf-shim check --all-pairs` finds one";
    MappingExhausted "mapping_exhausted":
        "the mapping found no room, likely in BAR1, the IOMMU or the NIC's translation tables",
        cures::MAKE_ROOM_TO_MAP;
    DmabufRejected "dmabuf_rejected": "the NIC's driver rejected the dma-buf", RUN_DOCTOR;

    Memlock "memlock": "it likely exceeds the limit on locked memory, RLIMIT_MEMLOCK",
        cures::raise_memlock(cures::is_in_pod());
    MaxMrSize "max_mr_size": "it is longer than this NIC's max_mr_size", "Register it in smaller pieces";
    ErdmaBudget "erdma_budget":
        "this eRDMA NIC has likely used up its total registration budget, which small pages use faster",
        "Register less, or back host memory with huge pages";
    PinningExhausted "pinning_exhausted": "the kernel or the NIC likely has no room to pin and map that much",
        "Register less, or back it with huge pages";
    MapCount "map_count": "the process has as many mappings as vm.max_map_count allows",
        "Raise that sysctl on the host (a pod cannot), or register fewer, larger buffers";
    HugePageAlignment "huge_page_alignment": "it starts or ends inside a huge page, which fork protection cannot split",
        "Align both ends to the huge page, or set RDMAV_HUGEPAGES_SAFE=1";
    ReadOnly "read_only": "the memory is read-only, and the program asks for a right to write",
        "Map it writable, or ask only for remote read";
    SharedFile "shared_file": "the kernel pins a shared file for writing only if it is on tmpfs or hugetlbfs",
        "Put the file in /dev/shm, or register anonymous memory";
    UnservedDevice "unserved_device": "it is likely a device's memory, but no CUDA or ROCm runtime claims it, and the shim serves no other",
        "Use that vendor's peer-memory driver or the program's own dma-buf path, or copy through host memory";
    PlainRefused "plain_refused": "no loaded GPU runtime claims it as device memory, and the kernel refused it",
        "Check that the range is mapped and that the access flags are valid";
}

impl Cause {
    pub fn from_code(code: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|cause| cause.code() == code)
    }

    /// Whether its only cure is to have `doctor` look for one.
    pub fn is_left_to_doctor(self) -> bool {
        self.cure() == RUN_DOCTOR
    }

    /// The cure for a process other than this one, which may be in a pod.
    pub fn cure_elsewhere(self, is_in_pod: bool) -> &'static str {
        if self == Self::Memlock { cures::raise_memlock(is_in_pod) } else { self.cure() }
    }

    pub fn because(self, evidence: Evidence) -> Refusal {
        Refusal { cause: self, evidence, vmm_allocator: None }
    }
}

/// What was observed, as opposed to what is concluded from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    None,
    Errno(Errno),
    Status { call: &'static str, status: u32 },
    Limit { errno: Errno, limit: Size },
    HugePage { errno: Errno, size: Size },
    Seen { errno: Errno, seen: &'static str },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub cause: Cause,
    pub evidence: Evidence,
    /// If this is known, its cure replaces the cause's general one.
    pub vmm_allocator: Option<crate::VmmAllocator>,
}

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        cause.because(Evidence::None)
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::Errno(errno) => write!(f, "{errno}"),
            Self::Status { call, status } => write!(f, "{call} returned {status}"),
            Self::Limit { errno, limit } => write!(f, "{errno}; the limit is {limit}"),
            Self::HugePage { errno, size } => write!(f, "{errno}; its pages are {size}"),
            Self::Seen { errno, seen } => write!(f, "{errno}; {seen}"),
        }
    }
}

impl Refusal {
    pub fn reason(&self) -> String {
        match self.evidence {
            Evidence::None => self.cause.explanation().into(),
            evidence => format!("{} ({evidence})", self.cause.explanation()),
        }
    }

    pub fn cure(&self) -> String {
        self.vmm_allocator
            .map_or_else(|| self.cause.cure().into(), |allocator| allocator.to_string())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}. {}.", self.reason(), self.cure())
    }
}
