//! Finds the copy of libibverbs that made a protection domain.
//!
//! Each copy dispatches through a private table whose order differs between releases, so a call
//! into another copy would run the wrong operation.

use super::{Pd, Verb, abi};
use crate::loader::{self, Function, Object};
use once_cell::race::OnceBox;

#[derive(Default)]
pub struct Library {
    /// An address in the library that all of its contexts hold. A live domain shows that the
    /// library is loaded there, so an entry needs no other check after a `dlclose`.
    landmark: usize,
    verbs: [Option<Function>; Verb::ALL.len()],
    pub query_device: Option<Function>,
    next: OnceBox<Library>,
}

impl Library {
    pub fn verb(&self, verb: Verb) -> Option<Function> {
        self.verbs[verb as usize]
    }

    #[cold]
    fn find(landmark: usize) -> Self {
        let mut library = Self { landmark, ..Self::default() };
        let errno = diagnosis::Errno::last();
        loader::with_objects(|_, objects| {
            // Without a landmark, only a single candidate is not a guess.
            let (mut last_named, mut named) = (None, 0);
            let owner = objects
                .inspect(|&object| {
                    if object.is_named("libibverbs") {
                        (last_named, named) = (Some(object), named + 1);
                    }
                })
                .find(|object| object.holds_code(landmark) && is_libibverbs(object));
            if let Some(owner) = owner.or(last_named.filter(|_| named == 1)) {
                library.verbs = Verb::ALL.map(|verb| owner.function(verb.name()));
                library.query_device = owner.function("ibv_query_device");
            }
        });
        errno.set();
        library
    }
}

/// A library that merely wraps some verbs does not also define this one.
pub fn is_libibverbs(object: &Object) -> bool {
    object.function("ibv_cmd_reg_mr").is_some() || object.is_named("libibverbs")
}

pub fn of(pd: Pd) -> &'static Library {
    static KNOWN: OnceBox<Library> = OnceBox::new();
    let landmark = landmark(pd);
    let mut slot = &KNOWN;
    loop {
        let library = slot.get_or_init(|| Box::new(Library::find(landmark)));
        if library.landmark == landmark {
            return library;
        }
        slot = &library.next;
    }
}

/// `verbs_context.create_cq_ex`, which libibverbs points at a function of its own.
fn landmark(pd: Pd) -> usize {
    let context = pd.context();
    // SAFETY: the context is live, and `abi_compat` says whether the extended fields precede it.
    unsafe {
        match (*context).abi_compat {
            usize::MAX => *context.cast::<usize>().sub(abi::CREATE_CQ_EX_WORDS_BEFORE),
            _ => 0,
        }
    }
}
