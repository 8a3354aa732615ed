//! The slab of sockets. A slot outlives its handle for as long as the protocol needs it.

use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use libc::{EBADF, EINVAL, ENOTCONN};

use crate::connection::Connection;
use crate::list::List;
use crate::{Errno, Socket};

pub struct Listener {
    pub local: SocketAddr,
    pub backlog: usize,
    pub half_open: List,
    pub ready: List,
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly all slots are connections, and a box would be an allocation for each"
)]
pub enum Entry {
    Free,
    Listener(Listener),
    Connection(Connection),
}

/// Where the stack has filed a connection. All but `Nowhere` are in the hash table.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Nowhere,
    Table,
    HalfOpen { listener: u32 },
    Ready { listener: u32 },
    TimeWait,
}

pub struct Slot {
    pub entry: Entry,
    pub place: Place,
    pub hash: u32,
    pub token: u64,
    pub events: u8,
    pub has_handle: bool,
    generation: u32,
}

#[derive(Default)]
pub struct Slots {
    slots: Vec<Slot>,
    free: Vec<u32>,
}

impl Slots {
    pub fn len(&self) -> u32 {
        self.slots.len() as u32
    }

    #[inline]
    pub fn insert(&mut self, entry: Entry) -> u32 {
        let Some(index) = self.free.pop() else {
            let place = Place::Nowhere;
            self.slots.push(Slot {
                entry,
                place,
                hash: 0,
                token: 0,
                events: 0,
                has_handle: false,
                generation: 0,
            });
            return self.len() - 1;
        };
        self[index].entry = entry;
        index
    }

    pub fn remove(&mut self, index: u32) {
        self[index].entry = Entry::Free;
        self.free.push(index);
    }

    pub fn open_handle(&mut self, index: u32) -> Socket {
        let slot = &mut self[index];
        slot.generation = slot.generation.wrapping_add(1).max(1);
        (slot.has_handle, slot.token, slot.events) = (true, 0, 0);
        self.handle(index)
    }

    pub fn handle(&self, index: u32) -> Socket {
        Socket::new(index, self[index].generation)
    }

    #[inline]
    pub fn resolve(&self, socket: Socket) -> Result<u32, Errno> {
        match self.slots.get(socket.index()) {
            Some(slot) if slot.has_handle && slot.generation == socket.generation() => {
                Ok(socket.index() as u32)
            }
            _ => Err(EBADF),
        }
    }

    #[inline]
    pub fn connection(&self, index: u32) -> Result<&Connection, Errno> {
        match &self[index].entry {
            Entry::Connection(connection) => Ok(connection),
            _ => Err(ENOTCONN),
        }
    }

    #[inline]
    pub fn connection_mut(&mut self, index: u32) -> Result<&mut Connection, Errno> {
        match &mut self[index].entry {
            Entry::Connection(connection) => Ok(connection),
            _ => Err(ENOTCONN),
        }
    }

    pub fn listener(&mut self, index: u32) -> Result<&mut Listener, Errno> {
        match &mut self[index].entry {
            Entry::Listener(listener) => Ok(listener),
            _ => Err(EINVAL),
        }
    }
}

impl Index<u32> for Slots {
    type Output = Slot;

    #[inline]
    fn index(&self, index: u32) -> &Slot {
        &self.slots[index as usize]
    }
}

impl IndexMut<u32> for Slots {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Slot {
        &mut self.slots[index as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_connection_is_small() {
        assert!(size_of::<Slot>() <= 384, "{}", size_of::<Slot>());
    }
}
