//! Each registration verb, called by name.

use crate::{Binding, Errno, Nic, Region};
use ibverbs_sys::{ibv_mr, ibv_pd};

#[allow(dead_code)]
#[path = "../../../src/nic/verbs/abi.rs"]
pub mod library_abi;
pub use library_abi::MrInitAttr;

pub const VERBS_BY_ADDRESS: [&str; 4] =
    ["ibv_reg_mr", "ibv_reg_mr_iova", "ibv_reg_mr_iova2", "ibv_reg_mr_ex"];

pub fn register_ex(
    nic: &Nic,
    binding: Binding,
    mut attributes: MrInitAttr,
) -> Result<Region<'_>, Errno> {
    type Verb = unsafe extern "C" fn(*mut ibv_pd, *mut MrInitAttr) -> *mut ibv_mr;
    // SAFETY: the type is the verb's own, and the kernel checks the range.
    unsafe {
        Region::returned(binding.find::<Verb>(c"ibv_reg_mr_ex", c"IBVERBS_1.15")?(
            nic.pd,
            &mut attributes,
        ))
    }
}

pub const VERBS_BY_DESCRIPTOR: [&str; 2] = ["ibv_reg_dmabuf_mr", "ibv_reg_mr_ex"];

/// A program's own dma-buf registration, with the pointer as its iova.
pub fn call_with_dmabuf<'a>(
    nic: &'a Nic,
    verb: &str,
    binding: Binding,
    (fd, fd_offset): (i32, u64),
    (address, length): (usize, usize),
) -> Result<Region<'a>, Errno> {
    let access = endpoint::READ_AND_WRITE;
    if verb == "ibv_reg_dmabuf_mr" {
        return Region::dmabuf(nic, binding, (fd, fd_offset), address, length, access);
    }
    let comp_mask = library_abi::MASK_FD | library_abi::MASK_FD_OFFSET | library_abi::MASK_IOVA;
    let iova = address as u64;
    let attributes =
        MrInitAttr { length, access, comp_mask, iova, fd, fd_offset, ..Default::default() };
    register_ex(nic, binding, attributes)
}

pub fn call<'a>(
    nic: &'a Nic,
    verb: &str,
    binding: Binding,
    (addr, length): (usize, usize),
    iova: u64,
    access: u32,
) -> Result<Region<'a>, Errno> {
    type Plain = unsafe extern "C" fn(*mut ibv_pd, usize, usize, u32) -> *mut ibv_mr;
    type WithIova = unsafe extern "C" fn(*mut ibv_pd, usize, usize, u64, u32) -> *mut ibv_mr;
    // SAFETY: each type is its verb's own, and the kernel checks the range.
    unsafe {
        Region::returned(match verb {
            "ibv_reg_mr" => {
                binding.find::<Plain>(c"ibv_reg_mr", c"IBVERBS_1.1")?(nic.pd, addr, length, access)
            }
            "ibv_reg_mr_iova" => binding.find::<WithIova>(c"ibv_reg_mr_iova", c"IBVERBS_1.7")?(
                nic.pd, addr, length, iova, access,
            ),
            "ibv_reg_mr_iova2" => binding.find::<WithIova>(c"ibv_reg_mr_iova2", c"IBVERBS_1.8")?(
                nic.pd, addr, length, iova, access,
            ),
            _ => {
                return register_ex(
                    nic,
                    binding,
                    MrInitAttr { length, access, comp_mask: 3, iova, addr, ..Default::default() },
                );
            }
        })
    }
}
