//! A reliable queue pair, connected to itself or to a peer.

use crate::{Nic, Piece};
use anyhow::{Context, Result, ensure};
use ibverbs_sys::*;
use std::io::Error;
use std::net::Ipv6Addr;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Write,
    Read,
    Send,
    FetchAndAdd(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferError {
    NotPosted(i32),
    Status(u32),
    NoCompletion,
}

/// Where a queue pair is reached.
#[derive(Clone, Copy)]
pub struct Address {
    pub lid: u16,
    pub gid: Option<Ipv6Addr>,
    pub mtu: ibv_mtu,
    pub number: u32,
}

pub struct QueuePair<'a> {
    pub nic: &'a Nic,
    pub patience: Duration,
    pub address: Address,
    port: u8,
    gid_index: u8,
    cq: *mut ibv_cq,
    qp: *mut ibv_qp,
}

impl<'a> QueuePair<'a> {
    /// Connected to itself, with every right.
    pub fn connect(nic: &'a Nic, port: Option<u8>, gid_index: Option<u8>) -> Result<Self> {
        let pair = Self::new(nic, port, gid_index)?;
        pair.connect_to(pair.address, crate::ALL_RIGHTS).map(|()| pair)
    }

    /// Uses the first active port and its best GID, unless told otherwise.
    pub fn new(nic: &'a Nic, port: Option<u8>, mut gid_index: Option<u8>) -> Result<Self> {
        let port = match port {
            Some(number) => nic.port(number)?,
            None => nic
                .first_active_port()?
                .with_context(|| format!("{} has no active port", nic.name))?,
        };
        ensure!(port.is_active(), "port {} of {} is not active", port.number, nic.name);
        if gid_index.is_none() && port.needs_gid() {
            gid_index = Some(nic.best_gid_index(&port)?);
        }
        let gid_at = |index| {
            nic.gid(&port, index)
                .with_context(|| format!("{} has no GID at index {index}", nic.name))
        };
        let gid = gid_index.map(gid_at).transpose()?;
        let (cq, qp) = Self::create(nic)?;
        // SAFETY: the pair has just been made.
        let number = unsafe { (*qp).qp_num };
        Ok(Self {
            nic,
            patience: Duration::from_secs(20),
            address: Address {
                lid: port.attributes.lid,
                gid,
                mtu: port.attributes.active_mtu,
                number,
            },
            port: port.number,
            gid_index: gid_index.unwrap_or_default(),
            cq,
            qp,
        })
    }

    fn create(nic: &Nic) -> Result<(*mut ibv_cq, *mut ibv_qp)> {
        // SAFETY: the NIC is open, and each result is checked before it is used.
        unsafe {
            let cq = ibv_create_cq(nic.context, 8, null_mut(), null_mut(), 0);
            ensure!(!cq.is_null(), "cannot make a completion queue: {}", Error::last_os_error());
            let cap = ibv_qp_cap {
                max_send_wr: 4,
                max_recv_wr: 4,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            };
            let qp_type = ibv_qp_type::IBV_QPT_RC;
            let qp = ibv_create_qp(
                nic.pd,
                &mut ibv_qp_init_attr {
                    send_cq: cq,
                    recv_cq: cq,
                    cap,
                    qp_type,
                    sq_sig_all: 1,
                    ..Default::default()
                },
            );
            ensure!(!qp.is_null(), "cannot make a queue pair: {}", Error::last_os_error());
            Ok((cq, qp))
        }
    }

    /// `rights` is what the other end may do here.
    pub fn connect_to(&self, other: Address, rights: u32) -> Result<()> {
        use ibv_qp_attr_mask as Mask;
        let mut route = ibv_ah_attr { dlid: other.lid, port_num: self.port, ..Default::default() };
        if let Some(gid) = other.gid {
            route.is_global = 1;
            route.grh = ibv_global_route {
                dgid: ibv_gid { raw: gid.octets() },
                sgid_index: self.gid_index,
                hop_limit: 64,
                ..Default::default()
            };
        }
        let mut attributes = ibv_qp_attr {
            port_num: self.port,
            qp_access_flags: rights,
            ah_attr: route,
            path_mtu: other.mtu.min(self.address.mtu).max(IBV_MTU_256),
            dest_qp_num: other.number,
            max_dest_rd_atomic: 1,
            max_rd_atomic: 1,
            min_rnr_timer: 12,
            timeout: 17,
            retry_cnt: 7,
            rnr_retry: 6,
            ..Default::default()
        };
        let receiving =
            Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        for (state, mask) in [
            (
                ibv_qp_state::IBV_QPS_INIT,
                Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
            ),
            (
                ibv_qp_state::IBV_QPS_RTR,
                Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | receiving,
            ),
            (
                ibv_qp_state::IBV_QPS_RTS,
                Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC | retries,
            ),
        ] {
            attributes.qp_state = state;
            // SAFETY: the pair is live, and the attributes hold all that the mask names.
            let errno = unsafe {
                ibv_modify_qp(self.qp, &mut attributes, (mask | Mask::IBV_QP_STATE).0 as i32)
            };
            ensure!(
                errno == 0,
                "cannot connect the queue pair: {}",
                Error::from_raw_os_error(errno)
            );
        }
        Ok(())
    }

    /// Runs one operation to its end. For `Send`, `remote` is where the message is received.
    pub fn run(
        &self,
        operation: Operation,
        local: Piece,
        remote: Piece,
    ) -> Result<(), TransferError> {
        let entry =
            |piece: Piece| ibv_sge { addr: piece.iova, length: piece.length, lkey: piece.lkey };
        let (mut local, mut receiver) = (entry(local), entry(remote));
        let mut request = ibv_send_wr { sg_list: &mut local, num_sge: 1, ..Default::default() };
        (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (remote.iova, remote.rkey);
        request.opcode = match operation {
            Operation::Write => ibv_wr_opcode::IBV_WR_RDMA_WRITE,
            Operation::Read => ibv_wr_opcode::IBV_WR_RDMA_READ,
            Operation::Send => ibv_wr_opcode::IBV_WR_SEND,
            Operation::FetchAndAdd(addend) => {
                (request.wr.atomic.compare_add, request.wr.atomic.rkey) = (addend, remote.rkey);
                ibv_wr_opcode::IBV_WR_ATOMIC_FETCH_AND_ADD
            }
        };
        let posted = |errno: Option<i32>| match errno.unwrap_or(libc::EOPNOTSUPP) {
            0 => Ok(()),
            errno => Err(TransferError::NotPosted(errno)),
        };
        let is_send = matches!(operation, Operation::Send);
        // SAFETY: the pair is live, and the requests outlive the calls, which copy them.
        unsafe {
            let provider = &(*self.nic.context).ops;
            if is_send {
                let mut receive =
                    ibv_recv_wr { sg_list: &mut receiver, num_sge: 1, ..Default::default() };
                posted(
                    provider.post_recv.map(|post| post(self.qp, &mut receive, &mut null_mut())),
                )?;
            }
            posted(provider.post_send.map(|post| post(self.qp, &mut request, &mut null_mut())))?;
        }
        (0..=u8::from(is_send)).try_for_each(|_| self.wait())
    }

    fn wait(&self) -> Result<(), TransferError> {
        let (start, mut completion) = (Instant::now(), ibv_wc::default());
        // SAFETY: the queue is live, and there is room for one completion.
        while unsafe {
            (*self.nic.context).ops.poll_cq.map(|poll| poll(self.cq, 1, &mut completion))
        } != Some(1)
        {
            if start.elapsed() > self.patience {
                return Err(TransferError::NoCompletion);
            }
            // Soft-RoCE needs the CPU that spinning would take.
            std::thread::sleep(Duration::from_micros(50));
        }
        completion.error().map_or(Ok(()), |(status, _)| Err(TransferError::Status(status)))
    }
}

impl Drop for QueuePair<'_> {
    fn drop(&mut self) {
        // SAFETY: both are live, and are not used again.
        unsafe {
            ibv_destroy_qp(self.qp);
            ibv_destroy_cq(self.cq);
        }
    }
}
