//! The program at one end of a connection. It acts only on an event, or when its pause ends.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use shunt_tcp::{Micros, Socket, Stack};

use crate::random::{Random, TEXT};
use crate::{MS, SECOND};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// Half-closes when all is written, and closes at the end of the stream.
    HalfCloses,
    /// Writes only after the end of the stream.
    Answers,
    /// Closes as soon as all is written and read, and leaves the rest to an orphan.
    Leaves,
}

pub struct User {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub socket: Option<Socket>,
    pub outgoing: &'static [u8],
    pub incoming: &'static [u8],
    pub manner: Manner,
    /// How many more times it stops reading for a while.
    pub pauses: u64,
    pub paused_until: Option<Micros>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub closed_at: Option<Micros>,
    is_shut: bool,
    saw_end: bool,
}

impl User {
    /// A client and its server, which each send so many bytes.
    pub fn pair(ends: [SocketAddr; 2], lengths: [u64; 2], random: &mut Random) -> [Self; 2] {
        let streams =
            lengths.map(|length| &TEXT[random.within(0..=1 << 20) as usize..][..length as usize]);
        [0, 1].map(|side| Self {
            local: ends[side],
            remote: ends[1 - side],
            socket: None,
            outgoing: streams[side],
            incoming: streams[1 - side],
            manner: Manner::HalfCloses,
            pauses: 0,
            paused_until: None,
            is_readable: false,
            is_writable: false,
            closed_at: None,
            is_shut: false,
            saw_end: false,
        })
    }

    pub fn act(&mut self, stack: &mut Stack, random: &mut Random) {
        let Some(socket) = self.socket else { return };
        self.paused_until.take_if(|until| *until <= stack.now());
        self.read(stack, socket, random);
        if self.manner != Manner::Answers || self.saw_end {
            self.write(stack, socket, random);
        }
        if !self.outgoing.is_empty() || !self.is_writable {
            return;
        }
        if self.saw_end || (self.manner == Manner::Leaves && self.incoming.is_empty()) {
            stack.close(socket).unwrap();
            (self.socket, self.paused_until, self.closed_at) = (None, None, Some(stack.now()));
        } else if self.manner == Manner::HalfCloses && !self.is_shut {
            stack.shutdown(socket).unwrap();
            self.is_shut = true;
        }
    }

    fn read(&mut self, stack: &mut Stack, socket: Socket, random: &mut Random) {
        while self.is_readable && self.paused_until.is_none() && !self.saw_end {
            if self.pauses > 0 && random.percent(20) {
                self.pauses -= 1;
                self.paused_until = Some(stack.now() + random.within(MS..=4 * SECOND));
                return;
            }
            let mut buffer = vec![0; random.pick(&[1, 100, 1500, 20_000])];
            let Some(length) = self.unless_blocked(stack.read(socket, &mut buffer)) else {
                self.is_readable = false;
                return;
            };
            self.incoming = self.incoming.strip_prefix(&buffer[..length]).expect("the bytes sent");
            self.saw_end = length == 0;
            assert!(!self.saw_end || self.incoming.is_empty(), "the stream ends early");
        }
    }

    fn write(&mut self, stack: &mut Stack, socket: Socket, random: &mut Random) {
        while self.is_writable && !self.outgoing.is_empty() {
            let length = self.outgoing.len().min(random.pick(&[1, 300, 5000, 1 << 20]));
            let room = random.percent(30).then(|| stack.room(socket).unwrap_or(0));
            let taken =
                self.unless_blocked(stack.write(socket, &self.outgoing[..length])).unwrap_or(0);
            assert!(
                room.is_none_or(|room| taken == room.min(length)),
                "{taken} with room {room:?}"
            );
            self.outgoing = &self.outgoing[taken..];
            self.is_writable = taken == length;
        }
    }

    fn unless_blocked(&self, result: io::Result<usize>) -> Option<usize> {
        match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(error) => panic!("{} to {}: {error}", self.local, self.remote),
            Ok(length) => Some(length),
        }
    }
}
