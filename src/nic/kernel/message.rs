//! One uverbs ioctl: a copy of the caller's, or one of our own.

use super::abi::*;
use crate::callers_memory::{self, PlainData};

// SAFETY: the struct is integers, each at a multiple of its size.
unsafe impl PlainData for Header {}
// SAFETY: the struct is integers, each at a multiple of its size.
unsafe impl PlainData for Attribute {}
// SAFETY: the struct is integers, each at a multiple of its size.
unsafe impl PlainData for RegMr {}

/// No request that the shim understands has this many attributes.
const MOST_ATTRIBUTES: usize = 14;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub header: Header,
    room: [Attribute; MOST_ATTRIBUTES],
}

impl Message {
    pub fn new(object: u16, method: u16, driver: u32) -> Self {
        let header =
            Header { length: HEADER_SIZE as u16, object, method, driver, ..Header::default() };
        Self { header, room: Default::default() }
    }

    /// Reads the attributes that follow `header`, which is at `address`. A malformed message gives
    /// `None`.
    pub fn read(address: u64, header: Header) -> Option<Self> {
        let count = usize::from(header.attribute_count);
        let is_sound = usize::from(header.length) == HEADER_SIZE + count * ATTRIBUTE_SIZE
            && header.reserved == 0
            && header.more_reserved == 0;
        let mut message = is_sound.then(|| Self { header, room: Default::default() })?;
        callers_memory::read_into(address + HEADER_SIZE as u64, message.room.get_mut(..count)?)?;
        Some(message)
    }

    pub fn attributes(&self) -> &[Attribute] {
        &self.room[..self.header.attribute_count.into()]
    }

    pub fn find(&self, id: u16) -> Option<&Attribute> {
        self.attributes().iter().find(|attribute| attribute.id == id)
    }

    /// An attribute's data: a handle, an inline input, or an address.
    pub fn value(&self, id: u16) -> Option<u64> {
        let attribute = self.find(id)?;
        Some(if attribute.length == 4 {
            attribute.data & u64::from(u32::MAX)
        } else {
            attribute.data
        })
    }

    /// Where an attribute's data lies in the program's message, which is at `address`.
    pub fn data_address(&self, address: u64, id: u16) -> Option<u64> {
        let index = self.attributes().iter().position(|attribute| attribute.id == id)?;
        Some(address + (HEADER_SIZE + index * ATTRIBUTE_SIZE + DATA_AT) as u64)
    }

    pub fn without(self, id: u16) -> Self {
        let empty = Self::new(self.header.object, self.header.method, self.header.driver);
        self.attributes()
            .iter()
            .filter(|attribute| attribute.id != id)
            .fold(empty, |rest, attribute| rest.and(*attribute))
    }

    /// Adds an attribute, in place of any with that id. It is marked mandatory, because a kernel
    /// that ignored it would take an offset for an address.
    pub fn with(self, id: u16, length: u16, data: u64) -> Self {
        self.without(id).and(Attribute { id, length, flags: MANDATORY, reserved: 0, data })
    }

    pub fn and(mut self, attribute: Attribute) -> Self {
        self.room[usize::from(self.header.attribute_count)] = attribute;
        self.header.attribute_count += 1;
        self.header.length += ATTRIBUTE_SIZE as u16;
        self
    }
}
