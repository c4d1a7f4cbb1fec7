//! The library's own declarations, against those made from the real headers.

#[allow(dead_code)]
#[path = "../../../../src/gpu/cuda/abi.rs"]
mod cuda;

use shim_tests::calls::library_abi as library;
use std::mem::offset_of;

#[test]
fn verbs_structs_match_ibverbs_sys() {
    use ibverbs_sys::*;
    assert_eq!(offset_of!(library::ProtectionDomain, context), offset_of!(ibv_pd, context));
    assert_eq!(offset_of!(library::Context, device), offset_of!(ibv_context, device));
    assert_eq!(offset_of!(library::Context, abi_compat), offset_of!(ibv_context, abi_compat));
    assert_eq!(offset_of!(library::Device, name), offset_of!(ibv_device, name));
    assert_eq!(offset_of!(library::Mr, addr), offset_of!(ibv_mr, addr));
    assert_eq!(
        offset_of!(library::DeviceAttr, max_mr_size),
        offset_of!(ibv_device_attr, max_mr_size)
    );
    assert_eq!(
        offset_of!(library::DeviceAttr, atomic_cap),
        offset_of!(ibv_device_attr, atomic_cap)
    );
    assert_eq!(offset_of!(library::Context, cmd_fd), offset_of!(ibv_context, cmd_fd));
    assert_eq!(offset_of!(library::Mr, handle), offset_of!(ibv_mr, handle));
    assert_eq!(size_of::<library::DeviceAttr>(), size_of::<ibv_device_attr>());
}

/// `ibverbs-sys` lacks `verbs_context`.
#[test]
fn the_pointer_into_libibverbs_is_where_verbs_h_puts_it() {
    let distance =
        "offsetof(struct verbs_context, context) - offsetof(struct verbs_context, create_cq_ex)";
    let claim = format!("{distance} == {} * sizeof(void *)", library::CREATE_CQ_EX_WORDS_BEFORE);
    shim_tests::assert_headers_agree("/usr/include".as_ref(), &["infiniband/verbs.h"], [claim]);
}

#[test]
fn amdgpus_requests_match_the_kernels_headers() {
    use shim_tests::drivers::drm_abi::*;
    let numbers = [
        ("(DRM_IOCTL_GEM_CLOSE & 0xffff)", GEM_CLOSE.into()),
        ("(DRM_IOCTL_AMDGPU_GEM_VA & 0xffff)", GEM_VA.into()),
        ("(AMDKFD_IOC_ACQUIRE_VM & 0xffff)", KFD_ACQUIRE_VM.into()),
        ("(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU & 0xffff)", KFD_ALLOCATE.into()),
        ("(AMDKFD_IOC_FREE_MEMORY_OF_GPU & 0xffff)", KFD_FREE.into()),
        ("DRM_IOCTL_VERSION", VERSION),
        ("DRM_IOCTL_PRIME_HANDLE_TO_FD", PRIME_HANDLE_TO_FD),
        ("AMDGPU_VA_OP_MAP", VA_OP_MAP),
        ("AMDGPU_VA_OP_UNMAP", VA_OP_UNMAP),
        ("AMDGPU_VA_OP_CLEAR", VA_OP_CLEAR),
        ("AMDGPU_VA_OP_REPLACE", VA_OP_REPLACE),
        ("AMDGPU_VM_PAGE_PRT", VM_PAGE_PRT),
    ];
    let layouts = [
        ("offsetof(struct drm_amdgpu_gem_va, operation)", offset_of!(GemVa, operation)),
        ("offsetof(struct drm_amdgpu_gem_va, flags)", offset_of!(GemVa, flags)),
        ("offsetof(struct drm_amdgpu_gem_va, va_address)", offset_of!(GemVa, address)),
        ("offsetof(struct drm_amdgpu_gem_va, offset_in_bo)", offset_of!(GemVa, offset)),
        ("offsetof(struct drm_amdgpu_gem_va, map_size)", offset_of!(GemVa, size)),
        (
            "offsetof(struct kfd_ioctl_alloc_memory_of_gpu_args, handle)",
            offset_of!(KfdAllocate, handle),
        ),
        ("offsetof(struct drm_prime_handle, fd)", offset_of!(PrimeHandle, fd)),
        ("offsetof(struct drm_version, name)", offset_of!(Version, name)),
        ("sizeof(struct drm_version)", size_of::<Version>()),
    ];
    let claims = (numbers.into_iter().map(|(name, value)| (name, value as usize)).chain(layouts))
        .map(|(name, value)| format!("{name} == {value}"));
    let headers = ["stddef.h", "drm/amdgpu_drm.h", "linux/kfd_ioctl.h"];
    shim_tests::assert_headers_agree(&shim_tests::emulator("include"), &headers, claims);
}

#[test]
fn cuda_constants_match_cudarc() {
    use cudarc::driver::sys::{
        CUdevice_attribute::*, CUmemRangeHandleType::*, CUmemorytype::*, CUpointer_attribute::*,
        CUresult::*,
    };
    let pairs = [
        (cuda::SUCCESS, CUDA_SUCCESS as u32),
        (cuda::ERROR_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE as u32),
        (cuda::ERROR_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED as u32),
        (cuda::ERROR_DEINITIALIZED, CUDA_ERROR_DEINITIALIZED as u32),
        (cuda::ERROR_STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY as u32),
        (cuda::ERROR_NO_DEVICE, CUDA_ERROR_NO_DEVICE as u32),
        (cuda::ERROR_INVALID_CONTEXT, CUDA_ERROR_INVALID_CONTEXT as u32),
        (cuda::ERROR_NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED as u32),
        (cuda::POINTER_CONTEXT, CU_POINTER_ATTRIBUTE_CONTEXT as u32),
        (cuda::POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE as u32),
        (cuda::POINTER_IS_MANAGED, CU_POINTER_ATTRIBUTE_IS_MANAGED as u32),
        (cuda::POINTER_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL as u32),
        (cuda::POINTER_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR as u32),
        (cuda::POINTER_RANGE_SIZE, CU_POINTER_ATTRIBUTE_RANGE_SIZE as u32),
        (cuda::POINTER_MEMPOOL_HANDLE, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE as u32),
        (cuda::POINTER_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR as u32),
        (cuda::POINTER_BUFFER_ID, CU_POINTER_ATTRIBUTE_BUFFER_ID as u32),
        (cuda::POINTER_MAPPING_SIZE, CU_POINTER_ATTRIBUTE_MAPPING_SIZE as u32),
        (cuda::DEVICE_INTEGRATED, CU_DEVICE_ATTRIBUTE_INTEGRATED as u32),
        (cuda::DEVICE_PCI_BUS, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID as u32),
        (cuda::DEVICE_PCI_SLOT, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID as u32),
        (cuda::DEVICE_PCI_DOMAIN, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID as u32),
        (
            cuda::DEVICE_USES_HOST_PAGE_TABLES,
            CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES as u32,
        ),
        (
            cuda::MAPPING_TYPE_PCIE,
            cudarc::driver::sys::CUmemRangeFlags::CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE
                as u32,
        ),
        (cuda::MEMORY_TYPE_DEVICE, CU_MEMORYTYPE_DEVICE as u32),
        (cuda::DEVICE_DMA_BUF_SUPPORTED, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED as u32),
        (cuda::HANDLE_TYPE_DMA_BUF_FD, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD as u32),
    ];
    assert_eq!(pairs.map(|(ours, _)| ours), pairs.map(|(_, theirs)| theirs));
}
