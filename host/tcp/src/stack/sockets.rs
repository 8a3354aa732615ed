//! The user's calls. None of them blocks or sends.

use std::io;
use std::net::SocketAddr;

use libc::{
    EADDRINUSE, EADDRNOTAVAIL, EAFNOSUPPORT, EAGAIN, ECONNABORTED, EINVAL, ENETUNREACH, ENOBUFS,
};

use super::Stack;
use super::slots::{Entry, Listener, Place};
use crate::connection::{Connection, FAILED, READABLE, Shared, WRITABLE};
use crate::list::List;
use crate::packet::Tuple;
use crate::{Errno, Event, KeepAlive, Socket};

fn os<T>(result: Result<T, Errno>) -> io::Result<T> {
    result.map_err(io::Error::from_raw_os_error)
}

fn require(condition: bool, error: Errno) -> io::Result<()> {
    os(condition.then_some(()).ok_or(error))
}

fn is_complete(address: SocketAddr) -> bool {
    !address.ip().is_unspecified() && address.port() != 0
}

impl Stack {
    /// `backlog` bounds half-open connections, with cookies beyond it, and those not yet accepted.
    pub fn listen(&mut self, local: SocketAddr, backlog: usize) -> io::Result<Socket> {
        let key = (local.port(), local.ip());
        require(is_complete(local), EINVAL)?;
        require(!local.ip().is_multicast(), EADDRNOTAVAIL)?;
        require(!self.listeners.contains_key(&key), EADDRINUSE)?;
        let listener = Listener {
            local,
            backlog: backlog.max(1),
            half_open: List::default(),
            ready: List::default(),
        };
        let index = self.slots.insert(Entry::Listener(listener));
        self.listeners.insert(key, index);
        Ok(self.slots.open_handle(index))
    }

    /// The connection reports at once what it has already received.
    pub fn accept(&mut self, listener: Socket) -> io::Result<Socket> {
        let listener =
            os(self.slots.resolve(listener).and_then(|index| self.slots.listener(index)))?;
        let index = os(listener.ready.first().ok_or(EAGAIN))?;
        self.file(index, Place::Table);
        let socket = self.slots.open_handle(index);
        if self.slots.connection(index).is_ok_and(Connection::is_readable) {
            self.signal(index, READABLE);
        }
        Ok(socket)
    }

    /// Ends in an event that is `writable` or `failed`. `local` has its port.
    pub fn connect(&mut self, local: SocketAddr, remote: SocketAddr) -> io::Result<Socket> {
        require(local.is_ipv4() == remote.is_ipv4(), EAFNOSUPPORT)?;
        require(is_complete(local) && is_complete(remote), EINVAL)?;
        require(!remote.ip().is_multicast(), ENETUNREACH)?;
        let tuple = Tuple::new(local, remote);
        let hash = self.secret.table_hash(&tuple);
        require(self.find(&tuple, hash).is_none(), EADDRINUSE)?;
        require(self.make_room(), ENOBUFS)?;
        let connection =
            Connection::active(tuple, self.secret.origin(&tuple, self.shared.now), &self.shared);
        let index = self.admit(connection, hash, Place::Table);
        Ok(self.slots.open_handle(index))
    }

    /// `Ok(0)` at the end of the stream.
    pub fn read(&mut self, socket: Socket, into: &mut [u8]) -> io::Result<usize> {
        self.call(socket, |connection, shared| connection.read(into, shared))
    }

    /// There is no Nagle: what is written in one turn is joined into segments at the flush.
    pub fn write(&mut self, socket: Socket, from: &[u8]) -> io::Result<usize> {
        let count = self.call(socket, |connection, shared| connection.write(from, shared))?;
        self.pending.push(socket.index() as u32);
        Ok(count)
    }

    /// How much `write` would take now. If that is 0, a `writable` event follows when there is room.
    pub fn room(&mut self, socket: Socket) -> io::Result<usize> {
        self.call(socket, |connection, shared| connection.room(shared))
    }

    /// Bytes written and not yet acknowledged.
    pub fn unacknowledged(&self, socket: Socket) -> io::Result<usize> {
        self.connection(socket).map(Connection::unacknowledged)
    }

    /// Half-close: a FIN after what was written.
    pub fn shutdown(&mut self, socket: Socket) -> io::Result<()> {
        self.call(socket, |connection, _| connection.shutdown())?;
        self.pending.push(socket.index() as u32);
        Ok(())
    }

    /// What was written is still delivered, then a FIN. Unread or later data gives a RST, as in Linux.
    pub fn close(&mut self, socket: Socket) -> io::Result<()> {
        self.drop_handle(socket, Connection::close)
    }

    /// Closes with a RST.
    pub fn abort(&mut self, socket: Socket) -> io::Result<()> {
        self.drop_handle(socket, Connection::abort)
    }

    /// The token comes back in the socket's events. It starts as 0.
    pub fn set_token(&mut self, socket: Socket, token: u64) -> io::Result<()> {
        let index = os(self.slots.resolve(socket))?;
        self.slots[index].token = token;
        Ok(())
    }

    pub fn set_keep_alive(
        &mut self,
        socket: Socket,
        keep_alive: Option<KeepAlive>,
    ) -> io::Result<()> {
        let index = os(self.slots.resolve(socket))?;
        let connection = os(self.slots.connection_mut(index))?;
        connection.set_keep_alive(keep_alive);
        self.wheel.arm(index, connection.deadline());
        Ok(())
    }

    pub fn local_address(&self, socket: Socket) -> io::Result<SocketAddr> {
        match &self.slots[os(self.slots.resolve(socket))?].entry {
            Entry::Listener(listener) => Ok(listener.local),
            _ => Ok(self.connection(socket)?.tuple.local_address()),
        }
    }

    pub fn peer_address(&self, socket: Socket) -> io::Result<SocketAddr> {
        Ok(self.connection(socket)?.tuple.remote_address())
    }

    pub fn next_event(&mut self) -> Option<Event> {
        let index = self.events.pop()?;
        let events = std::mem::take(&mut self.slots[index].events);
        let [readable, writable, failed] =
            [READABLE, WRITABLE, FAILED].map(|bit| events & bit != 0);
        Some(Event {
            socket: self.slots.handle(index),
            token: self.slots[index].token,
            readable,
            writable,
            failed,
        })
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    fn connection(&self, socket: Socket) -> io::Result<&Connection> {
        os(self.slots.resolve(socket).and_then(|index| self.slots.connection(index)))
    }

    fn call<T>(
        &mut self,
        socket: Socket,
        action: impl FnOnce(&mut Connection, &mut Shared) -> Result<T, Errno>,
    ) -> io::Result<T> {
        let index = os(self.slots.resolve(socket))?;
        let connection = os(self.slots.connection_mut(index))?;
        let result = action(connection, &mut self.shared);
        if connection.owes_ack() {
            self.pending.push(index);
        }
        if connection.is_starved() {
            self.pressure.starved.push(index);
        }
        os(result)
    }

    fn drop_handle(
        &mut self,
        socket: Socket,
        end: fn(&mut Connection, &mut Shared),
    ) -> io::Result<()> {
        let index = os(self.slots.resolve(socket))?;
        self.slots[index].has_handle = false;
        self.events.remove(index);
        self.pressure.starved.remove(index);
        if let Ok(connection) = self.slots.connection_mut(index) {
            end(connection, &mut self.shared);
            self.settle(index);
            return Ok(());
        }
        while let Ok(listener) = self.slots.listener(index) {
            if let Some(child) = listener.half_open.first().or(listener.ready.first()) {
                self.reset(child, ECONNABORTED);
            } else {
                self.listeners.remove(&(listener.local.port(), listener.local.ip()));
                self.slots.remove(index);
            }
        }
        Ok(())
    }
}
