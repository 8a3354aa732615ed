//! Arrays that come as a pointer and a length. An empty one may be null.

use std::slice;

use crate::error::{Failure, NULL, Result};

fn check<T>(start: *const T, length: usize) -> Result<()> {
    if start.is_null() {
        return Err(NULL);
    }
    std::alloc::Layout::array::<T>(length).map(drop).map_err(|_| Failure::of(libc::EINVAL))
}

/// # Safety
/// `start` is null, or leads to `length` values that nothing changes during `'a`.
pub unsafe fn shared<'a, T>(start: *const T, length: usize) -> Result<&'a [T]> {
    if length == 0 {
        return Ok(&[]);
    }
    check(start, length)?;
    // SAFETY: it is neither null nor too long, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(start, length) })
}

/// # Safety
/// `start` is null, or leads to `length` values that nothing else uses during `'a`.
pub unsafe fn exclusive<'a, T>(start: *mut T, length: usize) -> Result<&'a mut [T]> {
    if length == 0 {
        return Ok(&mut []);
    }
    check(start, length)?;
    // SAFETY: it is neither null nor too long, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts_mut(start, length) })
}
