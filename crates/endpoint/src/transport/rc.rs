//! Reliable connections, as on InfiniBand and RoCE.

use super::{Path, RawPair, Transport, posted};
use crate::{Nic, Operation, Piece};
use anyhow::Result;
use diagnosis::Errno;
use ibverbs_sys::*;
use std::ptr::null_mut;

/// The NIC waits 4.096 µs times two to this power for an acknowledgement, which is half a second.
const ACK_TIMEOUT: u8 = 17;

pub struct Rc {
    pair: RawPair,
    provider: ibv_context_ops,
    /// How many RDMA reads the NIC can have in flight on one queue pair.
    most_reads: u8,
}

impl Rc {
    pub fn create(nic: &Nic, cq: *mut ibv_cq, depth: u32) -> Result<Self> {
        let most_reads = nic.attributes()?.max_qp_init_rd_atom.clamp(1, u8::MAX.into()) as u8;
        let mut attributes = ibv_qp_init_attr {
            send_cq: cq,
            recv_cq: cq,
            cap: RawPair::capacity(depth),
            qp_type: ibv_qp_type::IBV_QPT_RC,
            sq_sig_all: 1,
            ..Default::default()
        };
        // SAFETY: the NIC is open, and the completion queue outlives the pair.
        unsafe {
            let pair = RawPair::returned(ibv_create_qp(nic.pd, &mut attributes))?;
            Ok(Self { pair, provider: (*nic.context).ops, most_reads })
        }
    }

    fn post_receive(&self, piece: Piece) -> Result<(), Errno> {
        let post = self.provider.post_recv.ok_or(Errno(libc::EOPNOTSUPP))?;
        let mut entry = entry(piece);
        let mut request = ibv_recv_wr { sg_list: &mut entry, num_sge: 1, ..Default::default() };
        // SAFETY: the pair is live, and the request outlives the call, which copies it.
        posted(unsafe { post(self.pair.as_ptr(), &mut request, &mut null_mut()) })
    }
}

impl Transport for Rc {
    fn number(&self) -> u32 {
        self.pair.number()
    }

    fn connect(&mut self, path: Path, rights: u32) -> Result<()> {
        use ibv_qp_attr_mask as Mask;
        let Path { route, pkey_index, mtu, ours, theirs } = path;
        let attributes = ibv_qp_attr {
            port_num: route.port_num,
            pkey_index,
            qp_access_flags: rights,
            ah_attr: route,
            path_mtu: (mtu.max(256) / 128).ilog2(),
            dest_qp_num: theirs.number,
            max_dest_rd_atomic: ours.read_depth,
            max_rd_atomic: theirs.read_depth.clamp(1, self.most_reads),
            min_rnr_timer: 12,
            timeout: ACK_TIMEOUT,
            retry_cnt: 7,
            rnr_retry: 6,
            ..Default::default()
        };
        let receiving =
            Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let masks = [
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
            Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | receiving,
            Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC | retries,
        ];
        self.pair.make_ready(attributes, masks)
    }

    fn post(&self, operation: Operation, pieces: &[(Piece, Piece)]) -> Result<(), Errno> {
        let post = self.provider.post_send.ok_or(Errno(libc::EOPNOTSUPP))?;
        if let Operation::Send = operation {
            pieces.iter().try_for_each(|&(_, receiver)| self.post_receive(receiver))?;
        }
        let mut batch: Vec<_> = pieces
            .iter()
            .map(|&(local, remote)| (request(operation, remote), entry(local)))
            .collect();
        let mut first = null_mut();
        for (request, entry) in batch.iter_mut().rev() {
            request.sg_list = entry;
            request.next = first;
            first = request;
        }
        // SAFETY: the pair is live, and the list of requests outlives the call, which copies it.
        posted(unsafe { post(self.pair.as_ptr(), first, &mut null_mut()) })
    }
}

fn entry(piece: Piece) -> ibv_sge {
    ibv_sge { addr: piece.iova, length: piece.length, lkey: piece.lkey }
}

fn request(operation: Operation, remote: Piece) -> ibv_send_wr {
    let mut request = ibv_send_wr { num_sge: 1, ..Default::default() };
    request.wr.rdma.remote_addr = remote.iova;
    request.wr.rdma.rkey = remote.rkey;
    request.opcode = match operation {
        Operation::Write => ibv_wr_opcode::IBV_WR_RDMA_WRITE,
        Operation::Read => ibv_wr_opcode::IBV_WR_RDMA_READ,
        Operation::Send => ibv_wr_opcode::IBV_WR_SEND,
        Operation::FetchAndAdd(addend) => {
            request.wr.atomic.compare_add = addend;
            request.wr.atomic.rkey = remote.rkey;
            ibv_wr_opcode::IBV_WR_ATOMIC_FETCH_AND_ADD
        }
    };
    request
}
