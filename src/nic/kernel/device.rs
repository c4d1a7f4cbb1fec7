//! An open uverbs device.

use super::abi::*;
use super::message::Message;
use crate::gpu::FileStatus;
use crate::next_ioctl;
use crate::policy::{DmabufLocation, Nic, Request};
use diagnosis::{Errno, NicDriver, NicLimits};
use std::ffi::c_int;
use std::fs;

/// The first 32 uverbs devices have fixed device numbers.
const UVERBS_MAJOR: u32 = 231;
const UVERBS_MINORS: std::ops::Range<u32> = 192..224;

/// Sends the verbs ioctl whose header is at this address.
pub fn send(fd: c_int, address: u64) -> Result<c_int, Errno> {
    // SAFETY: the kernel checks every address, and writes only where the message asks it to.
    unsafe { next_ioctl::call(fd, VERBS_IOCTL.into(), address) }
}

#[derive(Clone, Copy)]
pub struct Uverbs {
    pub fd: c_int,
    number: (u32, u32),
    driver: u32,
    /// The handle of the request's protection domain, if it names one.
    pd: Option<u64>,
    /// Whether the request is for a DEVX umem, which mlx5 pins although it pins no other dma-buf.
    is_for_devx: bool,
}

impl Uverbs {
    /// The uverbs device behind a descriptor, or `None` for any other file.
    pub fn behind(fd: c_int, message: &Message, pd: Option<u64>) -> Option<Self> {
        let number = FileStatus::of(fd)?.character_device?;
        let number = (libc::major(number), libc::minor(number));
        let device = Self {
            fd,
            number,
            driver: message.header.driver,
            pd,
            is_for_devx: message.header.object == OBJECT_UMEM,
        };
        let has_fixed_number = number.0 == UVERBS_MAJOR && UVERBS_MINORS.contains(&number.1);
        (has_fixed_number || device.name_in_sysfs().is_some()).then_some(device)
    }

    fn name_in_sysfs(&self) -> Option<String> {
        let folder = format!("/sys/dev/char/{}:{}", self.number.0, self.number.1);
        // The umad and issm devices name a NIC too, but unlike uverbs they also have a port.
        let name = fs::read_to_string(format!("{folder}/ibdev")).ok()?;
        fs::metadata(format!("{folder}/port")).is_err().then(|| name.trim_ascii().into())
    }

    /// Sends the message, and returns it as the kernel left it.
    pub fn exchange(&self, mut message: Message) -> Result<Message, Errno> {
        send(self.fd, (&raw mut message).expose_provenance() as u64)?;
        Ok(message)
    }

    /// Registers a dma-buf, and returns the handle. The kernel writes the local and the remote key
    /// to the addresses in `keys`.
    pub fn register_dmabuf(
        &self,
        request: &Request,
        location: DmabufLocation,
        keys: [u64; 2],
    ) -> Result<u32, Errno> {
        let message = Message::new(OBJECT_MR, REG_DMABUF_MR, self.driver)
            .with(DMABUF_HANDLE, 0, 0)
            .with(DMABUF_PD, 0, self.pd.ok_or(Errno(libc::EINVAL))?)
            .with(DMABUF_OFFSET, 8, location.offset)
            .with(DMABUF_LENGTH, 8, request.length as u64)
            .with(DMABUF_IOVA, 8, request.iova)
            .with(DMABUF_FD, 4, u64::from(location.fd as u32))
            .with(DMABUF_ACCESS, 4, request.access.0.into())
            .with(DMABUF_LKEY, 4, keys[0])
            .with(DMABUF_RKEY, 4, keys[1]);
        Ok(self.exchange(message)?.value(DMABUF_HANDLE).unwrap_or_default() as u32)
    }
}

impl Nic for Uverbs {
    fn name(&self) -> String {
        self.name_in_sysfs()
            .unwrap_or_else(|| format!("device {}:{}", self.number.0, self.number.1))
    }

    fn descriptor(&self) -> c_int {
        self.fd
    }

    fn pins(&self) -> Option<bool> {
        if self.is_for_devx { Some(true) } else { Some(NicDriver::of(&self.name())?.pins) }
    }

    fn limits(&self) -> Option<NicLimits> {
        let mut answer = [0u8; DEVICE_ANSWER_SIZE];
        let query = Message::new(OBJECT_DEVICE, INVOKE_WRITE, self.driver)
            .with(WRITE_COMMAND, 8, COMMAND_QUERY_DEVICE)
            .with(WRITE_IN, 8, 0)
            .with(
                WRITE_OUT,
                DEVICE_ANSWER_SIZE as u16,
                answer.as_mut_ptr().expose_provenance() as u64,
            );
        self.exchange(query).ok()?;
        Some(NicLimits {
            max_mr_size: u64::from_ne_bytes(*answer[MAX_MR_SIZE_AT..].first_chunk()?),
            has_atomics: u32::from_ne_bytes(*answer[ATOMIC_CAP_AT..].first_chunk()?) != 0,
        })
    }

    fn takes_dmabufs(&self) -> bool {
        let mut keys = [0u32; 2];
        let keys = keys.each_mut().map(|key| std::ptr::from_mut(key).expose_provenance() as u64);
        self.register_dmabuf(&Request::PROBE, DmabufLocation::PROBE, keys)
            == Err(Errno(libc::EBADF))
    }
}
