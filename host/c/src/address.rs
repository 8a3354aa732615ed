//! Between `struct sockaddr` and [`SocketAddr`].

use std::net::SocketAddr;

use libc::{sa_family_t, sockaddr, sockaddr_in, sockaddr_in6, socklen_t};
use rustix::net::SocketAddrAny;

use crate::buffer;
use crate::error::{Failure, NULL, Result};

/// # Safety
/// `address` is null, or leads to `length` bytes.
pub unsafe fn read(address: *const sockaddr, length: socklen_t) -> Result<SocketAddr> {
    /// `T` must be valid with any bits.
    unsafe fn take<T>(address: *const sockaddr, length: socklen_t) -> Result<T> {
        if (length as usize) < size_of::<T>() {
            return Err(Failure::saying(libc::EINVAL, "the address is cut short"));
        }
        // SAFETY: there are enough bytes.
        Ok(unsafe { address.cast::<T>().read_unaligned() })
    }

    if address.is_null() {
        return Err(NULL);
    }
    // SAFETY: it is not null, and the three types hold only integers.
    unsafe {
        match take::<sa_family_t>(address, length)?.into() {
            libc::AF_INET => take(address, length).map(|four: sockaddr_in| {
                (four.sin_addr.s_addr.to_ne_bytes(), u16::from_be(four.sin_port)).into()
            }),
            libc::AF_INET6 => take(address, length).map(|six: sockaddr_in6| {
                (six.sin6_addr.s6_addr, u16::from_be(six.sin6_port)).into()
            }),
            _ => Err(Failure::of(libc::EAFNOSUPPORT)),
        }
    }
}

/// As `getsockname`: it is cut to `length`, which then becomes its whole size.
///
/// # Safety
/// `into` is null, or has room for `length` bytes.
pub unsafe fn write(
    address: SocketAddr,
    into: *mut sockaddr,
    length: Option<&mut socklen_t>,
) -> Result<()> {
    let (address, length) = (SocketAddrAny::from(address), length.ok_or(NULL)?);
    let count = address.addr_len().min(*length) as usize;
    // SAFETY: `count` is within both.
    unsafe {
        buffer::exclusive(into.cast::<u8>(), count)?
            .copy_from_slice(buffer::shared(address.as_ptr().cast(), count)?);
    }
    *length = address.addr_len();
    Ok(())
}
