//! The socket options that rustix has no function for.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::c_int;

/// The kernel may read `buffer` before it fills it.
pub fn get(socket: BorrowedFd<'_>, level: c_int, name: c_int, buffer: &mut [u8]) -> io::Result<()> {
    let mut length = buffer.len() as libc::socklen_t;
    let pointer = buffer.as_mut_ptr().cast();
    // SAFETY: the pointer and the length describe `buffer`.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, pointer, &mut length) })
}

pub fn set<T: Copy>(socket: BorrowedFd<'_>, level: c_int, name: c_int, value: T) -> io::Result<()> {
    let (pointer, length) = (std::ptr::from_ref(&value).cast(), size_of_val(&value) as _);
    // SAFETY: the pointer and the length describe `value`.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, length) })
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
