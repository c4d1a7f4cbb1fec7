//! Access flags, and which of them a dma-buf region can have. See `ibv_reg_mr(3)`.

use diagnosis::Cause;

const LOCAL_WRITE: u32 = 1;
const REMOTE_WRITE: u32 = 1 << 1;
const REMOTE_READ: u32 = 1 << 2;
const REMOTE_ATOMIC: u32 = 1 << 3;
const RIGHTS: u32 = LOCAL_WRITE | REMOTE_WRITE | REMOTE_READ | REMOTE_ATOMIC;
const MW_BIND: u32 = 1 << 4;
const ZERO_BASED: u32 = 1 << 5;
const ON_DEMAND: u32 = 1 << 6;
const HUGETLB: u32 = 1 << 7;
/// The flags for global and persistent flush.
const FLUSH: u32 = 0x300;
const RELAXED_ORDERING: u32 = 0x10_0000;
/// Bits 20 to 29, which any implementation may ignore.
const OPTIONAL: u32 = 0x3ff0_0000;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(pub u32);

impl Access {
    pub const LOCAL_WRITE: Self = Self(LOCAL_WRITE);

    pub fn writes(self) -> bool {
        self.0 & LOCAL_WRITE != 0
    }

    pub fn has_atomics(self) -> bool {
        self.0 & REMOTE_ATOMIC != 0
    }

    /// Whether a remote right to write comes without local write, which the kernel rejects.
    pub fn lacks_local_write(self) -> bool {
        self.0 & (REMOTE_WRITE | REMOTE_ATOMIC) != 0 && !self.writes()
    }

    pub fn is_on_demand(self) -> bool {
        self.0 & ON_DEMAND != 0
    }

    pub fn without_on_demand(self) -> Self {
        Self(self.0 & !ON_DEMAND)
    }

    pub fn without_optional(self) -> Self {
        Self(self.0 & !OPTIONAL)
    }

    /// Keeps every right, drops only hints, and refuses what dma-buf cannot give.
    pub fn for_dmabuf(self) -> Result<Self, Cause> {
        match self.without_optional().without_on_demand().0 & !HUGETLB & !RIGHTS {
            0 => Ok(Self(self.0 & (RIGHTS + RELAXED_ORDERING))),
            rest if rest & MW_BIND != 0 => Err(Cause::MemoryWindows),
            rest if rest & ZERO_BASED != 0 => Err(Cause::ZeroBased),
            rest if rest & FLUSH != 0 => Err(Cause::Flush),
            _ => Err(Cause::UnknownAccess),
        }
    }
}

#[test]
fn rights_are_kept_hints_are_dropped_and_the_rest_is_refused() {
    let kept = RIGHTS | RELAXED_ORDERING;
    assert_eq!(Access(kept | ON_DEMAND | HUGETLB | OPTIONAL).for_dmabuf(), Ok(Access(kept)));
    let refused =
        [MW_BIND, ZERO_BASED, 1 << 8, 1 << 10].map(|flag| Access(kept | flag).for_dmabuf());
    assert_eq!(
        refused,
        [Cause::MemoryWindows, Cause::ZeroBased, Cause::Flush, Cause::UnknownAccess].map(Err)
    );
}

#[test]
fn each_right_is_read_by_itself() {
    let rights = [0, LOCAL_WRITE, REMOTE_WRITE, REMOTE_READ, REMOTE_ATOMIC, RIGHTS].map(Access);
    assert_eq!(rights.map(Access::has_atomics), [false, false, false, false, true, true]);
    assert_eq!(rights.map(Access::lacks_local_write), [false, false, true, false, true, false]);
}
