//! One receive queue: its socket, its stack, and the turn that joins them.

use std::io;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use shunt_host::{Doing, Error, Result};
use shunt_nic::Profile;
use shunt_tcp::{Micros, Socket, Stack};

use crate::device::Shared;
use crate::pace::{NAP, Pace};
use crate::wire::{ETHERNET_HEADER, Ethernet};
use crate::xsk::{self, Receiver};

/// How many frames one turn takes in before it answers.
const BATCH: u32 = 64;
/// The kernel frees a queue some time after its last socket was closed.
const BIND_TRIES: usize = 200;
const BIND_PAUSE: Duration = Duration::from_millis(10);
/// Nothing announces that a device has room again. The wait doubles while it has none.
const LEAST_STALL: Micros = 50;
const MOST_STALL: Micros = 100_000;
/// How long the last resets may take to leave.
const FAREWELL: Micros = 1_000_000;

/// Its sockets are its own, and it belongs to the thread that opened it. Dropping it resets its
/// connections.
pub struct Queue {
    stack: Stack,
    wire: Ethernet,
    receiver: Receiver,
    shared: Arc<Shared>,
    index: u32,
    stall: Micros,
    pace: Pace,
}

impl Queue {
    pub(crate) fn open(shared: Arc<Shared>, index: u32) -> Result<Self> {
        let link = shared.steering.link();
        let name = link.raw_name.split(|&byte| byte == 0).next().unwrap_or_default();
        let open = || xsk::open(name, index, link.mtu as usize + ETHERNET_HEADER);
        let mut opened = open();
        for _ in 0..BIND_TRIES {
            if opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
                thread::sleep(BIND_PAUSE);
                opened = open();
            }
        }
        let (receiver, transmitter) = opened.map_err(|cause| {
            let remedy = match cause.raw_os_error() {
                Some(libc::EBUSY) => "end the other program that has an AF_XDP socket there",
                Some(libc::EAFNOSUPPORT) => "a kernel with CONFIG_XDP_SOCKETS",
                _ => "run as root, with room for 24 MB of locked memory for each queue",
            };
            Error::remediable(
                format!("cannot open queue {index} of {}: {cause}", link.name),
                remedy,
            )
        })?;
        if !transmitter.is_zero_copy()
            && Profile::of_driver(&link.driver.name).is_some_and(|card| !card.host_redirects)
        {
            let problem = format!(
                "the driver of {} reaches AF_XDP only with zero-copy, and has refused that",
                link.name
            );
            return Err(Error::remediable(problem, "another interface"));
        }
        if shared.options.busy_poll {
            receiver.prefer_busy_polling(BATCH).doing("turn busy polling on")?;
        }
        let wire = Ethernet::new(shared.clone(), transmitter)?;
        shared.steering.add_socket(index, receiver.as_fd())?;
        shared.post.set_open(index, true);
        let stack = Stack::new(shared.options.tcp.clone(), shared.now());
        Ok(Self { stack, wire, receiver, shared, index, stall: LEAST_STALL, pace: Pace::default() })
    }

    /// The present time. [`Stack::now`] stands still between waits.
    pub fn clock(&self) -> Micros {
        self.shared.now()
    }

    pub fn is_zero_copy(&self) -> bool {
        self.wire.transmitter.is_zero_copy()
    }

    /// Every queue must listen, since any may get a SYN. Port 0 stands for a free one. The port stays
    /// taken from Linux until the queue is dropped.
    pub fn listen(&mut self, local: SocketAddr, backlog: usize) -> Result<Socket> {
        let ip = local.ip().to_canonical();
        if ip.is_unspecified() || ip.is_multicast() || ip.is_loopback() {
            return Err(Error::remediable(
                format!("cannot listen on {ip}"),
                "an address of the interface",
            ));
        }
        let steering = &self.shared.steering;
        let local =
            steering.listen(SocketAddr::new(ip, local.port()), self.shared.options.filter)?;
        if !self.wire.claims.insert(local) {
            steering.release(local);
        }
        self.stack.listen(local, backlog).doing("listen")
    }

    /// From the address that Linux would use. An event tells how it ends.
    pub fn connect(&mut self, remote: SocketAddr) -> Result<Socket> {
        self.advance();
        let remote = SocketAddr::new(remote.ip().to_canonical(), remote.port());
        let source = self
            .wire
            .hops
            .source_for(remote.ip())
            .ok_or(Errno::NETUNREACH)
            .doing("find a route by this interface")?;
        let local =
            self.shared.steering.claim(SocketAddr::new(source, 0)).doing("reserve a port")?;
        let socket = self
            .stack
            .connect(local, remote)
            .inspect_err(|_| self.shared.steering.release(local))
            .doing("connect")?;
        self.wire.claims.insert(local);
        self.shared.post.note_opener(local.port(), self.index);
        Ok(socket)
    }

    /// Sends what has been written, and then takes packets until the stack has events, its clock has
    /// reached `until`, [`crate::Device::wake`] is called or a signal arrives. Nothing moves between calls.
    pub fn wait(&mut self, until: Option<Micros>) -> Result<()> {
        if self.shared.is_gone.load(Ordering::Relaxed) {
            return Err(self.failure(Errno::NODEV.into()));
        }
        loop {
            let own = self.flush()?;
            let deadline = [until, own].into_iter().flatten().min();
            let is_interrupted = self.rest(deadline)?;
            self.advance();
            self.receive();
            let is_over = until.is_some_and(|until| until <= self.stack.now());
            if self.shared.post.take_waking(self.index)
                || self.stack.has_events()
                || is_over
                || is_interrupted
            {
                return Ok(());
            }
        }
    }

    /// Returns when there is more to do.
    fn flush(&mut self) -> Result<Option<Micros>> {
        self.stack.flush(&mut self.wire);
        let is_stalled = self.wire.transmitter.send().map_err(|cause| self.failure(cause))?
            || self.wire.transmitter.is_full();
        let is_moving = self.wire.transmitter.has_progressed() || !is_stalled;
        self.stall = if is_moving { LEAST_STALL } else { (2 * self.stall).min(MOST_STALL) };
        let deadlines = [self.stack.next_deadline(), self.wire.next_deadline()];
        let mut next = deadlines.into_iter().flatten().min();
        if is_stalled {
            let again = self.stack.now() + self.stall;
            next = Some(if self.wire.transmitter.is_full() {
                again
            } else {
                next.map_or(again, |next| next.min(again))
            });
        }
        Ok(next)
    }

    fn failure(&self, cause: io::Error) -> Error {
        let name = self.shared.steering.link().name;
        Error::remediable(
            format!("{name} is gone, or has lost queue {}: {cause}", self.index),
            "start the server again once it is back",
        )
    }

    /// Returns whether a signal has ended it.
    fn rest(&mut self, deadline: Option<Micros>) -> Result<bool> {
        let is_due = deadline.is_some_and(|deadline| deadline <= self.stack.now());
        if self.shared.options.busy_poll
            || is_due
            || self.stack.has_events()
            || self.receiver.waiting() > 0
        {
            if self.shared.options.busy_poll || self.receiver.needs_wakeup() {
                self.receiver.drive();
            }
            return Ok(false);
        }
        let began = self.clock();
        let left = deadline.map(|deadline| deadline.saturating_sub(began));
        if self.pace.naps() && left.is_none_or(|left| left >= NAP) && !self.receiver.needs_wakeup()
        {
            let is_interrupted = poll(&mut [], timespec(NAP).as_ref()) == Err(Errno::INTR);
            self.pace.note_nap(self.receiver.waiting());
            return Ok(is_interrupted);
        }
        let fds = [self.receiver.as_fd(), self.shared.post.doorbell(self.index)];
        let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        match poll(&mut fds, left.and_then(timespec).as_ref()) {
            Err(Errno::INTR) => return Ok(true),
            other => other.doing("wait for packets")?,
        };
        self.pace.note_wait(self.clock() - began);
        if !fds[1].revents().is_empty() {
            self.shared.post.silence(self.index);
        }
        Ok(false)
    }

    fn advance(&mut self) {
        let now = self.shared.now();
        self.stack.advance(now);
        self.wire.advance(now);
    }

    fn receive(&mut self) {
        let Self { stack, wire, receiver, shared, index, .. } = self;
        let is_alone = !shared.post.has_several();
        receiver.receive(BATCH, |frame| {
            let packet = frame.get(ETHERNET_HEADER..).unwrap_or_default();
            if !stack.receive(wire, packet, is_alone) {
                shared.post.send(packet, *index);
            }
        });
        for stray in shared.post.collect(*index) {
            if !stack.receive(wire, &stray.packet, stray.origin == *index) {
                shared.post.pass_on(stray, *index);
            }
        }
    }
}

fn timespec(time: Micros) -> Option<Timespec> {
    Duration::from_micros(time).try_into().ok()
}

impl Deref for Queue {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.stack
    }
}

impl DerefMut for Queue {
    fn deref_mut(&mut self) -> &mut Stack {
        &mut self.stack
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.shared.post.set_open(self.index, false);
        // What is already written goes first.
        let _ = self.flush();
        self.stack.abort_all();
        let end = self.clock() + FAREWELL;
        while self.flush().is_ok() && self.clock() < end {
            if self.wire.transmitter.is_idle()
                && self.stack.next_deadline().is_none_or(|next| next > self.stack.now())
            {
                break;
            }
            thread::sleep(Duration::from_micros(LEAST_STALL));
        }
    }
}
