//! The `dlvsym` and `dlsym` hooks.
//!
//! glibc takes the caller from the return address, for `RTLD_NEXT` and `RTLD_DEFAULT`. So each hook
//! is a stub that asks a router where to go and then jumps there, leaving that address as it was.
//! For any name but a verb's, the router needs no constructor, lock, allocation or libc call.

use super::guard::guarded;
use super::hook::Hook;
use super::verbs::HOOKS;
use crate::loader::{self, Function};
use crate::nic::verbs::is_libibverbs;
use once_cell::race::OnceNonZeroUsize;
use std::arch::naked_asm;
use std::ffi::c_void;

type Handle = *mut c_void;
type Text = *const u8;
/// The type of `dlvsym`. It serves for `dlsym` too, which ignores the third argument's register.
type LookUp = unsafe extern "C" fn(Handle, Text, Text) -> usize;

#[cfg(target_arch = "x86_64")]
macro_rules! jump_to_result_of {
    ($router:path) => {
        naked_asm!(
            ".cfi_startproc",
            "endbr64",
            // Three pushes also align the stack.
            "push rdi; .cfi_adjust_cfa_offset 8",
            "push rsi; .cfi_adjust_cfa_offset 8",
            "push rdx; .cfi_adjust_cfa_offset 8",
            "call {router}",
            "pop rdx; .cfi_adjust_cfa_offset -8",
            "pop rsi; .cfi_adjust_cfa_offset -8",
            "pop rdi; .cfi_adjust_cfa_offset -8",
            "jmp rax",
            ".cfi_endproc",
            router = sym $router,
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump_to_result_of {
    ($router:path) => {
        naked_asm!(
            ".cfi_startproc",
            "bti c",
            "stp x0, x1, [sp, #-32]!; .cfi_adjust_cfa_offset 32",
            "stp x2, x30, [sp, #16]; .cfi_rel_offset x30, 24",
            "bl {router}",
            // A function's landing pad accepts a branch only through x16 or x17.
            "mov x16, x0",
            "ldp x2, x30, [sp, #16]; .cfi_restore x30",
            "ldp x0, x1, [sp], #32; .cfi_adjust_cfa_offset -32",
            "br x16",
            ".cfi_endproc",
            router = sym $router,
        )
    };
}

// SAFETY: the stub restores the stack and every argument register before it jumps.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlvsym(handle: Handle, name: Text, version: Text) -> usize {
    jump_to_result_of!(route::<true>)
}

// SAFETY: the stub restores the stack and every argument register before it jumps.
#[cfg(feature = "hook-dlsym")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: Handle, name: Text) -> usize {
    jump_to_result_of!(route::<false>)
}

unsafe extern "C" fn route<const VERSIONED: bool>(
    handle: Handle,
    name: Text,
    version: Text,
) -> LookUp {
    let is_real_handle = handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT;
    // SAFETY: the program passes C strings, and only `dlvsym` has a version to read.
    let is_hooked = is_real_handle
        && unsafe {
            hook_named(name).is_some_and(|hook| !VERSIONED || loader::equals(version, hook.version))
        };
    if is_hooked { look_up_verb::<VERSIONED> } else { next_look_up::<VERSIONED>() }
}

/// # Safety
/// `name` is a C string.
unsafe fn hook_named(name: Text) -> Option<&'static Hook> {
    // SAFETY: the caller vouches for `name`.
    unsafe {
        loader::after_prefix(name, "ibv_")?;
        HOOKS.iter().copied().find(|hook| loader::equals(name, hook.name))
    }
}

fn next_look_up<const VERSIONED: bool>() -> LookUp {
    static NEXT: [OnceNonZeroUsize; 2] = [const { OnceNonZeroUsize::new() }; _];
    extern "C" fn find_nothing(_: Handle, _: Text, _: Text) -> usize {
        0
    }
    let find = || {
        loader::next_libc_function(if VERSIONED { "dlvsym" } else { "dlsym" })
            .map(|next| next.0)
            .ok_or(())
    };
    match NEXT[usize::from(VERSIONED)].get_or_try_init(find) {
        // SAFETY: both functions can be called through this type.
        Ok(next) => unsafe { Function(next).cast() },
        Err(()) => find_nothing,
    }
}

/// Asks the real function first, so that a miss and `dlerror` are exactly as without the shim.
unsafe extern "C" fn look_up_verb<const VERSIONED: bool>(
    handle: Handle,
    name: Text,
    version: Text,
) -> usize {
    // SAFETY: these are the program's own arguments.
    let (found, hook) =
        unsafe { (next_look_up::<VERSIONED>()(handle, name, version), hook_named(name)) };
    match (Function::at(found), hook) {
        (Some(function), Some(hook)) => {
            guarded(|_| Ok(substitute(hook, function))).unwrap_or(found)
        }
        _ => found,
    }
}

fn substitute(hook: &Hook, found: Function) -> usize {
    let address = found.0.get();
    if loader::with_object_at(address, is_libibverbs) != Some(true) {
        if !loader::later_preloads().any(|object| object.holds(address)) {
            // The look-up found an unrelated function of that name, or this library's own export.
            return address;
        }
        hook.note_looked_up_wrapper(found);
    }
    (hook.for_look_up)()
}
