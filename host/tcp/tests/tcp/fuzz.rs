//! Plays bytes as a story between two stacks: calls, time steps, and packets that are carried,
//! lost, changed or made up. Real traffic takes connections into every state, and forgeries are
//! made from it, so that they come near the window.

use std::collections::VecDeque;
use std::net::SocketAddr;

use shunt_tcp::{Config, KeepAlive, Socket, Stack};

use crate::packet::{Segment, addresses, icmp_error, mend};
use crate::tap::Tap;

const CONNECTIONS: usize = 6;

/// Gives zeros once it is used up.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn bytes(&mut self) -> &'a [u8] {
        let length = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// Mostly at or near `base`.
    fn near(&mut self, base: u32) -> u32 {
        let step = self.pick(&[0, 0, 0, 1, 1, 100, 1460, 1 << 24]);
        base.wrapping_add_signed(i32::from(self.byte() as i8) * step)
    }
}

struct Side {
    stack: Stack,
    tap: Tap,
    address: SocketAddr,
    memory: usize,
    listener: Socket,
    open: Vec<Socket>,
    arriving: VecDeque<Vec<u8>>,
    /// The last packet that the other side sent.
    model: Vec<u8>,
}

impl Side {
    fn new(address: SocketAddr, other: SocketAddr, input: &mut Input) -> Self {
        let config = Config {
            send_buffer: input.pick(&[65_536, 3000, 1]),
            receive_buffer: input.pick(&[200_000, 3000, 1]),
            memory: input.pick(&[1 << 20, 20_000]),
            connections: CONNECTIONS,
            takes_unfinished_checksums: input.pick(&[false, true]),
            ..Config::default()
        };
        let memory = config.memory;
        let mut stack = Stack::new(config, 0);
        let listener = stack.listen(address, input.pick(&[4, 1])).expect("a free port");
        let (tap, model) =
            (Tap::new(input.pick(&[1500, 1280, 65_535])), Segment::new(other, address).bytes());
        Self {
            stack,
            tap,
            address,
            memory,
            listener,
            open: Vec::new(),
            arriving: VecDeque::new(),
            model,
        }
    }

    fn receive(&mut self, packet: &[u8]) {
        assert!(self.stack.receive(&mut self.tap, packet, true));
    }

    fn connect(&mut self, port: u16, remote: SocketAddr) {
        self.open.extend(self.stack.connect((self.address.ip(), port).into(), remote));
    }

    /// Errors are as good as results here.
    fn call(&mut self, input: &mut Input) {
        let index = usize::from(input.byte()) % self.open.len().max(1);
        let Some(&socket) = self.open.get(index) else { return };
        let length = input.pick(&[0, 1, 100, 1448, 5000, 40_000]);
        let times = [0, 1, 1_000_000, u64::MAX];
        let _ = match input.byte() % 16 {
            0..=6 => self.stack.write(socket, &vec![7; length]).map(drop),
            7..=10 => self.stack.read(socket, &mut vec![0; length]).map(drop),
            11 | 12 => self.stack.shutdown(socket),
            13 => {
                let (idle, interval, probes) =
                    (input.pick(&times), input.pick(&times), input.byte());
                self.stack.set_keep_alive(socket, Some(KeepAlive { idle, interval, probes }))
            }
            14 => self.stack.close(self.open.swap_remove(index)),
            _ => self.stack.abort(self.open.swap_remove(index)),
        };
    }

    fn forge(&self, input: &mut Input) -> Vec<u8> {
        let mut segment = Segment::parse(&self.model);
        let any = input.byte();
        segment.flags = input.pick(&[segment.flags, 0x10, 0x10, 0x10, 0x11, 0x02, 0x12, 0x04, any]);
        let base = input.pick(&[segment.seq, segment.end()]);
        (segment.seq, segment.ack) = (input.near(base), input.near(segment.ack));
        segment.window = input.pick(&[segment.window, 0, 1, 700, u16::MAX]);
        segment.payload = vec![9; input.pick(&[0, 0, 1, 100, 1448, 9000])];
        segment.mss = input.pick(&[None, segment.mss, Some(0), Some(100), Some(u16::MAX)]);
        segment.scale = input.pick(&[None, segment.scale, Some(14), Some(255)]);
        let timestamp = segment.timestamp.filter(|_| input.byte() < 200);
        segment.timestamp = timestamp.map(|(value, echo)| (input.near(value), input.near(echo)));
        segment.sacks = (0..input.byte() % 4)
            .map(|_| (input.near(segment.ack), input.near(segment.ack)))
            .collect();
        segment.bytes()
    }

    /// Ends a turn, and checks what must always hold.
    fn flush(&mut self, other: &mut Self) {
        while let Some(event) = self.stack.next_event() {
            assert!(
                event.socket == self.listener || self.open.contains(&event.socket),
                "{event:?}"
            );
            assert!(!event.failed || (event.readable && event.writable));
        }
        self.open.extend(std::iter::from_fn(|| self.stack.accept(self.listener).ok()));
        for flushes in 0.. {
            self.stack.flush(&mut self.tap);
            if self.tap.room == 0
                || self.stack.next_deadline().is_none_or(|due| due > self.stack.now())
            {
                break;
            }
            assert!(flushes < 1000, "the stack never sleeps");
            self.stack.advance(self.stack.now());
        }
        let stats = self.stack.stats();
        assert!(
            stats.connections <= CONNECTIONS as u64 && stats.buffered_bytes <= self.memory as u64,
            "{stats:?}"
        );
        if let Some(last) = self.tap.sent.last() {
            other.model.clone_from(last);
        }
        other.arriving.extend(self.tap.sent.drain(..));
        other.arriving.truncate(64);
    }

    fn step(&mut self, other: &mut Self, input: &mut Input) {
        match input.byte() % 32 {
            0..=7 => {
                std::mem::take(&mut self.arriving).iter().for_each(|packet| self.receive(packet))
            }
            8 | 9 => self.arriving.pop_front().iter().for_each(|packet| self.receive(packet)),
            10 => self.arriving.pop_back().iter().for_each(|packet| self.receive(packet)),
            11 => drop(self.arriving.pop_front()),
            12..=19 => self.call(input),
            20..=23 => self.receive(&self.forge(input)),
            24 => {
                let mut packet = input.bytes().to_vec();
                self.receive(&packet);
                mend(&mut packet);
                self.stack.receive(&mut self.tap, &packet, false);
            }
            25 => self.receive(&change(self.model.clone(), input)),
            26 => {
                let kinds = input.pick(&[[[3, 4], [2, 0]], [[3, 3], [1, 4]], [[11, 0], [3, 0]]]);
                let error = icmp_error(
                    &other.model,
                    kinds,
                    input.pick(&[0, 68, 576, 1280, 1400, u32::MAX]),
                );
                self.receive(&change(error, input));
            }
            27 => self.connect(
                input.pick(&[1, 2, 3]),
                (other.address.ip(), input.pick(&[other.address.port(), 1])).into(),
            ),
            28 => self.tap.room = input.pick(&[0, 1, 3, usize::MAX, usize::MAX, usize::MAX]),
            _ => {
                let now = self.stack.now();
                let due = self
                    .stack
                    .next_deadline()
                    .map_or(0, |due| due.saturating_sub(now).min(1 << 42));
                self.stack
                    .advance(now + input.pick(&[due, due, due, 1, 30_000, 1_000_000, 61_000_000]));
            }
        }
    }

    /// With every handle closed and the peer gone, timers alone must clear everything away.
    fn finish(&mut self) {
        self.tap.room = usize::MAX;
        for socket in self.open.drain(..).chain([self.listener]) {
            self.stack.close(socket).expect("an open handle");
        }
        for turn in 0.. {
            self.stack.flush(&mut self.tap);
            let Some(due) = self.stack.next_deadline() else { break };
            assert!(turn < 10_000, "timers never end");
            self.stack.advance(due.max(self.stack.now()));
        }
        let stats = self.stack.stats();
        assert_eq!(
            (stats.connections, stats.buffered_bytes, self.stack.next_event()),
            (0, 0, None)
        );
    }
}

/// Changes some bytes of the headers, or cuts the packet, and mends the checksums.
fn change(mut packet: Vec<u8>, input: &mut Input) -> Vec<u8> {
    for _ in 0..input.byte() % 4 {
        let index = usize::from(input.byte()) % packet.len().min(112);
        packet[index] = input.byte();
    }
    if input.byte() > 230 {
        packet.truncate(input.byte().into());
    }
    mend(&mut packet);
    packet
}

/// Returns how many connections were accepted, by which a caller can tell that it got far.
pub fn play(bytes: &[u8]) -> u64 {
    let input = &mut Input(bytes);
    let [near, far] = addresses(input.pick(&[false, true]));
    let (one, other) = (&mut Side::new(near, far, input), &mut Side::new(far, near, input));
    one.connect(1, far);
    while !input.0.is_empty() {
        let turn = input.byte();
        if turn & 1 == 1 {
            std::mem::swap(one, other);
        }
        one.step(other, input);
        if turn < 200 {
            one.flush(other);
        }
    }
    one.finish();
    other.finish();
    one.stack.stats().accepted + other.stack.stats().accepted
}
