//! Primary contexts, and each thread's stack of current ones.

use crate::{INVALID_CONTEXT, open};
use mock_support::{entry_points, require};
use std::cell::Cell;

const FIRST_CONTEXT: usize = 0x7000;

// An array, because a thread-local with a destructor would keep this library from unloading.
thread_local!(static STACK: Cell<([usize; 16], usize)> = const { Cell::new(([0; 16], 0)) });

pub fn current() -> Result<usize, u32> {
    let (stack, depth) = STACK.get();
    stack[..depth].last().copied().ok_or(INVALID_CONTEXT)
}

pub fn gpu_of(context: usize) -> usize {
    context - FIRST_CONTEXT
}

fn push(context: usize) -> Result<(), u32> {
    require(context >= FIRST_CONTEXT, INVALID_CONTEXT)?;
    let (mut stack, depth) = STACK.get();
    stack[depth] = context;
    STACK.set((stack, depth + 1));
    Ok(())
}

fn pop() -> Result<usize, u32> {
    let (top, (stack, depth)) = (current()?, STACK.get());
    STACK.set((stack, depth - 1));
    Ok(top)
}

entry_points! {
    fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) {
        *open()?.primary_users.entry(device).or_default() += 1;
        *context = FIRST_CONTEXT + device as usize;
        Ok(())
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        let mut driver = open()?;
        let users = driver.primary_users.entry(device).or_default();
        *users = users.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        Ok(())
    }

    fn cuDevicePrimaryCtxGetState(device: i32, flags: &mut u32, active: &mut i32) {
        (*flags, *active) = (0, open()?.primary_users.get(&device).is_some_and(|&users| users > 0).into());
        Ok(())
    }

    fn cuCtxPushCurrent_v2(context: usize) {
        push(context)
    }

    fn cuCtxPopCurrent_v2(context: Option<&mut usize>) {
        *context.unwrap_or(&mut 0) = pop()?;
        Ok(())
    }

    fn cuCtxSetCurrent(context: usize) {
        let _had_none = pop();
        if context == 0 { Ok(()) } else { push(context) }
    }

    fn cuCtxGetCurrent(context: &mut usize) {
        drop(open()?);
        *context = current().unwrap_or(0);
        Ok(())
    }

    fn cuCtxGetDevice(device: &mut i32) {
        *device = gpu_of(current()?) as i32;
        Ok(())
    }

    fn cuCtxGetId(context: usize, id: &mut u64) {
        *id = if context == 0 { current()? } else { context } as u64;
        Ok(())
    }

    fn cuCtxGetFlags(flags: &mut u32) {
        *flags = 0;
        current().map(drop)
    }

    // The mock does all its work at once, so there is never anything to wait for.
    fn cuCtxSynchronize() {
        current().map(drop)
    }
}
