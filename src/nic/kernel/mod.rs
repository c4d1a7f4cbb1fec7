//! Serves a registration that bypassed the hooked verbs, at the ioctl with which it reaches the
//! kernel.

pub mod abi;
mod device;
mod ending;
mod handle;
mod message;
mod parse;
pub mod substitution;
#[cfg(test)]
mod tests;

pub use device::send;
pub use ending::destroy;
pub use parse::{DmabufMethod, Encoding, Operation};

use crate::callers_memory;
use crate::gpu::{RegionKey, regions};
use crate::policy::{Access, DmabufLocation, MadeRegion, Nic, Registrar, Rejection, Request};
use abi::*;
use device::Uverbs;
use diagnosis::{Cause, Errno, Evidence};
use handle::{AnsweredRegion, HandleField};
use message::Message;
use std::ffi::c_int;

/// Kernels reject a umem for which they have picked pages of 4 GiB or more.
const USABLE_PAGE_SIZES: u64 = 0xffff_f000;
const BAD_ADDRESS: Errno = Errno(libc::EFAULT);

/// A program's ioctl on a uverbs device, which the shim has wholly understood.
pub struct CallersIoctl {
    pub device: Uverbs,
    /// The address of the program's own message.
    address: u64,
    message: Message,
}

impl CallersIoctl {
    pub fn parse(fd: c_int, address: u64) -> Option<(Self, Operation)> {
        let (message, operation) = parse::parse(address)?;
        let pd = match operation {
            Operation::ByAddress(Encoding::WriteCommand { pd, .. }, _) => Some(pd.into()),
            Operation::ByAddress(Encoding::Method, _) => message.value(MR_PD),
            Operation::OwnDmabuf(method, ..) => message.value(method.pd),
            _ => None,
        };
        Some((Self { device: Uverbs::behind(fd, &message, pd)?, address, message }, operation))
    }

    pub fn send_as_it_is(&self) -> Result<(), Errno> {
        send(self.device.fd, self.address).map(drop)
    }

    pub fn deregister(&self, field: HandleField) -> Result<(), Errno> {
        regions::deregister(
            RegionKey::new(self.device.fd, field.value),
            |in_kernel| match in_kernel {
                Some(handle) => field.send_with(handle, || self.send_as_it_is()),
                // The kernel refuses a stand-in, but it may be that of a second copy of the shim.
                None => self.send_as_it_is().or(Ok(())),
            },
        )
    }

    /// Sends a request with the kernel's handle in place of a stand-in. An ended region has none,
    /// and the kernel then says that there is no such region.
    pub fn send_translated(&self, field: HandleField, changes_memory: bool) -> Result<(), Errno> {
        let key = RegionKey::StandIn(field.value);
        regions::with_handle(key, |in_kernel| {
            field.send_with(in_kernel.unwrap_or(field.value), || self.send_as_it_is())
        })?;
        if changes_memory && let Some(region) = regions::find(key) {
            region.stop_watching();
        }
        Ok(())
    }

    /// Makes a program's own dma-buf registration with this offset.
    pub fn send_with_offset(
        &self,
        method: &DmabufMethod,
        offset: u64,
    ) -> Result<AnsweredRegion, Errno> {
        match self.message.value(method.offset) == Some(offset) {
            true => self.send_as_it_is()?,
            false => {
                self.send_instead(self.message.with(method.offset, 8, offset), method.handle)?
            }
        }
        Ok(self.answered_in(method.handle, Some(method.lkey)))
    }

    fn answered_in(&self, handle_id: u16, lkey_id: Option<u16>) -> AnsweredRegion {
        AnsweredRegion {
            device: self.device.fd,
            handle_at: self.message.data_address(self.address, handle_id).unwrap_or_default(),
            lkey_at: lkey_id.and_then(|id| self.message.find(id)).map(|lkey| lkey.data),
        }
    }

    fn answered(&self, encoding: Encoding) -> AnsweredRegion {
        match encoding {
            Encoding::WriteCommand { answer, .. } => AnsweredRegion {
                device: self.device.fd,
                handle_at: answer,
                lkey_at: Some(answer + ANSWER_LKEY_AT),
            },
            Encoding::Method => self.answered_in(MR_HANDLE, Some(MR_LKEY)),
            Encoding::DevxUmem => self.answered_in(UMEM_HANDLE, None),
        }
    }

    /// Sends a changed copy, and gives the caller what the kernel answered there.
    fn send_instead(&self, ours: Message, handle_id: u16) -> Result<(), Errno> {
        self.answer(|_| {})?;
        let answered = self.device.exchange(ours)?;
        let handle = answered.value(handle_id).unwrap_or_default();
        self.answer(|attribute| {
            attribute.flags |=
                answered.find(attribute.id).map_or(0, |ours| ours.flags & VALID_OUTPUT);
            if attribute.id == handle_id {
                attribute.data = handle;
            }
        })
    }

    /// Writes the caller's attributes back, as the kernel does. A call with no change tests that
    /// they are writable, before a region is made whose handle could not be returned.
    fn answer(&self, change: impl FnMut(&mut Attribute)) -> Result<(), Errno> {
        let mut attributes = self.message.attributes().to_vec();
        attributes.iter_mut().for_each(change);
        callers_memory::write(self.address + HEADER_SIZE as u64, &attributes).ok_or(BAD_ADDRESS)
    }

    /// Registers through the REG_DMABUF_MR method, because the old write command has no dma-buf
    /// form, and answers as that command would.
    fn register_for_write_command(
        &self,
        request: &Request,
        location: DmabufLocation,
        answer: u64,
    ) -> Result<(), Errno> {
        let old_handle: u32 = callers_memory::read(answer).ok_or(BAD_ADDRESS)?;
        callers_memory::write(answer, &[old_handle]).ok_or(BAD_ADDRESS)?;
        self.answer(|_| {})?;
        let handle = self.device.register_dmabuf(
            request,
            location,
            [answer + ANSWER_LKEY_AT, answer + ANSWER_RKEY_AT],
        )?;
        callers_memory::write(answer, &[handle]).ok_or(BAD_ADDRESS)?;
        self.answer(|attribute| {
            attribute.flags |= if attribute.id == WRITE_OUT { VALID_OUTPUT } else { 0 }
        })
    }

    fn register_dmabuf(
        &self,
        encoding: Encoding,
        request: &Request,
        location: DmabufLocation,
    ) -> Result<(), Errno> {
        let theirs = self.message;
        let fd = location.fd as u64;
        let access = request.access.0.into();
        match encoding {
            Encoding::WriteCommand { answer, .. } => {
                self.register_for_write_command(request, location, answer)
            }
            Encoding::Method => {
                let ours = theirs.without(MR_ADDRESS).with(MR_FD, 0, fd).with(
                    MR_FD_OFFSET,
                    8,
                    location.offset,
                );
                self.send_instead(ours.with(MR_ACCESS, 4, access), MR_HANDLE)
            }
            Encoding::DevxUmem => {
                let page_sizes =
                    theirs.value(UMEM_PAGE_SIZES).unwrap_or(u64::MAX) & USABLE_PAGE_SIZES;
                let ours = theirs.with(UMEM_FD, 0, fd).with(UMEM_ADDRESS, 8, location.offset).with(
                    UMEM_PAGE_SIZES,
                    8,
                    page_sizes,
                );
                self.send_instead(ours.with(UMEM_ACCESS, 4, access), UMEM_HANDLE)
            }
        }
    }

    /// Sends the program's plain request with other access flags.
    fn register_with_access(&self, encoding: Encoding, access: Access) -> Result<(), Errno> {
        let (ours, handle_id) = match encoding {
            Encoding::Method => (self.message.with(MR_ACCESS, 4, access.0.into()), MR_HANDLE),
            Encoding::DevxUmem => (self.message.with(UMEM_ACCESS, 4, access.0.into()), UMEM_HANDLE),
            Encoding::WriteCommand { .. } => {
                let theirs: RegMr = self
                    .message
                    .value(WRITE_IN)
                    .and_then(callers_memory::read)
                    .ok_or(BAD_ADDRESS)?;
                let command = RegMr { access: access.0, ..theirs };
                let ours = self.message.with(
                    WRITE_IN,
                    REG_MR_SIZE,
                    (&raw const command).expose_provenance() as u64,
                );
                // This command returns its handle in the response, so the attribute named here
                // keeps its value.
                return self.send_instead(ours, WRITE_COMMAND);
            }
        };
        self.send_instead(ours, handle_id)
    }
}

pub struct IoctlRegistrar<'a> {
    pub call: &'a CallersIoctl,
    pub encoding: Encoding,
    pub request: Request,
}

impl Registrar for IoctlRegistrar<'_> {
    type Region = AnsweredRegion;

    fn nic(&self) -> &dyn Nic {
        &self.call.device
    }

    fn plain(&self, access: Access) -> Result<Self::Region, Errno> {
        match access == self.request.access {
            true => self.call.send_as_it_is()?,
            false => self.call.register_with_access(self.encoding, access)?,
        }
        Ok(self.call.answered(self.encoding))
    }

    fn check_dmabuf_support(&self) -> Result<(), Cause> {
        Ok(())
    }

    fn dmabuf(&self, location: DmabufLocation, access: Access) -> Result<Self::Region, Rejection> {
        match self.call.register_dmabuf(
            self.encoding,
            &Request { access, ..self.request },
            location,
        ) {
            Ok(()) => Ok(self.call.answered(self.encoding)),
            Err(errno @ Errno(libc::EPROTONOSUPPORT)) if self.encoding == Encoding::DevxUmem => {
                Err(Rejection::Explained(Cause::DevxKernelTooOld.because(Evidence::Errno(errno))))
            }
            Err(errno) => Err(Rejection::Errno(errno)),
        }
    }

    fn discard(&self, region: AnsweredRegion) {
        let (object, method, attribute) = match self.encoding {
            Encoding::DevxUmem => (OBJECT_UMEM, UMEM_DEREG, UMEM_DEREG_HANDLE),
            _ => (OBJECT_MR, MR_DESTROY, DESTROY_HANDLE),
        };
        let request = Message::new(object, method, self.call.message.header.driver);
        let handle = region.in_kernel().handle;
        let _no_one_has_its_key =
            self.call.device.exchange(request.with(attribute, 0, handle.into()));
    }
}
