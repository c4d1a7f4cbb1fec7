//! Messages on standard error. Each names the thing, the cause and the cure.

use super::Report;
use crate::gpu::DeviceMemory;
use crate::output::say;
use crate::policy::{Outcome, Rewrite};
use crate::settings;
use diagnosis::settings::Level;
use diagnosis::{Cause, Refusal, Size, Warning};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fmt, io};

const UNIDENTIFIED: &str = "unidentified";

/// A kind of message, which is logged once at `warn` and each time at `info`.
struct MessageKind(AtomicBool);

impl MessageKind {
    const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    fn say(&self, message: fmt::Arguments) {
        match settings::get().log {
            Level::Off | Level::Warn => self.say_once(message),
            Level::Info | Level::Debug => say(message),
        }
    }

    fn say_once(&self, message: fmt::Arguments) {
        if settings::get().log > Level::Off && !self.0.swap(true, Relaxed) {
            say(message);
        }
    }
}

/// Logs the outcome. `plain_memory` is the GPU memory, if any, of an [`Outcome::Plain`].
pub fn write<R>(report: &Report, outcome: &Outcome<R>, plain_memory: Option<&dyn DeviceMemory>) {
    static FALLBACKS: [MessageKind; Cause::ALL.len()] = [const { MessageKind::new() }; _];
    static OWN_FAILURES: [MessageKind; Cause::ALL.len()] = [const { MessageKind::new() }; _];
    static UNPROVEN: MessageKind = MessageKind::new();
    static REWRITES: MessageKind = MessageKind::new();
    static REPAIRS: MessageKind = MessageKind::new();

    let of_kind = |kind| Subject { report, kind };
    let of = |memory: &dyn DeviceMemory| of_kind(memory.properties().vendor);
    match outcome {
        Outcome::PassedThrough(_) | Outcome::OwnDmabuf(_) => {}
        Outcome::Plain(_) | Outcome::Host(_) => {
            if settings::get().log == Level::Debug {
                say(format_args!("plain registration accepted {}.", plain_memory.map_or(of_kind("host"), of)));
            }
        }
        Outcome::HostFailed { refusal, .. } => {
            let is_host = !matches!(refusal.cause, Cause::RuntimeFailed | Cause::UnservedDevice);
            failure(of_kind(if is_host { "host" } else { UNIDENTIFIED }), refusal);
        }
        Outcome::Refused { memory, refusal, .. } | Outcome::RepairFailed { memory, refusal, .. } => failure(of(&**memory), refusal),
        Outcome::Rewritten { rewrite: Rewrite { offset, warning, .. }, memory, .. } => {
            let subject = of(&**memory);
            REWRITES.say(format_args!("registered {subject} through dma-buf, at offset {offset:#x}."));
            warn(&subject, *warning);
        }
        Outcome::FellBack { memory, refusal, .. } => {
            let kind = &FALLBACKS[refusal.cause as usize];
            let subject = of(&**memory);
            kind.say(format_args!("left {subject} to plain registration, which accepted it: {refusal}"));
        }
        Outcome::Repaired { rewrite: Rewrite { offset, warning, .. }, memory } => {
            let subject = of(&**memory);
            REPAIRS.say(format_args!(
                "corrected the offset of {subject}: the program passed dma-buf offset 0, which reaches other bytes. \
                 Using {offset:#x}. Upgrade the program, or keep the shim loaded."
            ));
            warn(&subject, *warning);
        }
        Outcome::Unproven { memory, refusal, .. } => UNPROVEN.say(format_args!(
            "warning about {}: the program passed dma-buf offset 0, and the shim cannot tell whether that is right, \
             because {}. If it is not, transfers reach other bytes. Have the program pass the offset that HSA gives.",
            memory.as_deref().map_or(of_kind(UNIDENTIFIED), of),
            refusal.cause.explanation()
        )),
        Outcome::OwnDmabufFailed { memory, refusal, .. } => OWN_FAILURES[refusal.cause as usize].say(format_args!(
            "the program's own dma-buf registration of {} failed: {refusal}",
            memory.as_deref().map_or(of_kind(UNIDENTIFIED), of)
        )),
    }
}

fn warn(subject: &Subject, warning: Option<Warning>) {
    static WARNINGS: [MessageKind; Warning::COUNT] = [const { MessageKind::new() }; _];
    if let Some(warning) = warning {
        WARNINGS[warning as usize].say_once(format_args!("warning about {subject}: {warning}"));
    }
}

fn failure(subject: Subject, refusal: &Refusal) {
    static FAILURES: [MessageKind; Cause::ALL.len()] = [const { MessageKind::new() }; _];
    FAILURES[refusal.cause as usize].say(format_args!("cannot register {subject}: {refusal}"));
}

pub fn trace_failure(destination: &impl fmt::Display, error: &io::Error) {
    static TRACE_FAILURES: MessageKind = MessageKind::new();
    TRACE_FAILURES.say_once(format_args!(
        "cannot write the trace to \"{destination}\": {error}. Check DMABUF_SHIM_TRACE."
    ));
}

/// A request, and the kind of memory that it names.
struct Subject<'a> {
    report: &'a Report<'a>,
    kind: &'static str,
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { report: Report { request, nic, .. }, kind } = self;
        let size = Size(request.length as u64);
        write!(f, "{size} of {kind} memory at {:#x} on {}", request.address, nic.name())
    }
}
