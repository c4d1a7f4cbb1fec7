//! Which memory lies at which addresses, as a GPU's kernel driver names it.

use super::{FileId, Range};

/// Names GPU memory until it is released. After that the driver may give the name to other memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryId {
    /// An amdgpu buffer has one dma-buf, and is known by that file.
    Amdgpu(FileId),
    /// NVIDIA's resource manager numbers the objects of each of its clients.
    Nvidia { client: u32, object: u32 },
}

/// Addresses that lead to consecutive bytes of one piece of memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub range: Range,
    /// This is `None` if the memory is unknown, or has been released.
    pub memory: Option<MemoryId>,
    /// Where in the memory the range starts.
    pub offset: u64,
}

impl Extent {
    pub fn of_unknown_memory(range: Range) -> Self {
        Self { range, memory: None, offset: 0 }
    }

    /// The address that the memory's first byte has, or would have.
    pub fn base(&self) -> usize {
        self.range.start.wrapping_sub(self.offset as usize)
    }

    /// Whether `new` may put other bytes at any of these addresses. New access rights, another GPU
    /// and the same handle again all map the same bytes at the same place.
    pub fn is_replaced_by(&self, new: &Self) -> bool {
        let overlaps = self.range.start < new.range.end && new.range.start < self.range.end;
        let is_same = self.memory.is_some() && self.memory == new.memory;
        overlaps && !(is_same && self.base() == new.base())
    }
}

#[test]
fn only_the_same_known_memory_at_the_same_place_replaces_nothing() {
    let extent = |range, object: Option<u32>, offset| Extent {
        range,
        memory: object.map(|object| MemoryId::Nvidia { client: 1, object }),
        offset,
    };
    let old = extent(100..200, Some(1), 10);
    for harmless in
        [extent(150..300, Some(1), 60), extent(0..100, None, 0), extent(200..201, None, 0)]
    {
        assert!(!old.is_replaced_by(&harmless), "{harmless:?}");
    }
    for new in
        [extent(100..200, Some(2), 10), extent(100..200, Some(1), 0), extent(199..200, None, 109)]
    {
        assert!(old.is_replaced_by(&new), "{new:?}");
    }
    let unknown = Extent::of_unknown_memory(100..200);
    assert!(unknown.is_replaced_by(&unknown));
}
