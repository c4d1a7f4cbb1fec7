//! NVIDIA GPUs, through the CUDA driver.

mod abi;
mod driver;
mod kernel_abi;
mod mappings;
mod requests;
mod spans;

pub use mappings::forget_parent;
pub use requests::NvidiaRequest;

use super::{
    Classification, DeviceMemory, DmabufLocation, Export, Extent, FileStatus, Located, Properties,
    Range, Runtime, RuntimeLibrary,
};
use abi::*;
use diagnosis::mapping::Mapping;
use diagnosis::{Cause, Evidence, Refusal};
use driver::{Driver, check};
use once_cell::race::OnceBool;
use std::ffi::c_int;
use std::hash::{DefaultHasher, Hasher};

pub(super) const LIBRARY: RuntimeLibrary =
    RuntimeLibrary { stem: "libcuda", resolve: |object| Some(Box::new(Driver::resolve(object)?)) };

impl Runtime for Driver {
    fn has_started(&self) -> bool {
        self.pointer_attributes(0, [POINTER_MEMORY_TYPE]) != Err(ERROR_NOT_INITIALIZED)
    }

    fn classify(&self, address: usize) -> Classification {
        let attributes =
            [POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_DEVICE_ORDINAL, POINTER_CONTEXT];
        let [kind, is_managed, ordinal, context] = match self
            .pointer_attributes(address, attributes)
        {
            Ok(answers) => answers,
            Err(
                ERROR_NOT_INITIALIZED | ERROR_DEINITIALIZED | ERROR_STUB_LIBRARY | ERROR_NO_DEVICE,
            ) => return Ok(None),
            Err(status) => return check("cuPointerGetAttributes", status).map(|()| None),
        };
        // Managed memory claims to be device memory too.
        if kind != MEMORY_TYPE_DEVICE as usize || is_managed != 0 {
            return Ok(None);
        }
        let is_pool = context == 0 && self.word(address, POINTER_MEMPOOL_HANDLE).is_some();
        Ok(Some(Box::new(CudaMemory {
            driver: *self,
            ordinal: ordinal as c_int,
            context: context as Context,
            is_pool,
        })))
    }

    /// Each CUDA export is a new dma-buf, so only the record of its export says what it holds.
    /// Without one, the iova is taken for the address.
    fn find_behind(&self, at_iova: &Range, location: DmabufLocation) -> Option<Located> {
        let dmabuf = FileStatus::of(location.fd)?.identity;
        let address = match mappings::with_table(|table| table.addresses_of(dmabuf)) {
            Some(starts) => {
                let addresses =
                    starts.iter().map(|start| start.wrapping_add(location.offset as usize));
                // The memory may be mapped more than once, and then the iova says where it is used.
                addresses.max_by_key(|&address| address == at_iova.start)?
            }
            None => at_iova.start,
        };
        Some((address, self.classify(address).ok()??))
    }
}

struct CudaMemory {
    driver: Driver,
    ordinal: c_int,
    /// The context that owns the memory. It is null for VMM and stream-ordered memory.
    context: Context,
    /// Whether the memory comes from a stream-ordered pool (`cuMemAllocAsync`).
    is_pool: bool,
}

impl CudaMemory {
    fn attribute(&self, attribute: u32) -> Option<c_int> {
        self.driver.device_attribute(self.ordinal, attribute)
    }

    fn explain(&self, status: Status, mapping: Mapping) -> Refusal {
        let is_unsupported = status == ERROR_NOT_SUPPORTED;
        let cannot_export = self.attribute(DEVICE_DMA_BUF_SUPPORTED) == Some(0);
        let cause = match status {
            _ if (cannot_export || is_unsupported)
                && self.attribute(DEVICE_INTEGRATED) == Some(1) =>
            {
                Cause::IntegratedGpu
            }
            _ if cannot_export => Cause::ExportUnsupported,
            // A driver that is older than the PCIe flag takes it for an invalid argument.
            ERROR_NOT_SUPPORTED | ERROR_INVALID_VALUE if mapping == Mapping::Pcie => {
                Cause::PcieMappingRefused
            }
            ERROR_NOT_SUPPORTED => Cause::ExportUnsupported,
            ERROR_INVALID_VALUE => Cause::ExportRefused,
            ERROR_INVALID_CONTEXT => Cause::NoContext,
            _ => Cause::ExportFailed,
        };
        cause.because(Evidence::Status { call: "cuMemGetHandleForAddressRange", status })
    }
}

impl DeviceMemory for CudaMemory {
    fn properties(&self) -> Properties {
        Properties {
            vendor: "CUDA",
            is_vmm: self.context.is_null() && !self.is_pool,
            ..Properties::default()
        }
    }

    fn gpu(&self) -> String {
        format!("cuda:{}", self.ordinal)
    }

    fn pci_address(&self) -> Option<String> {
        let [domain, bus, slot] =
            [DEVICE_PCI_DOMAIN, DEVICE_PCI_BUS, DEVICE_PCI_SLOT].map(|part| self.attribute(part));
        Some(format!("{:04x}:{:02x}:{:02x}.0", domain?, bus?, slot?))
    }

    fn is_coherent(&self) -> bool {
        static BY_ORDINAL: [OnceBool; 64] = [const { OnceBool::new() }; _];
        let ask = || self.attribute(DEVICE_USES_HOST_PAGE_TABLES) == Some(1);
        BY_ORDINAL.get(self.ordinal as usize).map_or_else(ask, |known| known.get_or_init(ask))
    }

    fn check_exportable(&self) -> Result<(), Cause> {
        if self.driver.can_export() { Ok(()) } else { Err(Cause::RuntimeTooOld) }
    }

    /// A hash of the range's buffer ids. The driver never reuses an id, and each allocation or VMM
    /// mapping has its own.
    fn allocation_id(&self, range: &Range) -> Option<u64> {
        const ATTRIBUTES: [u32; 5] = [
            POINTER_BUFFER_ID,
            POINTER_RANGE_START_ADDR,
            POINTER_RANGE_SIZE,
            POINTER_MAPPING_BASE_ADDR,
            POINTER_MAPPING_SIZE,
        ];
        let mut ids = DefaultHasher::new();
        let mut next = range.start;
        while next < range.end {
            let [id, start, size, mapping_start, mapping_size] =
                self.driver.pointer_attributes(next, ATTRIBUTES).ok()?;
            let end = (start + size).min(mapping_start + mapping_size);
            if id == 0 || end <= next {
                return None;
            }
            ids.write_usize(id);
            next = end;
        }
        Some(ids.finish())
    }

    fn backing(&self, range: &Range, _: DmabufLocation) -> Vec<Extent> {
        let known = mappings::with_table(|table| table.backing(range));
        known.unwrap_or_else(|| vec![Extent::of_unknown_memory(range.clone())])
    }

    fn export(&self, range: &Range, mapping: Mapping) -> Result<Export, Refusal> {
        let narrowest = spans::narrowest(range)?;
        let end_of_allocations = match self.is_pool {
            true => spans::end_of_pool_allocations(&self.driver, range)
                .ok_or(Cause::OutsideAllocation)?,
            false => narrowest.end,
        };
        let context = self.driver.enter(self.ordinal, self.context)?;
        let export = |span: &Range| {
            let fd = requests::unrecorded(|| context.export(span, mapping))?;
            Ok(Export { fd, offset: (range.start - span.start) as u64 })
        };
        let is_wrong_span =
            |result: &Result<Export, Status>| matches!(result, Err(ERROR_INVALID_VALUE));
        let mut result = export(&narrowest);
        if is_wrong_span(&result) {
            let wider = spans::wider(&self.driver, range.start, narrowest, end_of_allocations);
            result =
                wider.iter().map(export).find(|result| !is_wrong_span(result)).unwrap_or(result);
        }
        result.map_err(|status| self.explain(status, mapping))
    }
}
