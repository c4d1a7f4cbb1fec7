//! Finds the copy of libibverbs that made a context.
//!
//! Each copy dispatches through a private table whose order differs between releases, so a call
//! into another copy would run the wrong operation.

use super::abi;
use crate::loader::{self, Function, Object};
use std::ptr::NonNull;

/// A copy of libibverbs that a live context keeps loaded. It has no functions if none was found.
#[derive(Clone, Copy)]
pub struct Libibverbs(Option<NonNull<Object>>);

impl Libibverbs {
    /// # Safety
    /// `context` is live, and outlives the value.
    pub unsafe fn owner_of(context: *const abi::Context) -> Self {
        let keep = |object: &Object| is_libibverbs(object).then(|| NonNull::from(object));
        // SAFETY: the caller vouches for the context.
        let by_pointer = unsafe { pointer_into_library(context) }
            .and_then(|at| loader::with_object_at(at, keep)?);
        Self(by_pointer.or_else(only_copy))
    }

    pub fn function(self, name: &str) -> Option<Function> {
        // SAFETY: the context keeps the object loaded.
        unsafe { self.0?.as_ref() }.function(name)
    }
}

/// Whether the object is a copy of libibverbs. A library that only wraps some verbs does not define
/// `ibv_cmd_reg_mr`.
pub fn is_libibverbs(object: &Object) -> bool {
    object.is_named("libibverbs") || object.function("ibv_cmd_reg_mr").is_some()
}

/// `verbs_context.create_cq_ex`, which libibverbs points at a function of its own.
///
/// # Safety
/// `context` is live.
unsafe fn pointer_into_library(context: *const abi::Context) -> Option<usize> {
    // SAFETY: `abi_compat` says whether the extended fields precede the context.
    unsafe {
        let is_extended = (*context).abi_compat == usize::MAX;
        is_extended.then(|| *context.cast::<usize>().sub(abi::CREATE_CQ_EX_WORDS_BEFORE))
    }
}

/// The process's only libibverbs, if it has just one. With several, any choice would be a guess.
fn only_copy() -> Option<NonNull<Object>> {
    loader::with_objects(|objects| {
        let mut copies = objects.filter(|object| object.is_named("libibverbs"));
        let first = copies.next()?;
        copies.next().is_none().then(|| NonNull::from(first))
    })
}
