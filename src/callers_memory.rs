//! Reads and writes what an ioctl points at. The kernel does the copying, so that a bad pointer is
//! an error here too, and not a crash.

use std::slice;

/// # Safety
/// The type has no padding, and any bytes are a valid value.
pub unsafe trait Bytes: Copy + Default {}
// SAFETY: it is an integer.
unsafe impl Bytes for u32 {}

fn ends(ours: *const u8, theirs: u64, length: usize) -> [libc::iovec; 2] {
    [ours.cast_mut().cast(), theirs as _].map(|iov_base| libc::iovec { iov_base, iov_len: length })
}

pub fn read_into<T: Bytes>(address: u64, values: &mut [T]) -> Option<()> {
    let [ours, theirs] = ends(values.as_mut_ptr().cast(), address, size_of_val(values));
    // SAFETY: our side is that long, any bytes will do there, and the kernel checks theirs.
    let copied = unsafe { libc::process_vm_readv(this_thread(), &ours, 1, &theirs, 1, 0) };
    (copied == ours.iov_len as isize).then_some(())
}

pub fn read<T: Bytes>(address: u64) -> Option<T> {
    let mut value = T::default();
    read_into(address, slice::from_mut(&mut value)).map(|()| value)
}

/// Only where the caller has asked the kernel to write.
pub fn write<T: Bytes>(address: u64, values: &[T]) -> Option<()> {
    let [ours, theirs] = ends(values.as_ptr().cast(), address, size_of_val(values));
    // SAFETY: our side is that long, and the kernel checks theirs.
    let copied = unsafe { libc::process_vm_writev(this_thread(), &ours, 1, &theirs, 1, 0) };
    (copied == ours.iov_len as isize).then_some(())
}

/// The process's own id stops working if its first thread exits.
fn this_thread() -> libc::pid_t {
    // SAFETY: this system call has no precondition. glibc 2.28 has no wrapper for it.
    unsafe { libc::syscall(libc::SYS_gettid) as libc::pid_t }
}
