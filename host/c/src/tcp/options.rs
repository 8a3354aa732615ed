//! `struct shunt_tcp_options`, from a caller that may be older or newer than the library.

use shunt_transport::{Config, Options};

use crate::buffer;
use crate::error::{Failure, Result};

const BUSY_POLL: u32 = 1;
const FILTER: u32 = 2;
const SKIP_FIREWALL: u32 = 4;

#[repr(C)]
#[derive(Default)]
pub struct RawOptions {
    size: u32,
    flags: u32,
    send_buffer: u64,
    receive_buffer: u64,
    memory: u64,
    connections: u64,
    time_wait_ms: u64,
}

/// # Safety
/// `given` is null, or leads to as many bytes as its first field says.
pub unsafe fn read(given: *const RawOptions) -> Result<Options> {
    if given.is_null() {
        return Ok(Options::default());
    }
    // SAFETY: every version starts with its size.
    let bytes = unsafe { buffer::shared(given.cast::<u8>(), given.cast::<u32>().read() as usize) }?;
    if bytes.is_empty() || bytes.len() % align_of::<RawOptions>() != 0 {
        return Err(Failure::saying(libc::EINVAL, "options.size is not the size of the options"));
    }
    let (known, unknown) = bytes.split_at(bytes.len().min(size_of::<RawOptions>()));
    let mut raw = RawOptions::default();
    // SAFETY: they fit, and the fields are integers.
    unsafe { known.as_ptr().copy_to((&raw mut raw).cast(), known.len()) };
    if unknown.iter().any(|&byte| byte != 0)
        || raw.flags & !(BUSY_POLL | FILTER | SKIP_FIREWALL) != 0
    {
        return Err(Failure::saying(libc::EOPNOTSUPP, "an option is newer than this library"));
    }
    Ok(raw.into())
}

impl From<RawOptions> for Options {
    fn from(raw: RawOptions) -> Self {
        let size = |given: u64, default| match given {
            0 => default,
            _ => given.try_into().unwrap_or(usize::MAX),
        };
        let default = Config::default();
        Self {
            busy_poll: raw.flags & BUSY_POLL != 0,
            filter: raw.flags & FILTER != 0,
            skip_firewall: raw.flags & SKIP_FIREWALL != 0,
            tcp: Config {
                send_buffer: size(raw.send_buffer, default.send_buffer),
                receive_buffer: size(raw.receive_buffer, default.receive_buffer),
                memory: size(raw.memory, default.memory),
                connections: size(raw.connections, default.connections),
                time_wait: match raw.time_wait_ms {
                    0 => default.time_wait,
                    given => given.min(u32::MAX.into()) * 1000,
                },
                ..default
            },
        }
    }
}
