//! Registration, with the kernel's checks in the kernel's order.

use crate::device::{Domain, Nic};
use crate::{enter, nvidia, pointer, require};
use ibverbs_sys::ibv_mr;
use libc::{EBADF, EFAULT, EINVAL, ENOMEM};
use mock_support::dmabuf::{self, Extent};
use mock_support::page_size;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

pub const LOCAL_WRITE: u32 = 1;
pub const REMOTE_WRITE: u32 = 2;
pub const REMOTE_READ: u32 = 4;
pub const REMOTE_ATOMIC: u32 = 8;
const ON_DEMAND: u32 = 64;
const RELAXED_ORDERING: u32 = 1 << 20;
const KNOWN_FLAGS: u32 = 0x3ff0_03ff;
const DMA_BUF_MAGIC: i64 = 0x444d_4142;

static ARRIVED_AT_GATE: AtomicU64 = AtomicU64::new(0);
static LET_THROUGH_GATE: AtomicU64 = AtomicU64::new(0);

pub enum Bytes {
    Host(usize),
    Device(Vec<Extent>),
    /// A real GPU's dma-buf, or on-demand paging over device memory.
    Unreachable,
}

/// What the NIC was told, which tests read through `mock_region`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub iova: u64,
    pub length: u64,
    pub access: u32,
    is_real_dmabuf: u32,
    /// 0 for a plain region.
    dmabuf_length: u64,
    offset: u64,
    dmah: usize,
}

pub struct Memory {
    pub facts: Facts,
    pub bytes: Bytes,
    _bar1: Option<Arc<nvidia::Bar1Share>>,
}

#[repr(C)]
struct Region {
    public: ibv_mr,
    domain: &'static Domain,
    memory: Arc<Memory>,
}

/// `struct ibv_mr_init_attr`
#[repr(C)]
struct Attributes {
    length: u64,
    access: u32,
    mask: u64,
    iova: u64,
    address: usize,
    fd: i32,
    offset: u64,
    dmah: usize,
}

/// Asks the kernel, which answers EFAULT where a load would crash.
fn is_readable(address: usize) -> bool {
    let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel checks the address, and only reads it.
    unsafe {
        let errno = *libc::__errno_location();
        libc::syscall(
            libc::SYS_futex,
            address & !3,
            libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG,
            0x5eed_f00d_u32,
            &no_wait,
        );
        std::mem::replace(&mut *libc::__errno_location(), errno) != EFAULT
    }
}

fn check_rights(nic: &Nic, access: u32) -> Result<(), i32> {
    if let Some(errno) = nic.quirk("atomics_errno") {
        require(access & REMOTE_ATOMIC == 0, errno as i32)?;
    }
    require(access & (REMOTE_WRITE | REMOTE_ATOMIC) == 0 || access & LOCAL_WRITE != 0, EINVAL)
}

fn pin_plain(nic: &Nic, address: usize, facts: Facts) -> Result<Memory, i32> {
    enter("plain")?;
    require(
        (address as u64 ^ facts.iova).is_multiple_of(page_size() as u64)
            && facts.access & !KNOWN_FLAGS == 0,
        EINVAL,
    )?;
    check_rights(nic, facts.access)?;
    let on_demand = facts.access & ON_DEMAND != 0;
    if on_demand && address == 0 && facts.length == u64::MAX {
        return Ok(Memory { facts, bytes: Bytes::Host(0), _bar1: None });
    }
    require((1..=nic.max_mr_size()).contains(&facts.length), EINVAL)?;
    let last = address.checked_add(facts.length as usize).ok_or(EINVAL)? - 1;
    match is_readable(address) && is_readable(last) {
        true => Ok(Memory { facts, bytes: Bytes::Host(address), _bar1: None }),
        false if on_demand => Ok(Memory { facts, bytes: Bytes::Unreachable, _bar1: None }),
        false => Err(nic.quirk("plain_errno").map_or(EFAULT, |errno| errno as i32)),
    }
}

fn pin_dmabuf(nic: &Nic, fd: i32, mut facts: Facts) -> Result<Memory, i32> {
    let place_in_line = nic.quirk("gated").map(|_| ARRIVED_AT_GATE.fetch_add(1, SeqCst));
    enter("dmabuf")?;
    while place_in_line.is_some_and(|place| place >= LET_THROUGH_GATE.load(SeqCst)) {
        std::thread::sleep(Duration::from_millis(1));
    }
    nic.quirk("dmabuf_errno").map_or(Ok(()), |errno| Err(errno as i32))?;
    require((facts.offset ^ facts.iova).is_multiple_of(page_size() as u64), EINVAL)?;
    require(facts.access & !(0xf | RELAXED_ORDERING) == 0, EINVAL)?;
    check_rights(nic, facts.access)?;
    require(facts.length <= nic.max_mr_size(), EINVAL)?;
    let end = facts.offset.checked_add(facts.length).ok_or(EINVAL)?;
    // SAFETY: the struct is plain integers, and once fstatfs succeeds the descriptor is open. It
    // stays the caller's.
    let (file, filesystem) = unsafe {
        let mut filesystem: libc::statfs = std::mem::zeroed();
        require(libc::fstatfs(fd, &mut filesystem) == 0, EBADF)?;
        (ManuallyDrop::new(File::from_raw_fd(fd)), filesystem.f_type)
    };
    facts.is_real_dmabuf = (filesystem == DMA_BUF_MAGIC).into();
    let bytes = match filesystem {
        DMA_BUF_MAGIC => Bytes::Unreachable,
        _ => {
            let whole = dmabuf::read_stand_in(&file).ok_or(EINVAL)?;
            Bytes::Device(nvidia::route(
                nic,
                &file,
                dmabuf::slice(&whole, facts.offset, facts.length),
            )?)
        }
    };
    facts.dmabuf_length = file.metadata().map_err(|_| EBADF)?.len();
    require(end <= facts.dmabuf_length && facts.length > 0, EINVAL)?;
    nic.quirk("attach_errno").map_or(Ok(()), |errno| Err(errno as i32))?;
    require(nic.quirk("largest_mapping").is_none_or(|largest| facts.length <= largest), ENOMEM)?;
    if nic.quirk("moves_buffers").is_some() {
        mock_support::publish_usage(0, 0, facts.dmabuf_length);
    }
    if let Some(milliseconds) = nic.quirk("mapping_ms") {
        std::thread::sleep(Duration::from_millis(milliseconds));
    }
    Ok(Memory { facts, bytes, _bar1: nvidia::take_bar1(&file)? })
}

fn publish(domain: &'static Domain, address: usize, memory: Result<Memory, i32>) -> *mut Region {
    static KEYS: AtomicU32 = AtomicU32::new(1);
    pointer(memory.and_then(|memory| {
        let (context, length) = (domain.context(), memory.facts.length);
        let (nic, key, memory) = (context.nic(), KEYS.fetch_add(1, SeqCst), Arc::new(memory));
        let fits = |total: u64| {
            nic.quirk("budget")
                .is_none_or(|budget| total + length <= budget)
                .then_some(total.wrapping_add(length))
        };
        nic.registered
            .fetch_update(SeqCst, SeqCst, fits)
            .map_err(|_| nic.quirk("budget_errno").map_or(ENOMEM, |errno| errno as i32))?;
        domain.regions.lock().insert(key, memory.clone());
        let pd = std::ptr::from_ref(domain).cast_mut().cast();
        let public = ibv_mr {
            context: context.0,
            pd,
            addr: address as _,
            length: length as usize,
            handle: key,
            lkey: key,
            rkey: key,
        };
        Ok(Box::new(Region { public, domain, memory }))
    }))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova2(
    domain: &'static Domain,
    address: usize,
    length: u64,
    iova: u64,
    access: u32,
) -> *mut Region {
    publish(
        domain,
        address,
        pin_plain(
            domain.context().nic(),
            address,
            Facts { iova, length, access, ..Facts::default() },
        ),
    )
}

/// Like the real one, it leaves the offset in `addr`.
#[unsafe(no_mangle)]
extern "C" fn ibv_reg_dmabuf_mr(
    domain: &'static Domain,
    offset: u64,
    length: u64,
    iova: u64,
    fd: i32,
    access: u32,
) -> *mut Region {
    let facts = Facts { iova, length, access, offset, ..Facts::default() };
    publish(domain, offset as usize, pin_dmabuf(domain.context().nic(), fd, facts))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_ex(domain: &'static Domain, attributes: &Attributes) -> *mut Region {
    let Attributes { length, access, mask, iova, address, fd, offset, dmah } = *attributes;
    let [has_iova, has_address, has_fd, has_offset, has_dmah] =
        [1, 2, 4, 8, 16].map(|bit| mask & bit != 0);
    let (nic, iova) = (domain.context().nic(), if has_iova { iova } else { address as u64 });
    let facts =
        Facts { iova, length, access, dmah: if has_dmah { dmah } else { 0 }, ..Facts::default() };
    match (has_address, has_fd) {
        (true, false) => publish(domain, address, pin_plain(nic, address, facts)),
        (false, true) if has_offset && has_iova => {
            publish(domain, offset as usize, pin_dmabuf(nic, fd, Facts { offset, ..facts }))
        }
        _ => pointer(Err(EINVAL)),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(region: Box<Region>) -> i32 {
    region.domain.regions.lock().remove(&region.public.handle);
    region.domain.context().nic().registered.fetch_sub(region.memory.facts.length, SeqCst);
    0
}

#[unsafe(no_mangle)]
extern "C" fn mock_region(region: &Region) -> Facts {
    region.memory.facts
}

#[unsafe(no_mangle)]
extern "C" fn mock_open_gate(registrations: u64) {
    LET_THROUGH_GATE.fetch_add(registrations, SeqCst);
}
