//! Messages on standard error. Each names the thing, the cause and the cure.

use crate::config::{self, Level};
use crate::event::Event;
use crate::output::say;
use crate::request::Request;
use diagnosis::{Cause, Errno, Size, trace::Route};
use std::ffi::CStr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fmt, io};

/// Something that is said once at `warn`, and each time at `info`.
struct Topic(AtomicBool);

impl Topic {
    const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    fn is_due(&self) -> bool {
        match config::get().log {
            Level::Off => false,
            Level::Warn => self.is_new(),
            Level::Info | Level::Debug => true,
        }
    }

    fn is_new(&self) -> bool {
        !self.0.swap(true, Relaxed)
    }
}

pub fn registration(event: &Event, failure: Option<Errno>) {
    static FAILURES: [Topic; Cause::ALL.len()] = [const { Topic::new() }; _];
    static FALLBACKS: [Topic; Cause::ALL.len()] = [const { Topic::new() }; _];
    static REWRITES: Topic = Topic::new();
    static REPAIRS: Topic = Topic::new();

    let kind = match (event.memory, event.refusal) {
        (Some(memory), _) => memory.vendor(),
        (None, Some(refusal)) if refusal.cause == Cause::RuntimeFailed => "unidentified",
        (None, _) => "host",
    };
    let subject = Subject(event.request, kind);
    match (event.refusal, event.route, event.offset) {
        (Some(refusal), ..) if failure.is_some() && FAILURES[refusal.cause as usize].is_due() => {
            say(format_args!("cannot register {subject}: {refusal}"))
        }
        (Some(refusal), ..) if failure.is_none() && FALLBACKS[refusal.cause as usize].is_due() => {
            say(format_args!("left {subject} to plain registration, which accepted it: {refusal}"))
        }
        (None, Route::Dmabuf, Some(offset)) if REWRITES.is_due() => {
            say(format_args!("registered {subject} through dma-buf, at offset {offset:#x}."))
        }
        (None, Route::Repair, Some(offset)) if REPAIRS.is_due() => say(format_args!(
            "repaired the registration of {subject}: the program passed dma-buf offset 0, which names other bytes. \
             Using {offset:#x}. Upgrade the program, or keep the shim loaded."
        )),
        (None, Route::Plain, _) => plain_registration(event.request, kind),
        _ => {}
    }
}

pub fn plain_registration(request: &Request, kind: &'static str) {
    if config::get().log == Level::Debug {
        say(format_args!("plain registration accepted {}.", Subject(request, kind)));
    }
}

pub fn runtime_found(path: &CStr) {
    if config::get().log == Level::Debug {
        say(format_args!("found a GPU runtime: {}", path.to_string_lossy()));
    }
}

pub fn trace_failure(path: &Path, error: &io::Error) {
    static TRACE_FAILURES: Topic = Topic::new();
    if config::get().log > Level::Off && TRACE_FAILURES.is_new() {
        let path = path.as_os_str().as_encoded_bytes().escape_ascii();
        say(format_args!(
            "cannot write the trace to \"{path}\": {error}. Check DMABUF_SHIM_TRACE."
        ));
    }
}

/// A request, and the kind of memory that it names.
struct Subject<'a>(&'a Request, &'static str);

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self(request, kind) = self;
        let size = Size(request.length as u64);
        write!(f, "{size} of {kind} memory at {:#x} on {}", request.address, request.pd.nic())
    }
}
