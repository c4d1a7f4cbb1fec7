//! Other preloads that wrap the same verbs, and must still get their calls.

use super::{Destination, Verb, is_libibverbs};
use crate::loader::{self, Function};
use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static LOOKED_UP: [AtomicUsize; Verb::ALL.len()] = [const { AtomicUsize::new(0) }; _];

/// Records that another preload answered a look-up of `verb` with a function of its own.
pub fn note_looked_up_wrapper(verb: Verb, wrapper: Function) {
    LOOKED_UP[verb as usize].store(wrapper.0.get(), Relaxed);
}

pub fn of(verb: Verb, destination: Destination) -> Option<Function> {
    static NEXT: OnceBox<[Option<Function>; Verb::ALL.len()]> = OnceBox::new();
    match destination {
        Destination::NextDefinition => {
            NEXT.get_or_init(|| Box::new(Verb::ALL.map(next_definition)))[verb as usize]
        }
        Destination::LookUpResult => Function::at(LOOKED_UP[verb as usize].load(Relaxed)),
        Destination::Owner => None,
    }
}

#[cold]
fn next_definition(verb: Verb) -> Option<Function> {
    loader::later_preloads()
        .take_while(|object| !is_libibverbs(object))
        .find_map(|object| object.function(verb.name()))
}
