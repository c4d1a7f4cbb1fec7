//! Doubts about a registration that has succeeded, where the evidence is too weak to refuse it. The
//! log gives each warning once.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Warning {
    PlacementUnknown,
    SeemsToHaveMoved,
}

impl Warning {
    pub const COUNT: usize = Self::SeemsToHaveMoved as usize + 1;
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let doubt = match self {
            Self::PlacementUnknown => {
                "amdgpu may move it to system RAM: its counters cannot be read, and it is unknown whether this kernel \
                 has CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY, or whether this NIC may pin it"
            }
            Self::SeemsToHaveMoved => {
                "it seems to have moved to system RAM, by amdgpu's counters, which other jobs change too"
            }
        };
        write!(f, "{doubt}. Run `dmabuf-shim check` to find out.")
    }
}
