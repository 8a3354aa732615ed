use std::ffi::{c_int, c_uint};
use std::mem::MaybeUninit;

use shunt_transport::{Event, Micros};

use super::device::Device;
use crate::Out;
use crate::buffer;
use crate::error::{self, Failure, NULL, status};

const READABLE: u32 = 1;
const WRITABLE: u32 = 2;
const FAILED: u32 = 4;

pub struct Queue {
    pub inner: shunt_transport::Queue,
    _device: Device,
}

#[repr(C)]
struct RawEvent {
    socket: u64,
    token: u64,
    flags: u32,
}

impl From<Event> for RawEvent {
    fn from(event: Event) -> Self {
        let flags = (u32::from(event.readable) * READABLE)
            | (u32::from(event.writable) * WRITABLE)
            | (u32::from(event.failed) * FAILED);
        Self { socket: event.socket.to_bits(), token: event.token, flags }
    }
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_queue_open(
    device: Option<&Device>,
    index: c_uint,
    queue: Out<Box<Queue>>,
) -> c_int {
    status(|| {
        let (device, queue) = device.zip(queue).ok_or(NULL)?;
        queue.write(Box::new(Queue { inner: device.queue(index)?, _device: device.clone() }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_queue_close(queue: Option<Box<Queue>>) -> c_int {
    status(|| queue.map(drop).ok_or(NULL))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shunt_tcp_wait(
    queue: Option<&mut Queue>,
    events: *mut MaybeUninit<RawEvent>,
    count: c_int,
    timeout_ms: c_int,
) -> c_int {
    error::count(|| {
        let queue = queue.ok_or(NULL)?;
        if count <= 0 {
            return Err(Failure::saying(libc::EINVAL, "there is no room for an event"));
        }
        // SAFETY: the header asks for room for `count`.
        let places = unsafe { buffer::exclusive(events, count as usize) }?;
        let until = Micros::try_from(timeout_ms).ok().map(|ms| queue.inner.clock() + ms * 1000);
        queue.inner.wait(until)?;
        let mut filled = 0;
        while let Some(place) = places.get_mut(filled)
            && let Some(event) = queue.inner.next_event()
        {
            place.write(event.into());
            filled += 1;
        }
        Ok(filled)
    }) as c_int
}
