//! Requests, dumps and notifications.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use netlink_packet_core::{NLM_F_ACK, NLM_F_ACK_TLVS, NLM_F_DUMP, NLM_F_DUMP_INTR, NetlinkBuffer};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::attributes::malformed;
use super::{Request, Value};
use crate::sockopt;

/// The kernel fills up to 32 KiB, and more only for a link with very many virtual functions.
const DATAGRAM_SIZE: usize = 256 << 10;
const NOTIFICATION_BACKLOG: libc::c_int = 16 << 20;
const DRAIN_TIME: Duration = Duration::from_millis(50);
const DUMP_TRIES: usize = 20;
const NLMSG_DONE: u16 = libc::NLMSG_DONE as u16;
const NLMSG_ERROR: u16 = libc::NLMSG_ERROR as u16;
const NLMSGERR_ATTR_MSG: u16 = 1;

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub kind: u16,
    pub flags: u16,
    sequence: u32,
    pub payload: Value<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drained {
    All,
    /// More is waiting.
    Some,
    /// The kernel dropped notifications; what was waiting has been discarded too.
    Overrun,
}

/// An error with the kernel's own words for it.
#[derive(Debug, thiserror::Error)]
#[error("{words}")]
struct Refusal {
    errno: i32,
    words: String,
}

pub fn errno(error: &io::Error) -> Option<i32> {
    let refusal = error.get_ref().and_then(|inner| inner.downcast_ref::<Refusal>());
    refusal.map(|refusal| refusal.errno).or(error.raw_os_error())
}

pub struct Socket {
    fd: OwnedFd,
    sequence: u32,
    buffer: Vec<u8>,
}

impl Socket {
    pub fn route() -> io::Result<Self> {
        Self::open(None)
    }

    /// `None` where the kernel lacks the protocol.
    pub fn optional(protocol: Protocol) -> io::Result<Option<Self>> {
        match Self::open(Some(protocol)) {
            Err(error) if errno(&error) == Some(libc::EPROTONOSUPPORT) => Ok(None),
            other => other.map(Some),
        }
    }

    fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let fd = net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            protocol,
        )?;
        net::bind(&fd, &SocketAddrNetlink::new(0, 0))?;
        let mut socket = Self { fd, sequence: 0, buffer: vec![0; DATAGRAM_SIZE] };
        sockopt::set(socket.as_fd(), libc::SOL_NETLINK, libc::NETLINK_EXT_ACK, 1)?;
        sockopt::set(socket.as_fd(), libc::SOL_NETLINK, libc::NETLINK_CAP_ACK, 1)?;
        // Until a socket has received into a large buffer, its dumps get one page at a time, and one
        // that meets a larger message just ends, with no error.
        socket.execute(&Request::new(libc::NLMSG_NOOP as u16, ()))?;
        Ok(socket)
    }

    pub fn subscribe(self, groups: &[u32]) -> io::Result<Self> {
        self.subscribe_with_backlog(groups, NOTIFICATION_BACKLOG)
    }

    pub fn subscribe_with_backlog(self, groups: &[u32], bytes: libc::c_int) -> io::Result<Self> {
        sockopt::set(self.as_fd(), libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, bytes)?;
        for &group in groups {
            sockopt::set(
                self.as_fd(),
                libc::SOL_NETLINK,
                libc::NETLINK_ADD_MEMBERSHIP,
                group as libc::c_int,
            )?;
        }
        Ok(self)
    }

    /// Sends `requests` in one datagram. The kernel has dealt with them when this returns.
    pub fn send(&mut self, requests: &[&Request], flags: u16) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let bytes: Vec<u8> = requests.iter().flat_map(|r| r.encode(flags, self.sequence)).collect();
        retry_on_intr(|| net::send(&self.fd, &bytes, SendFlags::empty()))?;
        Ok(())
    }

    pub fn execute(&mut self, request: &Request) -> io::Result<()> {
        self.send(&[request], NLM_F_ACK)?;
        self.replies(|_| Ok(())).map(drop)
    }

    pub fn get<T>(
        &mut self,
        request: &Request,
        mut decode: impl FnMut(Message<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut reply = None;
        self.send(&[request], NLM_F_ACK)?;
        self.replies(|message| decode(message).map(|value| reply = Some(value)))?;
        reply.ok_or_else(|| malformed("the reply is missing"))
    }

    /// What `decode` makes of a dump, which is repeated if a change interrupts it.
    pub fn dump<T>(
        &mut self,
        request: &Request,
        mut decode: impl FnMut(Message<'_>) -> io::Result<Option<T>>,
    ) -> io::Result<Vec<T>> {
        for _ in 0..DUMP_TRIES {
            let mut items = Vec::new();
            if self.stream(request, |message| decode(message).map(|item| items.extend(item)))? {
                return Ok(items);
            }
        }
        Err(io::Error::new(io::ErrorKind::Interrupted, "it keeps changing"))
    }

    /// Shows `visit` one dump, and returns whether no change interrupted it.
    pub fn stream(
        &mut self,
        request: &Request,
        visit: impl FnMut(Message<'_>) -> io::Result<()>,
    ) -> io::Result<bool> {
        self.send(&[request], NLM_F_DUMP)?;
        self.replies(visit)
    }

    /// Reads to the end even after a failure, so that the socket stays usable.
    fn replies(
        &mut self,
        mut visit: impl FnMut(Message<'_>) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut visited = Ok(());
        let mut consistent = true;
        loop {
            let length = self.receive(RecvFlags::empty())?;
            for message in messages(&self.buffer[..length]) {
                let message = message?;
                if message.sequence != self.sequence {
                    continue;
                }
                consistent &= message.flags & NLM_F_DUMP_INTR == 0;
                if is_last(message) {
                    return visited.and(outcome(message)).map(|()| consistent);
                }
                visited = visited.and_then(|()| visit(message));
            }
        }
    }

    /// Shows `visit` the notifications that are waiting, but returns in time under a flood.
    pub fn drain(
        &mut self,
        mut visit: impl FnMut(Message<'_>) -> io::Result<()>,
    ) -> io::Result<Drained> {
        let deadline = Instant::now() + DRAIN_TIME;
        let mut overrun = false;
        // After an overrun the kernel reports no further one until the queue has been emptied.
        while overrun || Instant::now() < deadline {
            match self.receive(RecvFlags::DONTWAIT) {
                Ok(_) if overrun => {}
                Ok(length) => messages(&self.buffer[..length]).try_for_each(|m| visit(m?))?,
                Err(error) if errno(&error) == Some(libc::ENOBUFS) => overrun = true,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Ok(if overrun { Drained::Overrun } else { Drained::All });
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Drained::Some)
    }

    fn receive(&mut self, flags: RecvFlags) -> io::Result<usize> {
        let flags = flags | RecvFlags::TRUNC;
        let (kept, whole) = retry_on_intr(|| net::recv(&self.fd, &mut self.buffer[..], flags))?;
        if whole > kept { Err(Errno::MSGSIZE.into()) } else { Ok(kept) }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn messages(mut datagram: &[u8]) -> impl Iterator<Item = io::Result<Message<'_>>> {
    std::iter::from_fn(move || {
        let bytes = std::mem::take(&mut datagram);
        if bytes.is_empty() {
            return None;
        }
        Some(NetlinkBuffer::new(bytes).map_err(|e| malformed(&e.to_string())).map(|header| {
            let length = header.length() as usize;
            datagram = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
            Message {
                kind: header.message_type(),
                flags: header.flags(),
                sequence: header.sequence_number(),
                payload: Value(&bytes[length - header.payload_length()..length]),
            }
        }))
    })
}

fn is_last(message: Message<'_>) -> bool {
    message.kind == NLMSG_DONE || message.kind == NLMSG_ERROR
}

fn outcome(message: Message<'_>) -> io::Result<()> {
    let errno = message.payload.read::<i32>().unwrap_or(0).saturating_neg();
    if errno <= 0 {
        return Ok(());
    }
    let plain = io::Error::from_raw_os_error(errno);
    if message.kind != NLMSG_ERROR || message.flags & NLM_F_ACK_TLVS == 0 {
        return Err(plain);
    }
    // The code, and the header of the request.
    let (_, details) = message.payload.split::<[u32; 5]>()?;
    Err(match details.text(NLMSGERR_ATTR_MSG) {
        Some(words) => io::Error::new(plain.kind(), Refusal { errno, words }),
        None => plain,
    })
}

#[cfg(test)]
impl<'a> Message<'a> {
    pub fn of(request: &'a Request) -> Self {
        Self { kind: 0, flags: 0, sequence: 0, payload: Value(request.payload()) }
    }
}
