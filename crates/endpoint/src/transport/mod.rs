//! The kinds of queue pair that carry RDMA. Each is created, connected and posted to in its own way.

mod efadv;
mod rc;
mod srd;

use crate::{Nic, NotConnected, Operation, Piece};
use anyhow::{Result, anyhow, bail, ensure};
use diagnosis::Errno;
use fabric::{Abilities, Address, TransportKind};
use ibverbs_sys::*;
use std::ptr::NonNull;

pub trait Transport {
    fn number(&self) -> u32;

    /// `rights` is what the other end may do here.
    fn connect(&mut self, path: Path, rights: u32) -> Result<()>;

    /// Posts one signalled request for each local and remote piece, as one batch.
    fn post(&self, operation: Operation, pieces: &[(Piece, Piece)]) -> Result<(), Errno>;
}

/// The way from one queue pair to another.
pub struct Path {
    pub route: ibv_ah_attr,
    pub pkey_index: u16,
    /// In bytes.
    pub mtu: u32,
    pub ours: Address,
    pub theirs: Address,
}

/// Makes a queue pair that holds `depth` requests, and whose completions go to `cq`.
pub fn create(nic: &Nic, cq: *mut ibv_cq, depth: u32) -> Result<Box<dyn Transport>> {
    Ok(match nic.abilities.transport {
        Some(TransportKind::Rc) => Box::new(rc::Rc::create(nic, cq, depth)?),
        Some(TransportKind::Srd) => Box::new(srd::Srd::create(nic, cq, depth)?),
        None => bail!("{} has no RC or SRD queue pairs with RDMA to test bytes with", nic.name),
    })
}

/// # Safety
/// The context is open.
pub unsafe fn abilities(context: *mut ibv_context) -> Abilities {
    // SAFETY: the caller vouches for the context, which points to its device.
    unsafe {
        match (*(*context).device).transport_type {
            IBV_TRANSPORT_IB => Abilities::RC,
            _ => srd::abilities(context).unwrap_or(Abilities { transport: None, ..Abilities::RC }),
        }
    }
}

/// Owns a provider's queue pair.
struct RawPair(NonNull<ibv_qp>);

impl RawPair {
    /// # Safety
    /// `qp` is what a verb that creates a queue pair has just returned.
    unsafe fn returned(qp: *mut ibv_qp) -> Result<Self> {
        let failure = || anyhow!("cannot make a queue pair: {}", Errno::last());
        NonNull::new(qp).map(Self).ok_or_else(failure)
    }

    fn capacity(depth: u32) -> ibv_qp_cap {
        ibv_qp_cap {
            max_send_wr: depth,
            max_recv_wr: 4,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        }
    }

    fn as_ptr(&self) -> *mut ibv_qp {
        self.0.as_ptr()
    }

    fn number(&self) -> u32 {
        // SAFETY: the pair is live.
        unsafe { self.0.as_ref().qp_num }
    }

    /// Takes the pair through INIT and RTR to RTS. Each mask names the attributes for one of those states.
    fn make_ready(&self, mut attributes: ibv_qp_attr, masks: [ibv_qp_attr_mask; 3]) -> Result<()> {
        use ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
        for (state, mask) in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS].into_iter().zip(masks) {
            attributes.qp_state = state;
            let mask = mask | ibv_qp_attr_mask::IBV_QP_STATE;
            // SAFETY: the pair is live, and the attributes hold all that the mask names.
            let errno = unsafe { ibv_modify_qp(self.as_ptr(), &mut attributes, mask.0 as i32) };
            ensure!(errno == 0, NotConnected::Refused(Errno(errno)));
        }
        Ok(())
    }
}

impl Drop for RawPair {
    fn drop(&mut self) {
        // SAFETY: the pair is live, and is not used again.
        unsafe { ibv_destroy_qp(self.as_ptr()) };
    }
}

fn posted(errno: i32) -> Result<(), Errno> {
    if errno == 0 { Ok(()) } else { Err(Errno(errno)) }
}
