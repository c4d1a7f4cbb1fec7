//! A reliable queue pair that is connected to itself, and finishes each request as it is posted.

use crate::device::{ContextHandle, Domain};
use crate::region::{Bytes, LOCAL_WRITE, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE};
use ibverbs_sys::ibv_wc_status::{
    IBV_WC_LOC_PROT_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR, IBV_WC_RETRY_EXC_ERR,
};
use ibverbs_sys::*;
use mock_support::dmabuf;
use parking_lot::Mutex;
use std::collections::VecDeque;

/// Not a status: the request never completes.
const LOST: u32 = u32::MAX;

#[repr(C)]
struct CompletionQueue {
    public: ibv_cq,
    statuses: Mutex<VecDeque<u32>>,
}

#[repr(C)]
struct QueuePair {
    public: ibv_qp,
    domain: &'static Domain,
    completions: &'static CompletionQueue,
    receives: VecDeque<ibv_sge>,
    is_routable: bool,
    device_accesses: u64,
}

impl QueuePair {
    /// Reads the piece into `buffer`, or writes it from there if the right is a writing one.
    fn access(&mut self, piece: ibv_sge, right: u32, buffer: &mut [u8]) -> Result<(), u32> {
        let denied = if right > LOCAL_WRITE { IBV_WC_REM_ACCESS_ERR } else { IBV_WC_LOC_PROT_ERR };
        let memory = self.domain.regions.lock().get(&piece.lkey).cloned().ok_or(denied)?;
        let (facts, length) = (memory.facts, buffer.len() as u64);
        let skip = piece.addr.wrapping_sub(facts.iova);
        if facts.access & right != right || skip > facts.length || length > facts.length - skip {
            return Err(denied);
        }
        let writes = right & (LOCAL_WRITE | REMOTE_WRITE) != 0;
        match &memory.bytes {
            Bytes::Unreachable => return Err(denied),
            Bytes::Host(base) => {
                // SAFETY: the program registered these bytes for the NIC to use.
                let host = unsafe {
                    std::slice::from_raw_parts_mut((base + skip as usize) as *mut u8, buffer.len())
                };
                if writes { host.copy_from_slice(buffer) } else { buffer.copy_from_slice(host) }
            }
            Bytes::Device(extents) => {
                self.cross_pcie()?;
                let wraps_at = self.domain.context().nic().quirk("wraps_at");
                let skip = wraps_at.map_or(skip, |bytes| skip % bytes);
                dmabuf::slice(extents, skip, length).into_iter().fold(
                    buffer.as_mut_ptr() as usize,
                    |at, extent| {
                        if writes {
                            extent.write_from(at)
                        } else {
                            extent.read_to(at)
                        }
                        at + extent.length as usize
                    },
                );
            }
        }
        Ok(())
    }

    fn cross_pcie(&mut self) -> Result<(), u32> {
        let nic = self.domain.context().nic();
        self.device_accesses += 1;
        if nic.quirk("crash_after").is_some_and(|accesses| self.device_accesses > accesses) {
            std::process::abort();
        }
        if nic.quirk("freezes").is_some() {
            std::thread::sleep(std::time::Duration::MAX);
        }
        match (nic.quirk("acs_status"), nic.quirk("acs_drops")) {
            (Some(status), _) => Err(status as u32),
            (_, Some(_)) => Err(LOST),
            _ => Ok(()),
        }
    }

    fn execute(&mut self, request: &ibv_send_wr, local: ibv_sge) -> Result<(), u32> {
        // SAFETY: both views of the union are plain integers.
        let (rdma, atomic) = unsafe { (request.wr.rdma, request.wr.atomic) };
        let remote = ibv_sge { addr: rdma.remote_addr, length: local.length, lkey: rdma.rkey };
        let buffer = &mut vec![0; local.length as usize];
        if !self.is_routable {
            return Err(IBV_WC_RETRY_EXC_ERR);
        }
        match request.opcode {
            ibv_wr_opcode::IBV_WR_RDMA_WRITE => self
                .access(local, 0, buffer)
                .and_then(|()| self.access(remote, REMOTE_WRITE, buffer)),
            ibv_wr_opcode::IBV_WR_RDMA_READ => self
                .access(remote, REMOTE_READ, buffer)
                .and_then(|()| self.access(local, LOCAL_WRITE, buffer)),
            ibv_wr_opcode::IBV_WR_SEND => {
                let receive = self.receives.pop_front().ok_or(LOST)?;
                self.access(local, 0, buffer)?;
                self.access(receive, LOCAL_WRITE, buffer)
                    .map(|()| self.completions.statuses.lock().push_back(0))
            }
            ibv_wr_opcode::IBV_WR_ATOMIC_FETCH_AND_ADD => {
                let (remote, mut old) = (ibv_sge { lkey: atomic.rkey, ..remote }, [0; 8]);
                self.access(remote, REMOTE_ATOMIC, &mut old)?;
                self.access(
                    remote,
                    LOCAL_WRITE,
                    &mut u64::from_ne_bytes(old).wrapping_add(atomic.compare_add).to_ne_bytes(),
                )?;
                self.access(local, LOCAL_WRITE, &mut old)
            }
            _ => Err(IBV_WC_REM_INV_REQ_ERR),
        }
    }
}

pub fn operations() -> ibv_context_ops {
    unsafe extern "C" fn post_send(
        pair: *mut ibv_qp,
        request: *mut ibv_send_wr,
        _bad: *mut *mut ibv_send_wr,
    ) -> i32 {
        // SAFETY: the program passes a pair from `ibv_create_qp`, and one request with one piece.
        let (pair, request, local) =
            unsafe { (&mut *pair.cast::<QueuePair>(), &*request, *(*request).sg_list) };
        let status = pair.execute(request, local).err().unwrap_or(0);
        pair.completions.statuses.lock().extend((status != LOST).then_some(status));
        0
    }
    unsafe extern "C" fn post_recv(
        pair: *mut ibv_qp,
        request: *mut ibv_recv_wr,
        _bad: *mut *mut ibv_recv_wr,
    ) -> i32 {
        // SAFETY: as in `post_send`.
        unsafe { (*pair.cast::<QueuePair>()).receives.push_back(*(*request).sg_list) };
        0
    }
    unsafe extern "C" fn poll_cq(queue: *mut ibv_cq, _most: i32, completion: *mut ibv_wc) -> i32 {
        // SAFETY: the program passes a queue from `ibv_create_cq`, and room for one completion,
        // whose status follows its 64-bit id.
        unsafe {
            let Some(status) = (*queue.cast::<CompletionQueue>()).statuses.lock().pop_front()
            else {
                return 0;
            };
            completion.write(ibv_wc::default());
            completion.cast::<u32>().add(2).write(status);
        }
        1
    }
    ibv_context_ops {
        post_send: Some(post_send),
        post_recv: Some(post_recv),
        poll_cq: Some(poll_cq),
        ..Default::default()
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_cq(context: ContextHandle) -> Box<CompletionQueue> {
    Box::new(CompletionQueue {
        public: ibv_cq { context: context.0, ..Default::default() },
        statuses: Mutex::default(),
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_cq(_queue: Box<CompletionQueue>) -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_qp(
    domain: &'static Domain,
    attributes: &ibv_qp_init_attr,
) -> *mut QueuePair {
    if domain.context().nic().quirk("transport").is_some() {
        return crate::pointer(Err(libc::EOPNOTSUPP));
    }
    // SAFETY: the program passes a queue from `ibv_create_cq`, which outlives the pair.
    let completions = unsafe { &*attributes.send_cq.cast() };
    let public = ibv_qp { context: domain.context().0, qp_num: 1, ..Default::default() };
    Box::into_raw(Box::new(QueuePair {
        public,
        domain,
        completions,
        receives: VecDeque::new(),
        is_routable: false,
        device_accesses: 0,
    }))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_qp(pair: &mut QueuePair, attributes: &ibv_qp_attr, _mask: i32) -> i32 {
    if attributes.qp_state == ibv_qp_state::IBV_QPS_RTR {
        let (address, nic) = (attributes.ah_attr, pair.domain.context().nic());
        // As on many RoCE fabrics, only the IPv4 entry of the GID table is any use.
        pair.is_routable = match nic.quirk("infiniband") {
            Some(_) => {
                address.dlid == 7 && (address.is_global == 1 || nic.quirk("grh_required").is_none())
            }
            None => address.is_global == 1 && address.grh.sgid_index == 1,
        };
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_qp(_pair: Box<QueuePair>) -> i32 {
    0
}
