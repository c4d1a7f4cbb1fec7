//! NVIDIA GPUs, through the CUDA driver.

mod abi;
mod driver;
mod spans;

use super::{Classification, DeviceMemory, Export, Range, Runtime, RuntimeLibrary};
use abi::*;
use diagnosis::{Cause, Evidence, Refusal};
use driver::{Driver, check};
use std::ffi::c_int;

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
}

struct CudaMemory {
    driver: Driver,
    ordinal: c_int,
    /// Null for VMM and stream-ordered memory.
    context: Context,
    /// Whether it is stream-ordered.
    is_pool: bool,
}

impl CudaMemory {
    fn explain(&self, status: Status) -> Refusal {
        let can_export = self.driver.device_has(self.ordinal, DEVICE_DMA_BUF_SUPPORTED);
        let cause = match status {
            _ if can_export == Some(false) => Cause::ExportUnsupported,
            ERROR_NOT_SUPPORTED => Cause::ExportUnsupported,
            ERROR_INVALID_VALUE => Cause::ExportRefused,
            ERROR_INVALID_CONTEXT => Cause::NoContext,
            _ => Cause::ExportFailed,
        };
        cause.because(Evidence::Status { call: "cuMemGetHandleForAddressRange", status })
    }
}

impl DeviceMemory for CudaMemory {
    fn vendor(&self) -> &'static str {
        "CUDA"
    }

    fn gpu(&self) -> String {
        format!("cuda:{}", self.ordinal)
    }

    fn check_exportable(&self) -> Result<(), Cause> {
        if self.driver.can_export() { Ok(()) } else { Err(Cause::RuntimeTooOld) }
    }

    fn export(&self, range: &Range) -> Result<Export, Refusal> {
        let spans = spans::around(&self.driver, range, self.is_pool)?;
        let context = self.driver.enter(self.ordinal, self.context)?;
        for span in spans {
            match context.export(&span) {
                Ok(fd) => return Ok(Export { fd, offset: (range.start - span.start) as u64 }),
                Err(ERROR_INVALID_VALUE) => {}
                Err(status) => return Err(self.explain(status)),
            }
        }
        Err(self.explain(ERROR_INVALID_VALUE))
    }
}
