//! One connection's share of a turn: read, answer and write until something has to wait.

use std::io;
use std::ops::Range;

use shunt_tcp::{Socket, Stack};

use crate::connection::{Connection, Course, Held};
use crate::date::Date;
use crate::outgoing::Outgoing;
use crate::request::{self, Sequel};
use crate::{Handler, Limits, Micros, Response, Status};

const CHUNK: usize = 64 << 10;
/// The bytes that a connection may move in a turn.
const SHARE: usize = 256 << 10;
/// What even the smallest write takes from the share, which makes it 64 answers.
const LEAST_COST: usize = SHARE / 64;

/// Why a connection can do no more now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    NoInput,
    NoRoom,
    ShareUsed,
    /// All is written, and no more will come.
    Finished,
}

/// The buffers are lent to one connection at a time, so that an idle one needs none.
pub(crate) struct Exchange<H> {
    handler: H,
    input: Box<[u8]>,
    unread: Range<usize>,
    output: Box<[u8]>,
    send_bytes: usize,
    date: Date,
    pub requests: u64,
}

impl<H: Handler> Exchange<H> {
    pub fn new(handler: H, limits: &Limits) -> Self {
        Self {
            handler,
            input: vec![0; limits.header_bytes.max(1)].into(),
            unread: 0..0,
            output: vec![0; CHUNK].into(),
            send_bytes: limits.send_bytes,
            date: Date::new(),
            requests: 0,
        }
    }

    /// After an error the connection is beyond saving.
    pub fn run(&mut self, stack: &mut Stack, connection: &mut Connection) -> io::Result<Pause> {
        let mut outgoing = None;
        self.unread = 0..0;
        if let Some(held) = connection.held.take() {
            self.unread.end = held.input.len();
            self.input[self.unread.clone()].copy_from_slice(&held.input);
            outgoing = held.outgoing;
        }
        let pause = self.converse(stack, connection, &mut outgoing)?;
        if outgoing.is_some() || !self.unread.is_empty() {
            let input = self.input[self.unread.clone()].into();
            connection.held = Some(Box::new(Held { input, outgoing }));
        }
        Ok(pause)
    }

    /// Puts a 408 in the place of the connection's partial header.
    pub fn time_out(&mut self, connection: &mut Connection, now: Micros) {
        connection.course = Course::ToDrain;
        let Some(held) = &mut connection.held else { return };
        let input = std::mem::take(&mut held.input);
        // Empty lines behind a request are not the start of another.
        if !input.trim_ascii().is_empty() {
            let is_head = request::starts_as_head(&input);
            let response = Response::status(Status::RequestTimeout);
            held.outgoing =
                Some(Outgoing::new(response, self.date.field(now), Sequel::Drain, is_head));
        }
    }

    fn converse(
        &mut self,
        stack: &mut Stack,
        connection: &mut Connection,
        outgoing: &mut Option<Outgoing>,
    ) -> io::Result<Pause> {
        let socket = connection.socket;
        let mut share = SHARE;
        loop {
            if let Some(answer) = outgoing {
                if share == 0 {
                    return Ok(Pause::ShareUsed);
                }
                let count = self.write(stack, socket, answer)?;
                if count == 0 {
                    return Ok(Pause::NoRoom);
                }
                connection.owed = connection.owed.saturating_add(count as u32);
                share = share.saturating_sub(count.max(LEAST_COST));
                if answer.is_sent() {
                    *outgoing = None;
                }
                continue;
            }
            if connection.course != Course::Open {
                return self.wind_up(stack, connection);
            }
            *outgoing = self.answer(connection, stack.now());
            if outgoing.is_some() {
                continue;
            }
            self.input.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
            match unless_blocked(stack.read(socket, &mut self.input[self.unread.end..]))? {
                None => return Ok(Pause::NoInput),
                Some(0) if self.input[self.unread.clone()].trim_ascii().is_empty() => {
                    self.unread = 0..0;
                    connection.course = Course::ToClose;
                }
                Some(0) => {
                    *outgoing = Some(self.refuse(connection, Status::BadRequest, stack.now()));
                }
                Some(count) => self.unread.end += count,
            }
        }
    }

    fn write(
        &mut self,
        stack: &mut Stack,
        socket: Socket,
        answer: &mut Outgoing,
    ) -> io::Result<usize> {
        let room = stack.room(socket)?.min(CHUNK);
        if room == 0 {
            return Ok(0);
        }
        let bytes = answer.peek(&mut self.output[..room])?;
        let count = unless_blocked(stack.write(socket, bytes))?.unwrap_or(0);
        answer.advance(count);
        Ok(count)
    }

    /// The answer to the next request, if that is whole.
    fn answer(&mut self, connection: &mut Connection, now: Micros) -> Option<Outgoing> {
        if self.unread.is_empty() {
            return None;
        }
        let parsed = match request::parse(&self.input[self.unread.clone()], self.input.len()) {
            Ok(parsed) => parsed?,
            Err(status) => return Some(self.refuse(connection, status, now)),
        };
        self.requests += 1;
        self.unread.start += parsed.length;
        connection.course = match parsed.sequel {
            Sequel::KeepAlive | Sequel::AnnouncedKeepAlive => Course::Open,
            Sequel::Close if self.unread.is_empty() => Course::ToClose,
            Sequel::Close | Sequel::Drain => Course::ToDrain,
        };
        if connection.course != Course::Open {
            self.unread = 0..0;
        }
        let response = self.handler.respond(&parsed.request, now);
        Some(Outgoing::new(response, self.date.field(now), parsed.sequel, parsed.request.is_head))
    }

    fn refuse(&mut self, connection: &mut Connection, status: Status, now: Micros) -> Outgoing {
        let is_head = request::starts_as_head(&self.input[std::mem::take(&mut self.unread)]);
        self.requests += 1;
        connection.course = Course::ToDrain;
        Outgoing::new(Response::status(status), self.date.field(now), Sequel::Drain, is_head)
    }

    /// Ends the stream behind the last answer. The handle is kept while a close could reset, and
    /// while much is undelivered, so that `send_time` still applies.
    fn wind_up(&mut self, stack: &mut Stack, connection: &mut Connection) -> io::Result<Pause> {
        let socket = connection.socket;
        let is_nearly_delivered = stack.unacknowledged(socket)? <= self.send_bytes;
        let mut is_quiet = connection.course == Course::ToClose;
        let mut pause = Pause::ShareUsed;
        for _ in 0..SHARE / CHUNK {
            let count = unless_blocked(stack.read(socket, &mut self.output))?;
            if count.is_some_and(|count| count > 0) {
                is_quiet = false;
            } else if is_nearly_delivered && (is_quiet || count.is_some()) {
                return Ok(Pause::Finished);
            } else {
                pause = Pause::NoInput;
                break;
            }
        }
        if connection.course != Course::Draining {
            connection.course = Course::Draining;
            stack.shutdown(socket)?;
        }
        Ok(pause)
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
