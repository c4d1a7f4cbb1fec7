//! Recognises the uverbs ioctls that register memory, or name a region. Anything that is not wholly
//! understood is `None`, and goes to the kernel as it is.

use super::abi::*;
use super::handle::HandleField;
use super::message::Message;
use crate::callers_memory;
use crate::gpu::regions::is_stand_in;
use crate::policy::{Access, DmabufLocation, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// The old `write` command, wrapped in a method. `answer` is the address of its response.
    WriteCommand {
        pd: u32,
        answer: u64,
    },
    /// The REG_MR method, which `ibv_reg_mr_ex` uses.
    Method,
    DevxUmem,
}

/// One of the two methods that register a dma-buf, with the ids of its attributes.
#[derive(Debug)]
pub struct DmabufMethod {
    pub handle: u16,
    pub pd: u16,
    pub offset: u16,
    pub lkey: u16,
    fd: u16,
    iova: u16,
    length: u16,
    access: u16,
    shape: &'static [Shape],
}

static REG_DMABUF_MR_METHOD: DmabufMethod = DmabufMethod {
    handle: DMABUF_HANDLE,
    pd: DMABUF_PD,
    offset: DMABUF_OFFSET,
    lkey: DMABUF_LKEY,
    fd: DMABUF_FD,
    iova: DMABUF_IOVA,
    length: DMABUF_LENGTH,
    access: DMABUF_ACCESS,
    shape: DMABUF_SHAPE,
};

static REG_MR_METHOD: DmabufMethod = DmabufMethod {
    handle: MR_HANDLE,
    pd: MR_PD,
    offset: MR_FD_OFFSET,
    lkey: MR_LKEY,
    fd: MR_FD,
    iova: MR_IOVA,
    length: MR_LENGTH,
    access: MR_ACCESS,
    shape: METHOD_WITH_DMABUF_SHAPE,
};

#[derive(Debug)]
pub enum Operation {
    ByAddress(Encoding, Request),
    OwnDmabuf(&'static DmabufMethod, Request, DmabufLocation),
    Deregistration(HandleField),
    /// Any other request that names a region by a stand-in handle, such as a query.
    UseOfStandIn {
        handle: HandleField,
        changes_memory: bool,
    },
    NewContext,
}

/// What one attribute of a request may look like.
#[derive(Debug)]
struct Shape {
    id: u16,
    lengths: &'static [u16],
    is_required: bool,
}

const HANDLE: &[u16] = &[0];
const WORD: &[u16] = &[4];
const LONG: &[u16] = &[8];
/// The kernel takes flags at either width.
const FLAGS: &[u16] = &[4, 8];

const fn needs(id: u16, lengths: &'static [u16]) -> Shape {
    Shape { id, lengths, is_required: true }
}

const fn may_have(id: u16, lengths: &'static [u16]) -> Shape {
    Shape { id, lengths, is_required: false }
}

const WRITE_COMMAND_SHAPE: &[Shape] = &[
    needs(WRITE_COMMAND, LONG),
    needs(WRITE_IN, &[REG_MR_SIZE]),
    needs(WRITE_OUT, &[REG_MR_ANSWER_SIZE]),
];
const METHOD_SHAPE: &[Shape] = &[
    needs(MR_HANDLE, HANDLE),
    needs(MR_PD, HANDLE),
    may_have(MR_DMA_HANDLE, HANDLE),
    needs(MR_IOVA, LONG),
    needs(MR_ADDRESS, LONG),
    needs(MR_LENGTH, LONG),
    needs(MR_ACCESS, FLAGS),
    needs(MR_LKEY, WORD),
    needs(MR_RKEY, WORD),
];
const METHOD_WITH_DMABUF_SHAPE: &[Shape] = &[
    needs(MR_HANDLE, HANDLE),
    needs(MR_PD, HANDLE),
    may_have(MR_DMA_HANDLE, HANDLE),
    needs(MR_IOVA, LONG),
    needs(MR_FD, HANDLE),
    needs(MR_FD_OFFSET, LONG),
    needs(MR_LENGTH, LONG),
    needs(MR_ACCESS, FLAGS),
    needs(MR_LKEY, WORD),
    needs(MR_RKEY, WORD),
];
const UMEM_SHAPE: &[Shape] = &[
    needs(UMEM_HANDLE, HANDLE),
    needs(UMEM_ADDRESS, LONG),
    needs(UMEM_LENGTH, LONG),
    needs(UMEM_ACCESS, FLAGS),
    needs(UMEM_ID, WORD),
    may_have(UMEM_PAGE_SIZES, LONG),
];
const DMABUF_SHAPE: &[Shape] = &[
    needs(DMABUF_HANDLE, HANDLE),
    needs(DMABUF_PD, HANDLE),
    needs(DMABUF_OFFSET, LONG),
    needs(DMABUF_LENGTH, LONG),
    needs(DMABUF_IOVA, LONG),
    needs(DMABUF_FD, WORD),
    needs(DMABUF_ACCESS, FLAGS),
    needs(DMABUF_LKEY, WORD),
    needs(DMABUF_RKEY, WORD),
];

/// Whether the message has these attributes and no other. One with a driver's private data has an
/// extra attribute, and so fails.
fn has_shape(message: &Message, shapes: &[Shape]) -> bool {
    let mut matched = 0;
    for shape in shapes {
        match message.find(shape.id) {
            Some(found)
                if shape.lengths.contains(&found.length)
                    && found.flags & !MANDATORY == 0
                    && found.reserved == 0 =>
            {
                matched += 1
            }
            None if !shape.is_required => {}
            _ => return false,
        }
    }
    matched == message.attributes().len()
}

/// Parses the verbs ioctl whose argument is `address`.
pub fn parse(address: u64) -> Option<(Message, Operation)> {
    let header: Header = callers_memory::read(address)?;
    let read: fn(&Message, u64) -> Option<Operation> = match (header.object, header.method) {
        (OBJECT_DEVICE, INVOKE_WRITE) => write_command,
        (OBJECT_DEVICE, GET_CONTEXT) => |_, _| Some(Operation::NewContext),
        (OBJECT_MR, REG_MR) => |message, _| method(message),
        (OBJECT_MR, REG_DMABUF_MR) => |message, _| own_dmabuf(message, &REG_DMABUF_MR_METHOD),
        (OBJECT_MR, MR_DESTROY) => {
            |message, address| deregistration(message, address, DESTROY_HANDLE)
        }
        (OBJECT_MR, _) => use_of_stand_in,
        // Every driver numbers its own objects from the same base, so the driver must be checked
        // too.
        (OBJECT_UMEM, UMEM_REG) if header.driver == DRIVER_MLX5 => |message, _| umem(message),
        (OBJECT_UMEM, UMEM_DEREG) if header.driver == DRIVER_MLX5 => {
            |message, address| deregistration(message, address, UMEM_DEREG_HANDLE)
        }
        _ => return None,
    };
    let message = Message::read(address, header)?;
    Some((message, read(&message, address)?))
}

fn request(message: &Message, [address, length, iova, access]: [u16; 4]) -> Option<Request> {
    Some(Request {
        address: message.value(address)? as usize,
        length: message.value(length)? as usize,
        iova: message.value(iova)?,
        access: Access(message.value(access)?.try_into().ok()?),
    })
}

fn write_command(message: &Message, address: u64) -> Option<Operation> {
    match message.value(WRITE_COMMAND)? {
        COMMAND_GET_CONTEXT => Some(Operation::NewContext),
        COMMAND_DEREG_MR => deregistration(message, address, WRITE_IN),
        COMMAND_REREG_MR => reregistration(message.value(WRITE_IN)?),
        COMMAND_REG_MR if has_shape(message, WRITE_COMMAND_SHAPE) => {
            let RegMr { start, length, iova, pd, access, .. } =
                callers_memory::read(message.value(WRITE_IN)?)?;
            let request = Request {
                address: start as usize,
                length: length as usize,
                iova,
                access: Access(access),
            };
            Some(Operation::ByAddress(
                Encoding::WriteCommand { pd, answer: message.value(WRITE_OUT)? },
                request,
            ))
        }
        _ => None,
    }
}

fn method(message: &Message) -> Option<Operation> {
    if message.find(MR_FD).is_some() {
        return own_dmabuf(message, &REG_MR_METHOD);
    }
    let request = request(message, [MR_ADDRESS, MR_LENGTH, MR_IOVA, MR_ACCESS])?;
    has_shape(message, METHOD_SHAPE).then_some(Operation::ByAddress(Encoding::Method, request))
}

/// A umem has no iova, since the NIC addresses it by offset. Its address stands in for one.
fn umem(message: &Message) -> Option<Operation> {
    let request = request(message, [UMEM_ADDRESS, UMEM_LENGTH, UMEM_ADDRESS, UMEM_ACCESS])?;
    has_shape(message, UMEM_SHAPE).then_some(Operation::ByAddress(Encoding::DevxUmem, request))
}

fn own_dmabuf(message: &Message, method: &'static DmabufMethod) -> Option<Operation> {
    let request = request(message, [method.iova, method.length, method.iova, method.access])?;
    let fd = i32::try_from(message.value(method.fd)?).unwrap_or(-1);
    let location = DmabufLocation { fd, offset: message.value(method.offset)? };
    // The program's message is sent whole, so it may hold a driver's own attributes, as mlx5dv's does.
    let drivers_own = message.attributes().iter().filter(|found| found.id >= FIRST_DRIVER_ID);
    let common = drivers_own.fold(*message, |rest, found| rest.without(found.id));
    has_shape(&common, method.shape).then_some(Operation::OwnDmabuf(method, request, location))
}

fn handle_field(message: &Message, address: u64, id: u16) -> Option<HandleField> {
    let value = message.value(id)?.try_into().ok()?;
    Some(HandleField { address: message.data_address(address, id)?, value })
}

fn deregistration(message: &Message, address: u64, id: u16) -> Option<Operation> {
    handle_field(message, address, id).map(Operation::Deregistration)
}

/// A handle is an attribute with no length. That holds for a driver's own methods too, such as EFA's
/// query.
fn use_of_stand_in(message: &Message, address: u64) -> Option<Operation> {
    let handles = message.attributes().iter().filter(|attribute| attribute.length == 0);
    let mut fields = handles.filter_map(|attribute| handle_field(message, address, attribute.id));
    let handle = fields.find(|field| is_stand_in(field.value))?;
    Some(Operation::UseOfStandIn { handle, changes_memory: false })
}

fn reregistration(command: u64) -> Option<Operation> {
    let address = command.checked_add(REREG_HANDLE_AT)?;
    let value = callers_memory::read(address).filter(|&handle| is_stand_in(handle))?;
    let flags: u32 = callers_memory::read(command + REREG_FLAGS_AT)?;
    let changes_memory = flags & REREG_CHANGES_MEMORY != 0;
    Some(Operation::UseOfStandIn { handle: HandleField { address, value }, changes_memory })
}
