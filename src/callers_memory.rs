//! Reads and writes what an ioctl points at, so that a bad pointer is an error and not a crash.
//!
//! The kernel is asked about each page first, through `futex`. Every seccomp profile allows that
//! call, whereas some kill a process for `process_vm_readv`.

use diagnosis::Errno;
use std::{ptr, slice};

const SMALLEST_PAGE: u64 = 4096;

/// # Safety
/// The type has no padding, and any bytes are a valid value.
pub unsafe trait PlainData: Copy + Default {}
// SAFETY: an integer has no padding and no invalid value.
unsafe impl PlainData for u32 {}
// SAFETY: an integer has no padding and no invalid value.
unsafe impl PlainData for u64 {}
// SAFETY: an integer has no padding and no invalid value.
unsafe impl PlainData for usize {}

pub fn read_into<T: PlainData>(address: u64, values: &mut [T]) -> Option<()> {
    let length = size_of_val(values);
    check_pages(address, length, is_readable)?;
    // SAFETY: the caller's pages are readable, and any bytes are a valid `T`.
    unsafe { ptr::copy(address as *const u8, values.as_mut_ptr().cast(), length) };
    Some(())
}

pub fn read<T: PlainData>(address: u64) -> Option<T> {
    let mut value = T::default();
    read_into(address, slice::from_mut(&mut value)).map(|()| value)
}

/// The address must be one at which the caller has asked the kernel to write.
pub fn write<T: PlainData>(address: u64, values: &[T]) -> Option<()> {
    let length = size_of_val(values);
    check_pages(address, length, is_writable)?;
    // SAFETY: the caller's pages are writable, and it expects an answer there.
    unsafe { ptr::copy(values.as_ptr().cast(), address as *mut u8, length) };
    Some(())
}

fn check_pages(address: u64, length: usize, is_allowed: fn(u64) -> bool) -> Option<()> {
    let last = address.checked_add(length.checked_sub(1)? as u64)?;
    let mut pages = address / SMALLEST_PAGE..=last / SMALLEST_PAGE;
    // A futex is an aligned word of four bytes.
    pages.all(|page| is_allowed(address.max(page * SMALLEST_PAGE) & !3)).then_some(())
}

/// A request to move no waiters makes the kernel read the word, to compare it.
fn is_readable(word: u64) -> bool {
    let requeue = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    let no_waiters = 0u32;
    // SAFETY: the kernel checks the address, and only reads it.
    let result =
        unsafe { libc::syscall(libc::SYS_futex, word, requeue, 0, 0usize, &no_waiters, 0) };
    result == 0 || Errno::last() == Errno(libc::EAGAIN)
}

/// An atomic addition of 0 makes the kernel write the word, and leaves it as it was.
fn is_writable(word: u64) -> bool {
    let wake = libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG;
    let add_nothing = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
    let no_waiters = 0u32;
    // SAFETY: the kernel checks the address, and the word keeps its value.
    unsafe { libc::syscall(libc::SYS_futex, &no_waiters, wake, 0, 0usize, word, add_nothing) >= 0 }
}

#[test]
fn an_access_that_runs_into_a_forbidden_page_fails_and_changes_nothing() {
    let page = diagnosis::page_size();
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the three pages are a new mapping of this test's own.
    let read_only = unsafe {
        let start = libc::mmap(ptr::null_mut(), 3 * page, libc::PROT_NONE, flags, -1, 0);
        libc::mprotect(start, page, libc::PROT_READ | libc::PROT_WRITE);
        libc::mprotect(start.byte_add(page), page, libc::PROT_READ);
        start.byte_add(page) as u64
    };
    let forbidden = read_only + page as u64;

    assert_eq!(write(read_only - 5, &[0x0403_0201u32]), Some(()));
    assert_eq!(write(read_only - 3, &[u32::MAX]), None);
    assert_eq!(read::<u32>(read_only - 3), Some(0x0403));
    assert_eq!([forbidden - 4, forbidden - 3].map(read::<u32>), [Some(0), None]);
    assert_eq!([0, u64::MAX - 1].map(read::<u32>), [None, None]);
}
