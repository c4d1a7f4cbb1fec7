//! EFA's scalable reliable datagrams. A pair is not connected, so each request names its destination.

use super::efadv::{self, Libefa};
use super::{Path, RawPair, Transport, posted};
use crate::{Nic, Operation, Piece};
use anyhow::{Context, Result, anyhow};
use diagnosis::Errno;
use fabric::{Abilities, TransportKind};
use ibverbs_sys::*;
use std::ptr::NonNull;

/// Both ends use this key. One with the top bit set would need a privilege.
const QKEY: u32 = 0x0d5b_0f51;

/// Gives `None` if the device is not an EFA.
///
/// # Safety
/// The context is open.
pub unsafe fn abilities(context: *mut ibv_context) -> Option<Abilities> {
    // SAFETY: the caller vouches for the context.
    let caps = unsafe { Libefa::loaded()?.query_device(context) }?.device_caps;
    let can_read = caps & efadv::CAN_READ != 0;
    let can_write = caps & efadv::CAN_WRITE != 0;
    Some(Abilities { transport: can_read.then_some(TransportKind::Srd), can_read, can_write })
}

pub struct Srd {
    pair: RawPair,
    pd: *mut ibv_pd,
    longest_transfer: u32,
    peer: Option<Peer>,
}

struct Peer {
    address_handle: NonNull<ibv_ah>,
    number: u32,
}

impl Srd {
    pub fn create(nic: &Nic, cq: *mut ibv_cq, depth: u32) -> Result<Self> {
        let libefa = Libefa::loaded().context("libefa.so.1 is not loaded")?;
        // The provider refuses a pair that asks for an operation which the device lacks.
        let writes = if nic.abilities.can_write { IBV_QP_EX_WITH_RDMA_WRITE } else { 0 };
        let mut attributes = ibv_qp_init_attr_ex {
            send_cq: cq,
            recv_cq: cq,
            cap: RawPair::capacity(depth),
            qp_type: ibv_qp_type::IBV_QPT_DRIVER,
            sq_sig_all: 1,
            comp_mask: IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
            pd: nic.pd,
            send_ops_flags: (IBV_QP_EX_WITH_RDMA_READ | writes).into(),
            ..Default::default()
        };
        // SAFETY: the NIC is open, and the completion queue outlives the pair.
        unsafe {
            let device = libefa.query_device(nic.context).context("cannot query the EFA")?;
            let pair = RawPair::returned(libefa.create_srd_pair(nic.context, &mut attributes))?;
            Ok(Self { pair, pd: nic.pd, longest_transfer: device.max_rdma_size, peer: None })
        }
    }
}

impl Transport for Srd {
    fn number(&self) -> u32 {
        self.pair.number()
    }

    /// An SRD pair has no rights of its own, so only the regions limit the other end.
    fn connect(&mut self, mut path: Path, _rights: u32) -> Result<()> {
        use ibv_qp_attr_mask as Mask;
        let attributes =
            ibv_qp_attr { port_num: path.route.port_num, qkey: QKEY, ..Default::default() };
        let initial = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY;
        self.pair.make_ready(attributes, [initial, Mask(0), Mask::IBV_QP_SQ_PSN])?;

        // SAFETY: the protection domain is live, and the call copies the route.
        let handle = unsafe { ibv_create_ah(self.pd, &mut path.route) };
        let address_handle = NonNull::new(handle).ok_or_else(|| {
            let errno = Errno::last();
            anyhow!("EFA refuses the peer's address with {errno}, as it does for another availability zone")
        })?;
        self.peer = Some(Peer { address_handle, number: path.theirs.number });
        Ok(())
    }

    fn post(&self, operation: Operation, pieces: &[(Piece, Piece)]) -> Result<(), Errno> {
        let peer = self.peer.as_ref().ok_or(Errno(libc::ENOTCONN))?;
        if pieces.iter().any(|(local, _)| local.length > self.longest_transfer) {
            return Err(Errno(libc::EMSGSIZE));
        }
        // A pair that was made with send-ops flags is the start of this larger struct.
        let qp = self.pair.as_ptr().cast::<ibv_qp_ex>();
        // SAFETY: the pair and the address handle are live, and the calls are made in the order
        // that `ibv_wr_post(3)` gives. No other thread has the pair.
        unsafe {
            let add = match operation {
                Operation::Read => (*qp).wr_rdma_read,
                Operation::Write => (*qp).wr_rdma_write,
                Operation::Send | Operation::FetchAndAdd(_) => None,
            };
            let (Some(start), Some(add), Some(set_local), Some(set_peer), Some(complete)) =
                ((*qp).wr_start, add, (*qp).wr_set_sge, (*qp).wr_set_ud_addr, (*qp).wr_complete)
            else {
                return Err(Errno(libc::EOPNOTSUPP));
            };
            start(qp);
            for (local, remote) in pieces {
                (*qp).wr_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
                add(qp, remote.rkey, remote.iova);
                set_local(qp, local.lkey, local.iova, local.length);
                set_peer(qp, peer.address_handle.as_ptr(), peer.number, QKEY);
            }
            posted(complete(qp))
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and the pair that used it has been destroyed.
        unsafe { ibv_destroy_ah(self.address_handle.as_ptr()) };
    }
}
