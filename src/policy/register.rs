//! A registration by address: what is tried, and in what order.

use super::rewrite::rewrite;
use super::{GpuMemory, Outcome, Policy, Registrar, Request, explain};
use diagnosis::settings::Mode;
use diagnosis::{Errno, Refusal};

impl Policy<'_> {
    pub fn register<D: Registrar>(&self, registrar: &D, request: &Request) -> Outcome<D::Region> {
        if self.settings.mode == Mode::Off || request.is_implicit() {
            return Outcome::PassedThrough(registrar.plain(request.access));
        }
        // With ON_DEMAND, plain registration succeeds on memory that it cannot reach.
        if self.settings.mode == Mode::Always || request.access.is_on_demand() {
            return self.ask_first(registrar, request);
        }
        if let Some(memory) = self.runtimes.find_memory_with_host_alias(request.address) {
            return self.rewrite_first(registrar, request, memory);
        }
        let errno = match registrar.plain(request.access) {
            Ok(region) => return Outcome::Plain(region),
            Err(errno) => errno,
        };
        match self.runtimes.classify(request.address) {
            Ok(Some(memory)) => match rewrite(registrar, request, &*memory, self.settings) {
                Ok((rewrite, pair)) => Outcome::Rewritten { rewrite, memory, pair },
                Err(refusal) => Outcome::Refused { errno, memory, refusal },
            },
            unclaimed => host_failed(registrar, request, errno, unclaimed.err()),
        }
    }

    fn ask_first<D: Registrar>(&self, registrar: &D, request: &Request) -> Outcome<D::Region> {
        let doubt = match self.runtimes.classify(request.address) {
            Ok(Some(memory)) => return self.rewrite_first(registrar, request, memory),
            unclaimed => unclaimed.err(),
        };
        match registrar.plain(request.access) {
            Ok(region) => Outcome::Host(region),
            Err(errno) => host_failed(registrar, request, errno, doubt),
        }
    }

    fn rewrite_first<D: Registrar>(
        &self,
        registrar: &D,
        request: &Request,
        memory: GpuMemory,
    ) -> Outcome<D::Region> {
        let refusal = match rewrite(registrar, request, &*memory, self.settings) {
            Ok((rewrite, pair)) => return Outcome::Rewritten { rewrite, memory, pair },
            Err(refusal) => refusal,
        };
        if memory.properties().has_host_alias {
            // EFAULT is what plain registration gives for any other GPU memory.
            return Outcome::Refused { errno: Errno(libc::EFAULT), memory, refusal };
        }
        match registrar.plain(request.access.without_on_demand()) {
            Ok(region) => Outcome::FellBack { region, memory, refusal },
            Err(errno) => Outcome::Refused { errno, memory, refusal },
        }
    }
}

/// Explains a failure on memory that no runtime claims. `doubt` is why a runtime could not say
/// whether the memory is its own.
fn host_failed<D: Registrar>(
    registrar: &D,
    request: &Request,
    errno: Errno,
    doubt: Option<Refusal>,
) -> Outcome<D::Region> {
    let refusal = doubt.unwrap_or_else(|| explain::host_failure(registrar.nic(), request, errno));
    Outcome::HostFailed { errno, refusal }
}
