//! What the server remembers of a connection between turns.

use shunt_tcp::Socket;

use crate::outgoing::Outgoing;

pub(crate) struct Connection {
    pub socket: Socket,
    /// None while it is idle.
    pub held: Option<Box<Held>>,
    /// What was unacknowledged when the current `send_time` began, and all written since.
    pub owed: u32,
    pub course: Course,
    /// It used up its share of a turn, and is in line for the next.
    pub is_in_line: bool,
}

pub(crate) struct Held {
    /// A partial header, or requests behind the one that is being answered.
    pub input: Box<[u8]>,
    pub outgoing: Option<Outgoing>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Course {
    Open,
    /// Its last answer is being written, and the client has promised to send no more.
    ToClose,
    /// The same, without the promise.
    ToDrain,
    /// It is shut down, and input is dropped until the client closes (RFC 9112, 9.6).
    Draining,
}

impl Connection {
    pub fn new(socket: Socket) -> Self {
        Self { socket, held: None, owed: 0, course: Course::Open, is_in_line: false }
    }

    /// What the client has acknowledged in the current `send_time`.
    pub fn taken(&self, unacknowledged: usize) -> usize {
        (self.owed as usize).saturating_sub(unacknowledged)
    }
}
