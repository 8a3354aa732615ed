use std::ffi::{c_int, c_uint};
use std::io;

use libc::{sockaddr, socklen_t};
use shunt_transport::{KeepAlive, Micros, Socket, Stack};

use super::queue::Queue;
use crate::Out;
use crate::error::{Failure, NULL, Result, count, status};
use crate::{address, buffer};

#[repr(C)]
struct RawKeepAlive {
    idle_ms: u32,
    interval_ms: u32,
    probes: u32,
}

impl RawKeepAlive {
    fn checked(&self) -> Result<KeepAlive> {
        let [idle, interval] = [self.idle_ms, self.interval_ms].map(|ms| Micros::from(ms) * 1000);
        match u8::try_from(self.probes) {
            Ok(probes @ 1..) if idle > 0 && interval > 0 => {
                Ok(KeepAlive { idle, interval, probes })
            }
            _ => Err(Failure::saying(libc::EINVAL, "keep-alive needs times, and 1 to 255 probes")),
        }
    }
}

fn on<T>(
    queue: Option<&mut Queue>,
    socket: u64,
    call: impl FnOnce(&mut Stack, Socket) -> io::Result<T>,
) -> Result<T> {
    Ok(call(&mut queue.ok_or(NULL)?.inner, Socket::from_bits(socket))?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shunt_tcp_listen(
    queue: Option<&mut Queue>,
    local: *const sockaddr,
    length: socklen_t,
    backlog: c_uint,
    listener: Out<u64>,
) -> c_int {
    status(|| {
        let (queue, listener) = queue.zip(listener).ok_or(NULL)?;
        // SAFETY: the header asks for `length` bytes.
        let local = unsafe { address::read(local, length) }?;
        listener.write(queue.inner.listen(local, backlog as usize)?.to_bits());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_accept(
    queue: Option<&mut Queue>,
    listener: u64,
    socket: Out<u64>,
) -> c_int {
    status(|| {
        socket.ok_or(NULL)?.write(on(queue, listener, Stack::accept)?.to_bits());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shunt_tcp_connect(
    queue: Option<&mut Queue>,
    remote: *const sockaddr,
    length: socklen_t,
    socket: Out<u64>,
) -> c_int {
    status(|| {
        let (queue, socket) = queue.zip(socket).ok_or(NULL)?;
        // SAFETY: the header asks for `length` bytes.
        let remote = unsafe { address::read(remote, length) }?;
        socket.write(queue.inner.connect(remote)?.to_bits());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shunt_tcp_read(
    queue: Option<&mut Queue>,
    socket: u64,
    into: *mut u8,
    length: usize,
) -> isize {
    count(|| {
        // SAFETY: the header asks for room for `length` bytes. The stack only writes to them.
        let into = unsafe { buffer::exclusive(into, length) }?;
        on(queue, socket, |stack, socket| stack.read(socket, into))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shunt_tcp_write(
    queue: Option<&mut Queue>,
    socket: u64,
    from: *const u8,
    length: usize,
) -> isize {
    count(|| {
        // SAFETY: the header asks for `length` bytes.
        let from = unsafe { buffer::shared(from, length) }?;
        on(queue, socket, |stack, socket| stack.write(socket, from))
    })
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_room(queue: Option<&mut Queue>, socket: u64) -> isize {
    count(|| on(queue, socket, Stack::room))
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_unacknowledged(queue: Option<&mut Queue>, socket: u64) -> isize {
    count(|| on(queue, socket, |stack, socket| stack.unacknowledged(socket)))
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_shutdown(queue: Option<&mut Queue>, socket: u64) -> c_int {
    status(|| on(queue, socket, Stack::shutdown))
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_close(queue: Option<&mut Queue>, socket: u64) -> c_int {
    status(|| on(queue, socket, Stack::close))
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_abort(queue: Option<&mut Queue>, socket: u64) -> c_int {
    status(|| on(queue, socket, Stack::abort))
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_set_token(queue: Option<&mut Queue>, socket: u64, token: u64) -> c_int {
    status(|| on(queue, socket, |stack, socket| stack.set_token(socket, token)))
}

#[unsafe(no_mangle)]
extern "C" fn shunt_tcp_set_keep_alive(
    queue: Option<&mut Queue>,
    socket: u64,
    keep_alive: Option<&RawKeepAlive>,
) -> c_int {
    status(|| {
        let keep_alive = keep_alive.map(RawKeepAlive::checked).transpose()?;
        on(queue, socket, |stack, socket| stack.set_keep_alive(socket, keep_alive))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shunt_tcp_local_address(
    queue: Option<&mut Queue>,
    socket: u64,
    into: *mut sockaddr,
    length: Option<&mut socklen_t>,
) -> c_int {
    status(|| {
        let local = on(queue, socket, |stack, socket| stack.local_address(socket))?;
        // SAFETY: the header asks for room for `length` bytes.
        unsafe { address::write(local, into, length) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shunt_tcp_peer_address(
    queue: Option<&mut Queue>,
    socket: u64,
    into: *mut sockaddr,
    length: Option<&mut socklen_t>,
) -> c_int {
    status(|| {
        let peer = on(queue, socket, |stack, socket| stack.peer_address(socket))?;
        // SAFETY: the header asks for room for `length` bytes.
        unsafe { address::write(peer, into, length) }
    })
}
