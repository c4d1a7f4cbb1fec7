//! The policy: which registrations are rewritten, and in what order things are tried.

use crate::config::{self, Level, Mode};
use crate::event::Event;
use crate::gpu::{self, DeviceMemory};
use crate::loader::page_size;
use crate::log;
use crate::output::Undisturbed;
use crate::request::Request;
use crate::trace::{self, Stopwatch};
use crate::verbs::{Region, Verbs};
use diagnosis::{Cause, Errno, Refusal, trace::Route};

pub fn register(verbs: Verbs, request: &Request) -> Result<Region, Errno> {
    let config = config::get();
    if config.mode == Mode::Off || request.is_implicit() {
        return verbs.register_plain(request);
    }
    let attempt = Attempt { verbs, request, stopwatch: trace::stopwatch() };
    // With ON_DEMAND, plain registration succeeds on memory that it cannot reach.
    if config.mode == Mode::Always || request.access.is_on_demand() {
        return attempt.classify_first();
    }
    let errno_before = Errno::last();
    match verbs.register_plain(request) {
        // The question can stay unasked, unless someone wants to hear the answer.
        Ok(region) if config.trace.is_none() && config.log < Level::Debug => Ok(region),
        plain => attempt.after_plain(plain, errno_before),
    }
}

fn rewrite(
    verbs: Verbs,
    request: &Request,
    memory: &dyn DeviceMemory,
) -> Result<(Region, u64), Refusal> {
    let range = request.range()?;
    let access = request.access.for_dmabuf()?;
    if !verbs.has_dmabuf() {
        return Err(Cause::VerbsTooOld.into());
    }
    memory.check_safe_to_map()?;
    let dmabuf = gpu::export(memory, &range)?; // closes its fd when dropped
    let window = dmabuf.window();
    if !window.offset.abs_diff(request.iova).is_multiple_of(page_size() as u64) {
        return Err(Cause::IovaMismatch.into());
    }
    let region = (verbs.owner().register_dmabuf(request, window, access))
        .map_err(|errno| verbs.diagnose(request, errno, |failed| failed.as_dmabuf()))?;
    Ok((region.with_address(range.start), window.offset))
}

struct Attempt<'a> {
    verbs: Verbs,
    request: &'a Request,
    stopwatch: Stopwatch,
}

impl Attempt<'_> {
    fn classify_first(&self) -> Result<Region, Errno> {
        let mut unclassified = None;
        let Some(memory) = gpu::classify(self.request.address, &mut unclassified) else {
            return self.report_host(self.verbs.register_plain(self.request), &unclassified);
        };
        let _undisturbed = Undisturbed::new();
        self.rewrite_or(&*memory, || {
            let access = self.request.access.without_on_demand();
            self.verbs.register_plain(&Request { access, ..*self.request })
        })
    }

    #[cold]
    fn after_plain(
        &self,
        plain: Result<Region, Errno>,
        errno_before: Errno,
    ) -> Result<Region, Errno> {
        if plain.is_err() {
            // A rewritten call must not leave the errno of the attempt that it replaces.
            errno_before.set();
        }
        let _undisturbed = Undisturbed::new();
        let mut unclassified = None;
        match gpu::classify(self.request.address, &mut unclassified) {
            Some(memory) if plain.is_ok() => {
                self.report(plain, self.event(Route::Plain, Some(&*memory)))
            }
            Some(memory) => self.rewrite_or(&*memory, || plain),
            None => self.report_host(plain, &unclassified),
        }
    }

    fn rewrite_or(
        &self,
        memory: &dyn DeviceMemory,
        plain: impl FnOnce() -> Result<Region, Errno>,
    ) -> Result<Region, Errno> {
        let event = self.event(Route::Dmabuf, Some(memory));
        match rewrite(self.verbs, self.request, memory) {
            Ok((region, offset)) => {
                self.report(Ok(region), Event { offset: Some(offset), ..event })
            }
            Err(refusal) => {
                let plain = plain();
                let route = if plain.is_ok() { Route::Plain } else { Route::Dmabuf };
                self.report(plain, Event { route, refusal: Some(refusal), ..event })
            }
        }
    }

    /// `unclassified` is set when a GPU runtime failed to say whether the memory is its own.
    fn report_host(
        &self,
        plain: Result<Region, Errno>,
        unclassified: &Option<Refusal>,
    ) -> Result<Region, Errno> {
        plain
            .inspect(|_| log::plain_registration(self.request, "host"))
            .or_else(|errno| self.report_host_failure(errno, *unclassified))
    }

    #[cold]
    fn report_host_failure(
        &self,
        errno: Errno,
        unclassified: Option<Refusal>,
    ) -> Result<Region, Errno> {
        let _undisturbed = Undisturbed::new();
        let refusal = unclassified
            .unwrap_or_else(|| self.verbs.diagnose(self.request, errno, |failed| failed.as_host()));
        self.report(Err(errno), Event { refusal: Some(refusal), ..self.event(Route::Plain, None) })
    }

    fn event<'a>(&'a self, route: Route, memory: Option<&'a dyn DeviceMemory>) -> Event<'a> {
        Event { request: self.request, route, memory, offset: None, refusal: None }
    }

    fn report(&self, result: Result<Region, Errno>, event: Event) -> Result<Region, Errno> {
        event.report(result, self.stopwatch)
    }
}
