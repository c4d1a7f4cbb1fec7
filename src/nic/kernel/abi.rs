//! The kernel's uverbs ioctl, from `rdma_user_ioctl_cmds.h` and its neighbours. A test checks the
//! constants against the real headers.

/// Declares constants, and lists them for that test.
macro_rules! header_constants {
    ($($name:ident: $type:ty = $value:expr, $in_header:literal;)*) => {
        $(pub const $name: $type = $value;)*
        #[allow(dead_code)]
        pub const HEADER_CONSTANTS: &[(&str, u64)] = &[$(($in_header, $name as u64)),*];
    };
}

header_constants! {
    VERBS_IOCTL: u32 = 0xc018_1b01, "RDMA_VERBS_IOCTL";
    MANDATORY: u16 = 1, "UVERBS_ATTR_F_MANDATORY";
    VALID_OUTPUT: u16 = 2, "UVERBS_ATTR_F_VALID_OUTPUT";
    FIRST_DRIVER_ID: u16 = 0x1000, "UVERBS_UDATA_DRIVER_DATA_FLAG";
    DRIVER_MLX5: u32 = 1, "RDMA_DRIVER_MLX5";
    HEADER_SIZE: usize = 24, "sizeof(struct ib_uverbs_ioctl_hdr)";
    DATA_AT: usize = 8, "offsetof(struct ib_uverbs_attr, data)";
    ATTRIBUTE_SIZE: usize = 16, "sizeof(struct ib_uverbs_attr)";

    OBJECT_DEVICE: u16 = 0, "UVERBS_OBJECT_DEVICE";
    INVOKE_WRITE: u16 = 0, "UVERBS_METHOD_INVOKE_WRITE";
    WRITE_IN: u16 = 0, "UVERBS_ATTR_CORE_IN";
    WRITE_OUT: u16 = 1, "UVERBS_ATTR_CORE_OUT";
    WRITE_COMMAND: u16 = 2, "UVERBS_ATTR_WRITE_CMD";
    GET_CONTEXT: u16 = 3, "UVERBS_METHOD_GET_CONTEXT";
    COMMAND_GET_CONTEXT: u64 = 0, "IB_USER_VERBS_CMD_GET_CONTEXT";
    COMMAND_QUERY_DEVICE: u64 = 1, "IB_USER_VERBS_CMD_QUERY_DEVICE";
    COMMAND_REG_MR: u64 = 9, "IB_USER_VERBS_CMD_REG_MR";
    COMMAND_REREG_MR: u64 = 11, "IB_USER_VERBS_CMD_REREG_MR";
    COMMAND_DEREG_MR: u64 = 13, "IB_USER_VERBS_CMD_DEREG_MR";
    REG_MR_SIZE: u16 = 40, "sizeof(struct ib_uverbs_reg_mr)";
    REG_MR_ANSWER_SIZE: u16 = 12, "sizeof(struct ib_uverbs_reg_mr_resp)";
    ANSWER_LKEY_AT: u64 = 4, "offsetof(struct ib_uverbs_reg_mr_resp, lkey)";
    ANSWER_RKEY_AT: u64 = 8, "offsetof(struct ib_uverbs_reg_mr_resp, rkey)";
    REREG_HANDLE_AT: u64 = 8, "offsetof(struct ib_uverbs_rereg_mr, mr_handle)";
    REREG_FLAGS_AT: u64 = 12, "offsetof(struct ib_uverbs_rereg_mr, flags)";
    DEVICE_ANSWER_SIZE: usize = 176, "sizeof(struct ib_uverbs_query_device_resp)";
    MAX_MR_SIZE_AT: usize = 24, "offsetof(struct ib_uverbs_query_device_resp, max_mr_size)";
    ATOMIC_CAP_AT: usize = 108, "offsetof(struct ib_uverbs_query_device_resp, atomic_cap)";

    OBJECT_MR: u16 = 7, "UVERBS_OBJECT_MR";
    MR_DESTROY: u16 = 1, "UVERBS_METHOD_MR_DESTROY";
    DESTROY_HANDLE: u16 = 0, "UVERBS_ATTR_DESTROY_MR_HANDLE";

    QUERY_MR: u16 = 3, "UVERBS_METHOD_QUERY_MR";
    QUERY_HANDLE: u16 = 0, "UVERBS_ATTR_QUERY_MR_HANDLE";
    QUERY_LKEY: u16 = 1, "UVERBS_ATTR_QUERY_MR_RESP_LKEY";
    QUERY_RKEY: u16 = 2, "UVERBS_ATTR_QUERY_MR_RESP_RKEY";
    QUERY_LENGTH: u16 = 3, "UVERBS_ATTR_QUERY_MR_RESP_LENGTH";

    REG_DMABUF_MR: u16 = 4, "UVERBS_METHOD_REG_DMABUF_MR";
    DMABUF_HANDLE: u16 = 0, "UVERBS_ATTR_REG_DMABUF_MR_HANDLE";
    DMABUF_PD: u16 = 1, "UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE";
    DMABUF_OFFSET: u16 = 2, "UVERBS_ATTR_REG_DMABUF_MR_OFFSET";
    DMABUF_LENGTH: u16 = 3, "UVERBS_ATTR_REG_DMABUF_MR_LENGTH";
    DMABUF_IOVA: u16 = 4, "UVERBS_ATTR_REG_DMABUF_MR_IOVA";
    DMABUF_FD: u16 = 5, "UVERBS_ATTR_REG_DMABUF_MR_FD";
    DMABUF_ACCESS: u16 = 6, "UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS";
    DMABUF_LKEY: u16 = 7, "UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY";
    DMABUF_RKEY: u16 = 8, "UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY";

    OBJECT_UMEM: u16 = 0x1002, "MLX5_IB_OBJECT_DEVX_UMEM";
    UMEM_REG: u16 = 0x1000, "MLX5_IB_METHOD_DEVX_UMEM_REG";
    UMEM_DEREG: u16 = 0x1001, "MLX5_IB_METHOD_DEVX_UMEM_DEREG";
    UMEM_DEREG_HANDLE: u16 = 0x1000, "MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE";
    UMEM_HANDLE: u16 = 0x1000, "MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE";
    UMEM_ADDRESS: u16 = 0x1001, "MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR";
    UMEM_LENGTH: u16 = 0x1002, "MLX5_IB_ATTR_DEVX_UMEM_REG_LEN";
    UMEM_ACCESS: u16 = 0x1003, "MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS";
    UMEM_ID: u16 = 0x1004, "MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID";
    UMEM_PAGE_SIZES: u16 = 0x1005, "MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP";
    UMEM_FD: u16 = 0x1006, "MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD";
}

/// `IBV_REREG_MR_CHANGE_TRANSLATION`
pub const REREG_CHANGES_MEMORY: u32 = 1;

// `UVERBS_METHOD_REG_MR` is newer than those headers. The tests have rdma-core 65 send it instead.
pub const REG_MR: u16 = 5;
pub const MR_HANDLE: u16 = 0;
pub const MR_PD: u16 = 1;
pub const MR_DMA_HANDLE: u16 = 2;
pub const MR_IOVA: u16 = 3;
pub const MR_ADDRESS: u16 = 4;
pub const MR_LENGTH: u16 = 5;
pub const MR_ACCESS: u16 = 6;
pub const MR_FD: u16 = 7;
pub const MR_FD_OFFSET: u16 = 8;
pub const MR_LKEY: u16 = 9;
pub const MR_RKEY: u16 = 10;

/// `struct ib_uverbs_ioctl_hdr`. Its attributes follow it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub length: u16,
    pub object: u16,
    pub method: u16,
    pub attribute_count: u16,
    pub reserved: u64,
    pub driver: u32,
    pub more_reserved: u32,
}

/// `struct ib_uverbs_attr`
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attribute {
    pub id: u16,
    /// The length of the data, which is 0 for a handle or a raw descriptor.
    pub length: u16,
    pub flags: u16,
    pub reserved: u16,
    /// A handle, an input of up to eight bytes, or else an address.
    pub data: u64,
}

/// `struct ib_uverbs_reg_mr`
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct RegMr {
    pub response: u64,
    pub start: u64,
    pub length: u64,
    pub iova: u64,
    pub pd: u32,
    pub access: u32,
}
