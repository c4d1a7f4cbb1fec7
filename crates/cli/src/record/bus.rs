//! What is on the PCI bus and is neither a working GPU nor a NIC.

use super::Place;
use diagnosis::pci::PciPath;
use gpu_memory::Vendor;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct BusGpu {
    pub address: String,
    pub maker: String,
    /// `None` if the shim does not serve it.
    pub vendor: Option<Vendor>,
    pub place: Place,
    /// Why its runtime does not list it. This is `None` if that was not looked into.
    #[serde(default)]
    pub absence: Option<Absence>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Absence {
    /// This variable of the runtime's leaves it out.
    Variable(String),
    /// This process may not open its device node.
    Withheld,
    /// It is bound to a driver that hands it to a VM.
    PassedThrough,
    /// With MIG on, CUDA lists only one instance.
    Mig,
    /// It is not of the model that the node has most of.
    OtherModel,
    /// Its configuration space reads as all ones.
    FallenOff,
    NoDriver,
    Unexplained,
}

impl BusGpu {
    pub fn is_faulty(&self) -> bool {
        matches!(self.absence, Some(Absence::FallenOff | Absence::NoDriver | Absence::Unexplained))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Vacancies {
    /// The downstream ports of switches that have nothing behind them.
    pub empty_ports: Vec<PciPath>,
    /// The physical network functions that have no RDMA device.
    pub bare_functions: Vec<PciPath>,
    /// Whether one of those has its RDMA device in another network namespace, or in a VM.
    pub hides_nics: bool,
}
