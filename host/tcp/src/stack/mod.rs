//! All sockets of one queue, and the driver's calls on them.

mod filing;
mod pressure;
mod receive;
mod slots;
mod sockets;

use std::collections::BTreeMap;
use std::net::IpAddr;

use hashbrown::HashTable;
use libc::ECONNABORTED;

use crate::connection::{Progress, Shared, State};
use crate::list::{Links, List, Queue};
use crate::pool::Pool;
use crate::secret::Secret;
use crate::wheel::Wheel;
use crate::{Config, MILLISECOND, Micros, NEVER, Stats, Wire};
use pressure::Pressure;
use slots::{Place, Slots};

/// Keeps a window's unit below a share of memory, and all offsets far from the wrap.
const LARGEST_BUFFER: usize = 64 << 20;

/// Errors carry Linux's numbers. No call blocks, and only `receive` and `flush` send.
pub struct Stack {
    shared: Shared,
    secret: Secret,
    /// No cookie that was sent is good from then on, so none can be guessed.
    cookies_end: Micros,
    slots: Slots,
    /// The hash and the slot of each connection that segments can reach.
    table: HashTable<(u32, u32)>,
    listeners: BTreeMap<(u16, IpAddr), u32>,
    wheel: Wheel,
    /// For the lists that a `Place` names.
    places: Links,
    /// All wait equally long, so the oldest is first.
    time_wait: List,
    /// Connections that the next flush looks at. It also sets their timers.
    pending: Queue,
    events: Queue,
    pressure: Pressure,
}

impl Stack {
    pub fn new(mut config: Config, now: Micros) -> Self {
        config.send_buffer = config.send_buffer.clamp(1, LARGEST_BUFFER);
        config.receive_buffer = config.receive_buffer.clamp(1, LARGEST_BUFFER);
        Self {
            secret: Secret::new(&config.secret),
            cookies_end: 0,
            shared: Shared {
                now,
                pool: Pool::new(config.memory),
                config,
                stats: Stats::default(),
                shortages: 0,
            },
            slots: Slots::default(),
            table: HashTable::new(),
            listeners: BTreeMap::new(),
            wheel: Wheel::new(now),
            places: Links::default(),
            time_wait: List::default(),
            pending: Queue::default(),
            events: Queue::default(),
            pressure: Pressure::default(),
        }
    }

    /// Sets the time, and fires the timers that are due. What they send waits for `flush`.
    pub fn advance(&mut self, now: Micros) {
        self.shared.now = self.shared.now.max(now);
        while let Some(index) = self.wheel.pop(self.shared.now) {
            if let Ok(connection) = self.slots.connection_mut(index) {
                connection.expire(&mut self.shared);
                self.settle(index);
            }
        }
        while self.time_wait_deadline() <= self.shared.now && self.end_oldest_time_wait() {}
        self.relieve_pressure();
    }

    pub fn now(&self) -> Micros {
        self.shared.now
    }

    /// Sends what is due, fairly among connections, until the wire has no room.
    pub fn flush(&mut self, wire: &mut impl Wire) {
        while let Some(index) = self.pending.first() {
            let Ok(connection) = self.slots.connection_mut(index) else {
                self.pending.remove(index);
                continue;
            };
            let sent_before = self.shared.stats.segments_out;
            let progress = connection.output(wire, &mut self.shared);
            self.wheel.arm(index, connection.deadline());
            // One that has sent anything has had its turn, so that a narrow wire is shared too.
            if progress == Progress::Blocked && self.shared.stats.segments_out == sent_before {
                break;
            }
            self.pending.remove(index);
            if progress != Progress::Done {
                self.pending.push(index);
            } else if connection.state == State::Closed {
                if std::mem::take(&mut connection.is_active) {
                    wire.release(connection.tuple.local_address());
                }
                self.settle(index);
            }
        }
        self.relieve_pressure();
    }

    /// No timer is due before this. It is not after `now` while a flush has work left.
    pub fn next_deadline(&self) -> Option<Micros> {
        if !self.pending.is_empty() {
            return Some(self.shared.now);
        }
        let deadline =
            self.wheel.next_deadline().min(self.time_wait_deadline()).min(self.pressure_deadline());
        (deadline != NEVER).then_some(deadline)
    }

    /// Resets every connection. Flush afterwards, until `next_deadline` is no longer `now`.
    pub fn abort_all(&mut self) {
        while self.end_oldest_time_wait() {}
        for index in 0..self.slots.len() {
            if self.slots[index].place != Place::Nowhere {
                self.reset(index, ECONNABORTED);
            }
        }
    }

    pub fn stats(&self) -> Stats {
        let (connections, buffered_bytes) =
            (self.table.len() as u64, self.shared.pool.used() as u64);
        Stats { connections, buffered_bytes, ..self.shared.stats.clone() }
    }

    /// In whole milliseconds, so that many end in one wake-up.
    fn time_wait_deadline(&self) -> Micros {
        let oldest = self.time_wait.first().and_then(|index| self.slots.connection(index).ok());
        oldest
            .and_then(|oldest| oldest.waiting_since().checked_add(self.shared.config.time_wait))
            .and_then(|end| end.checked_next_multiple_of(MILLISECOND))
            .unwrap_or(NEVER)
    }
}
