//! The user's calls on a connection.

use libc::{EAGAIN, ECONNABORTED, EPIPE};

use super::{Connection, Shared, State, WRITABLE};
use crate::Errno;

/// A writer is woken for this much room, or for half of what is queued if that is less.
const WORTHWHILE_ROOM: u32 = 32 << 10;

impl Connection {
    pub fn is_readable(&self) -> bool {
        !self.receiver.buffer.is_empty() || self.receiver.has_fin
    }

    pub fn read(&mut self, into: &mut [u8], shared: &mut Shared) -> Result<usize, Errno> {
        if self.error != 0 {
            return Err(self.error);
        }
        let buffer = &mut self.receiver.buffer;
        if buffer.is_empty() {
            return if self.receiver.has_fin { Ok(0) } else { Err(EAGAIN) };
        }
        let count = into.len().min(buffer.len() as usize);
        buffer.copy(0, &mut into[..count]);
        buffer.consume(count as u32);
        self.release_if_read(shared);
        self.note_progress(count as u32, shared.now);
        self.update_window(shared);
        Ok(count)
    }

    pub fn room(&mut self, shared: &Shared) -> Result<usize, Errno> {
        if self.error != 0 {
            return Err(self.error);
        }
        if self.sender.is_shut {
            return Err(EPIPE);
        }
        if self.is_opening() {
            return Ok(0);
        }
        let room = self.send_room(shared);
        self.sender.wants_room |= room == 0;
        Ok(room as usize)
    }

    pub fn write(&mut self, from: &[u8], shared: &mut Shared) -> Result<usize, Errno> {
        let count = self.room(shared)?.min(from.len());
        if count == 0 {
            return if from.is_empty() { Ok(0) } else { Err(EAGAIN) };
        }
        if !self.holds_memory() {
            self.progress_at = shared.now;
        }
        let stored = self.sender.buffer.put(&mut shared.pool, 0, &from[..count]);
        self.sender.buffer.extend(stored);
        self.sender.wants_room |= (stored as usize) < from.len();
        Ok(stored as usize)
    }

    pub fn unacknowledged(&self) -> usize {
        self.sender.buffer.len() as usize
    }

    fn send_room(&self, shared: &Shared) -> u32 {
        let buffer = &self.sender.buffer;
        buffer.reach(&shared.pool, shared.config.send_buffer) - buffer.len()
    }

    /// Wakes a writer that waits, if there is room enough.
    pub fn offer_room(&mut self, shared: &Shared) {
        if self.sender.wants_room
            && self.send_room(shared) >= (self.sender.buffer.len() / 2).clamp(1, WORTHWHILE_ROOM)
        {
            self.sender.wants_room = false;
            self.signals |= WRITABLE;
        }
    }

    /// Whether a writer waits for memory that no ACK of this connection will free.
    pub fn is_starved(&self) -> bool {
        self.sender.wants_room && self.sender.buffer.is_empty() && self.state != State::Closed
    }

    pub fn shutdown(&mut self) -> Result<(), Errno> {
        (self.sender.is_shut, self.sender.wants_room) = (true, false);
        match self.state {
            State::Established => self.state = State::FinWait1,
            State::CloseWait => self.state = State::LastAck,
            _ => {}
        }
        if self.error == 0 { Ok(()) } else { Err(self.error) }
    }

    pub fn close(&mut self, shared: &mut Shared) {
        let has_unread = !self.receiver.buffer.is_empty();
        self.receiver.buffer.release(&mut shared.pool);
        self.receiver.reassembly = None;
        self.is_orphan = true;
        self.progress_at = shared.now;
        if has_unread || self.is_opening() || self.shutdown().is_err() {
            self.abort(shared);
        }
    }

    /// TIME-WAIT runs its course, since both sides have said all.
    pub fn abort(&mut self, shared: &mut Shared) {
        if matches!(self.state, State::TimeWait | State::Closed) {
            self.receiver.buffer.release(&mut shared.pool);
        } else {
            self.reset(ECONNABORTED, shared);
        }
    }

    /// Ends the connection with an error for the user, and a RST for a peer that knows of it.
    pub fn reset(&mut self, error: Errno, shared: &mut Shared) {
        self.due.reset |= !matches!(self.state, State::SynSent | State::TimeWait | State::Closed);
        self.fail(error, shared);
    }
}
