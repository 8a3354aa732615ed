//! Accepts connections, gives each its share of a turn, and cuts off the slow ones.

use std::collections::VecDeque;

use shunt_tcp::{Socket, Stack};

use crate::connection::{Connection, Course};
use crate::deadlines::{Deadlines, Wait};
use crate::exchange::{Exchange, Pause};
use crate::ledger::Ledger;
use crate::{Handler, Limits, Micros};

pub struct Server<H> {
    listeners: Vec<Socket>,
    limits: Limits,
    exchange: Exchange<H>,
    /// By the socket's index.
    connections: Vec<Option<Connection>>,
    deadlines: Deadlines,
    /// Those with work left over, of which no event will tell.
    line: VecDeque<Socket>,
    ledger: Ledger,
}

impl<H: Handler> Server<H> {
    pub fn new(listener: Socket, handler: H, limits: Limits) -> Self {
        Self {
            listeners: vec![listener],
            exchange: Exchange::new(handler, &limits),
            connections: Vec::new(),
            deadlines: Deadlines::new(&limits),
            line: VecDeque::new(),
            ledger: Ledger::default(),
            limits,
        }
    }

    pub fn add_listener(&mut self, listener: Socket) {
        self.listeners.push(listener);
    }

    /// Takes all the stack's events and cuts off slow clients. Returns the time by which it must be
    /// called again, if any.
    pub fn turn(&mut self, stack: &mut Stack) -> Option<Micros> {
        let now = stack.now();
        let left_over = self.line.len();
        while let Some(event) = stack.next_event() {
            if self.listeners.contains(&event.socket) {
                self.accept(stack, event.socket);
            } else if let Some(connection) = self.find(event.socket) {
                if event.failed {
                    self.reset(stack, event.socket.index());
                } else if !connection.is_in_line {
                    self.serve(stack, event.socket.index());
                }
            }
        }
        for _ in 0..left_over {
            let Some(connection) = self.line.pop_front().and_then(|socket| self.find(socket))
            else {
                continue;
            };
            connection.is_in_line = false;
            let index = connection.socket.index();
            self.serve(stack, index);
        }
        loop {
            match self.deadlines.first() {
                Some((deadline, index)) if deadline <= now => self.expire(stack, index),
                _ if !self.line.is_empty() => return Some(now),
                first => return first.map(|(deadline, _)| deadline),
            }
        }
    }

    /// How many requests were answered, refusals included.
    pub fn requests(&self) -> u64 {
        self.exchange.requests
    }

    /// What counts against [`Limits::held_bytes`] now.
    #[doc(hidden)]
    pub fn held_bytes(&self) -> usize {
        self.ledger.bytes
    }

    fn find(&mut self, socket: Socket) -> Option<&mut Connection> {
        self.connections.get_mut(socket.index())?.as_mut().filter(|found| found.socket == socket)
    }

    fn accept(&mut self, stack: &mut Stack, listener: Socket) {
        while let Ok(socket) = stack.accept(listener) {
            let index = socket.index();
            if index >= self.connections.len() {
                self.connections.resize_with(index + 1, || None);
            }
            self.forget(index);
            self.connections[index] = Some(Connection::new(socket));
            self.deadlines.start(index, Wait::FirstByte, stack.now());
        }
    }

    fn serve(&mut self, stack: &mut Stack, index: usize) {
        let Some(connection) = &mut self.connections[index] else { return };
        let requests = self.exchange.requests;
        self.ledger.remove(connection);
        let outcome = self.exchange.run(stack, connection);
        let held_bytes = self.ledger.add(connection);
        match outcome {
            Err(_) => self.reset(stack, index),
            Ok(Pause::Finished) => self.close(stack, index),
            Ok(pause) => {
                self.schedule(stack, index, pause, self.exchange.requests != requests);
                if held_bytes > 0 {
                    self.shed(stack, index, held_bytes);
                }
            }
        }
    }

    /// Only progress moves a deadline: a whole request, or `send_bytes` taken.
    fn schedule(&mut self, stack: &Stack, index: usize, pause: Pause, has_answered: bool) {
        let Some(connection) = &mut self.connections[index] else { return };
        if pause == Pause::ShareUsed && !connection.is_in_line {
            connection.is_in_line = true;
            self.line.push_back(connection.socket);
        }
        let unacknowledged = stack.unacknowledged(connection.socket).unwrap_or(0);
        let before = self.deadlines.wait(index);
        let is_answering = pause != Pause::NoInput && connection.course != Course::Draining;
        let (wait, has_progressed) = if is_answering || unacknowledged > self.limits.send_bytes {
            (Wait::Reading, connection.taken(unacknowledged) >= self.limits.send_bytes)
        } else if connection.course == Course::Draining {
            (Wait::Closing, false)
        } else if connection.held.is_some() {
            (Wait::RestOfHeader, has_answered)
        } else if before == Some(Wait::FirstByte) && !has_answered {
            (Wait::FirstByte, false)
        } else {
            (Wait::NextRequest, has_answered)
        };
        if has_progressed || before != Some(wait) {
            connection.owed = u32::try_from(unacknowledged).unwrap_or(u32::MAX);
            self.deadlines.start(index, wait, stack.now());
        }
    }

    /// Gets back within `held_bytes` after the connection at `index` came to hold `own` bytes.
    /// One answer that is larger than the limit is let through, or it could never be sent.
    fn shed(&mut self, stack: &mut Stack, index: usize, own: usize) {
        while self.ledger.bytes > self.limits.held_bytes {
            match self.deadlines.oldest(Wait::RestOfHeader) {
                Some(oldest) => self.reset(stack, oldest),
                None if self.ledger.bytes == own => return,
                None => return self.reset(stack, index),
            }
        }
    }

    fn expire(&mut self, stack: &mut Stack, index: usize) {
        let wait = self.deadlines.wait(index);
        self.deadlines.stop(index);
        let Some(connection) = &mut self.connections[index] else { return };
        let unacknowledged = stack.unacknowledged(connection.socket).unwrap_or(0);
        let has_read =
            unacknowledged == 0 || connection.taken(unacknowledged) >= self.limits.send_bytes;
        match wait {
            Some(Wait::Reading) if has_read => self.serve(stack, index),
            Some(Wait::RestOfHeader) => {
                self.ledger.remove(connection);
                self.exchange.time_out(connection, stack.now());
                self.ledger.add(connection);
                self.serve(stack, index);
            }
            Some(Wait::Reading | Wait::NextRequest) if unacknowledged > 0 => {
                self.reset(stack, index);
            }
            _ => self.close(stack, index),
        }
    }

    fn close(&mut self, stack: &mut Stack, index: usize) {
        if let Some(socket) = self.forget(index) {
            // This and `abort` fail only if the handle is gone already.
            let _ = stack.close(socket);
        }
    }

    fn reset(&mut self, stack: &mut Stack, index: usize) {
        if let Some(socket) = self.forget(index) {
            let _ = stack.abort(socket);
        }
    }

    fn forget(&mut self, index: usize) -> Option<Socket> {
        self.deadlines.stop(index);
        let connection = self.connections[index].take()?;
        self.ledger.remove(&connection);
        Some(connection.socket)
    }
}
