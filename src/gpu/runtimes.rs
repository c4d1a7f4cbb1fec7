//! The GPU runtimes that the process has loaded.
//!
//! A runtime that the program has started is resolved once, and then asked with no lock. A runtime
//! that it has not started may be unloaded at any moment, and so is touched only during a search,
//! which holds the loader's lock.

use super::{
    Classification, DeviceMemory, DmabufLocation, LIBRARIES, Located, Range, Runtime,
    RuntimeLibrary, Runtimes,
};
use crate::loader::{self, ListEnd, Object};
use crate::{output, settings};
use diagnosis::Refusal;
use diagnosis::settings::Level;
use once_cell::race::OnceBox;
use std::iter;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

struct StartedRuntime {
    library: &'static RuntimeLibrary,
    dynamic_section: usize,
    runtime: Box<dyn Runtime>,
    next: OnceBox<StartedRuntime>,
}

/// The list of started runtimes only grows. An unloaded runtime's entry is skipped, and serves
/// again if the library is loaded at the same address.
static FIRST_STARTED: OnceBox<StartedRuntime> = OnceBox::new();
static SEARCHED_UP_TO: ListEnd = ListEnd::new();
/// For each filter, whether the last search left a runtime that is not known to have started.
static HAS_UNSTARTED_RUNTIME: [AtomicBool; 2] = [const { AtomicBool::new(false) }; _];
static HAS_SEEN_GPU_MEMORY: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
enum RuntimeFilter {
    All,
    WithHostAliases,
}

impl RuntimeFilter {
    const EACH: [Self; 2] = [Self::All, Self::WithHostAliases];

    fn includes(self, runtime: &dyn Runtime) -> bool {
        matches!(self, Self::All) || runtime.can_have_host_aliases()
    }
}

/// What each runtime is asked in turn, until one claims the memory.
type Question<'a, T> = &'a dyn Fn(&dyn Runtime) -> Answer<T>;
type Answer<T> = Result<Option<T>, Refusal>;

pub struct LoadedRuntimes;

impl Runtimes for LoadedRuntimes {
    fn classify(&self, address: usize) -> Classification {
        ask_and_search(RuntimeFilter::All, &|runtime| runtime.classify(address), true)
    }

    fn find_memory_with_host_alias(&self, address: usize) -> Option<Box<dyn DeviceMemory>> {
        ask_without_locking(RuntimeFilter::WithHostAliases, &|runtime| runtime.classify(address))
            .filter(|memory| memory.properties().has_host_alias)
    }

    fn find_behind(&self, at_iova: &Range, location: DmabufLocation) -> Option<Located> {
        ask_without_locking(RuntimeFilter::All, &|runtime| {
            Ok(runtime.find_behind(at_iova, location))
        })
    }
}

impl LoadedRuntimes {
    /// Classifies memory that has registered plainly, for the log and the trace.
    pub fn classify_registered(&self, address: usize) -> Option<Box<dyn DeviceMemory>> {
        ask_without_locking(RuntimeFilter::All, &|runtime| runtime.classify(address))
    }
}

/// Asks about memory that may well need nothing of the shim. Once a runtime has claimed some
/// memory, this stops searching for other runtimes, and so avoids the loader's lock.
fn ask_without_locking<T>(filter: RuntimeFilter, question: Question<T>) -> Option<T> {
    ask_and_search(filter, question, !HAS_SEEN_GPU_MEMORY.load(SeqCst)).ok()?
}

fn started() -> impl Iterator<Item = &'static StartedRuntime> {
    iter::successors(FIRST_STARTED.get(), |entry| entry.next.get())
}

fn ask_and_search<T>(filter: RuntimeFilter, question: Question<T>, may_search: bool) -> Answer<T> {
    let known = started().count();
    let is_asked = |entry: &&StartedRuntime| filter.includes(&*entry.runtime);
    let answer = ask(started().take(known).filter(is_asked), question);
    if matches!(answer, Ok(Some(_))) || !may_search {
        return answer;
    }
    if HAS_UNSTARTED_RUNTIME[filter as usize].load(SeqCst) || SEARCHED_UP_TO.has_changed() {
        search(filter);
    }
    // These runtimes were added by this search, or by another thread's.
    match ask(started().skip(known).filter(is_asked), question) {
        Ok(None) => answer,
        later_answer => later_answer,
    }
}

/// Asks each runtime in turn. One runtime's failure counts only if no other claims the memory.
fn ask<T>(
    entries: impl Iterator<Item = &'static StartedRuntime>,
    question: Question<T>,
) -> Answer<T> {
    let mut answer = Ok(None);
    for entry in entries.filter(|entry| entry.is_loaded()) {
        match question(&*entry.runtime) {
            Ok(None) => {}
            Ok(claimed) => {
                HAS_SEEN_GPU_MEMORY.store(true, SeqCst);
                return Ok(claimed);
            }
            failure => answer = failure,
        }
    }
    answer
}

impl StartedRuntime {
    fn is(&self, object: &Object) -> bool {
        object.dynamic_section() == self.dynamic_section && object.is_named(self.library.stem)
    }

    fn is_loaded(&self) -> bool {
        loader::with_object_at(self.dynamic_section, |object| self.is(object)) == Some(true)
    }

    fn append(self) {
        let mut place = &FIRST_STARTED;
        let mut entry = Box::new(self);
        while let Err(unplaced) = place.set(entry) {
            entry = unplaced;
            place = place.get().map_or(place, |earlier| &earlier.next);
        }
    }
}

#[cold]
fn search(filter: RuntimeFilter) {
    let mut found = Vec::new();
    loader::with_objects(|objects| {
        let mut unstarted = Vec::new();
        let mut last = None;
        for object in objects {
            last = Some(object);
            let Some(library) = LIBRARIES.iter().find(|library| object.is_named(library.stem))
            else {
                continue;
            };
            if started().any(|entry| entry.is(object)) || !object.is_mapped() {
                continue;
            }
            let Some(runtime) = (library.resolve)(object) else { continue };
            found.extend(filter.includes(&*runtime).then(|| object.path().to_owned()));
            if filter.includes(&*runtime) && object.is_relocated() && runtime.has_started() {
                StartedRuntime {
                    library,
                    dynamic_section: object.dynamic_section(),
                    runtime,
                    next: OnceBox::new(),
                }
                .append();
            } else {
                unstarted.push(runtime);
            }
        }
        for filter in RuntimeFilter::EACH {
            HAS_UNSTARTED_RUNTIME[filter as usize]
                .store(unstarted.iter().any(|runtime| filter.includes(&**runtime)), SeqCst);
        }
        SEARCHED_UP_TO.set(last);
    });
    if settings::get().log == Level::Debug {
        for path in found {
            output::say(format_args!("found a GPU runtime: {}", path.to_string_lossy()));
        }
    }
}
