//! Turns errors and panics into negative errno values, and keeps the text.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use shunt_host::Error;

pub type Result<T> = std::result::Result<T, Failure>;

pub struct Failure {
    errno: c_int,
    /// Without one it is made when asked for, so that `EAGAIN` allocates nothing.
    text: Option<CString>,
}

pub const NULL: Failure = Failure::of(libc::EFAULT);

thread_local! {
    static LAST: RefCell<Failure> = const { RefCell::new(Failure::of(0)) };
}

impl Failure {
    pub const fn of(errno: c_int) -> Self {
        Self { errno, text: None }
    }

    pub fn saying(errno: c_int, text: impl ToString) -> Self {
        Self { errno, text: CString::new(text.to_string()).ok() }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().map_or_else(|| Self::saying(libc::EIO, error), Self::of)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let otherwise =
            if matches!(error, Error::Remediable { .. }) { libc::EINVAL } else { libc::EIO };
        Self::saying(error.errno().unwrap_or(otherwise), error)
    }
}

/// Every exported function that can fail runs in this, or in [`status`].
pub fn count(call: impl FnOnce() -> Result<usize>) -> isize {
    let failure = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(count)) => return count as isize,
        Ok(Err(failure)) => failure,
        Err(_) => Failure::saying(libc::ENOTRECOVERABLE, "a bug in shunt; stderr says where"),
    };
    let errno = failure.errno;
    // A thread that is ending may have lost its variables already.
    let _ = LAST.try_with(|last| last.replace(failure));
    -errno as isize
}

pub fn status(call: impl FnOnce() -> Result<()>) -> c_int {
    count(|| call().map(|()| 0)) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn shunt_last_error() -> *const c_char {
    let text = LAST.try_with(|last| {
        let Failure { errno, text } = &mut *last.borrow_mut();
        let standard = || CString::new(io::Error::from_raw_os_error(*errno).to_string());
        text.get_or_insert_with(|| standard().unwrap_or_default()).as_ptr()
    });
    text.unwrap_or(c"".as_ptr())
}
