//! A peer that a test plays by hand, in tcpdump's notation: `F. 1:101 ack 1 win 500 sack 5:9`.
//! Sequence numbers count from each side's SYN, and payloads are cut from `TEXT` by them.

use std::io;
use std::net::SocketAddr;

use shunt_tcp::{Config, Event, Micros, Socket, Stack};

use crate::answer::{Answer, FLAGS};
use crate::packet::{SYN, Segment, addresses};
use crate::random::TEXT;
use crate::tap::Tap;
use crate::{MS, SECOND};

/// Without timestamps, so that a full segment has 1000 bytes.
pub const PLAIN: &str = "mss 1000 sackOK wscale 4";

pub struct Peer {
    pub stack: Stack,
    pub tap: Tap,
    /// The stack's address.
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub listener: Socket,
    pub socket: Socket,
    /// The stack's initial sequence number.
    pub local_start: u32,
    pub remote_start: u32,
    /// The last packet from the stack.
    pub last: Vec<u8>,
    echo: u32,
    written: usize,
    read: usize,
}

impl Peer {
    /// A stack that listens.
    pub fn with(config: Config, is_ipv6: bool, backlog: usize) -> Self {
        let [remote, local] = addresses(is_ipv6);
        let mut stack = Stack::new(config, 1000 * SECOND);
        let listener = stack.listen(local, backlog).unwrap();
        Self {
            stack,
            tap: Tap::new(1500),
            local,
            remote,
            listener,
            socket: listener,
            local_start: 0,
            remote_start: 0x1234_5678,
            last: Vec::new(),
            echo: 0,
            written: 0,
            read: 0,
        }
    }

    pub fn listening() -> Self {
        Self::with(Config::default(), false, 16)
    }

    pub fn established() -> Self {
        Self::listening().accepted(PLAIN)
    }

    /// A stack whose SYN has just left.
    pub fn connecting() -> (Self, Answer) {
        let mut peer = Self::listening();
        peer.local.set_port(50_000);
        peer.socket = peer.stack.connect(peer.local, peer.remote).unwrap();
        let answer = peer.flush();
        (peer, answer)
    }

    /// Opens a connection, with a round trip of 10 ms.
    pub fn accepted(mut self, options: &str) -> Self {
        self.send(&format!("S 0 {options}")).is(&["S. 0 ack 1"]);
        self.wait(10 * MS).is(&[]);
        self.send(if options.contains("ts") { ". 1 ack 1 ts 100" } else { ". 1 ack 1" }).is(&[]);
        self.accept();
        self
    }

    pub fn accept(&mut self) {
        self.socket = self.stack.accept(self.listener).unwrap();
        (self.written, self.read) = (0, 0);
        self.events();
    }

    pub fn segment(&self, line: &str) -> Segment {
        let number = |word: &str| word.parse::<i64>().unwrap() as u32;
        let range = |word: &str| {
            let (left, right) = word.split_once(':').unwrap_or((word, word));
            (number(left), number(right))
        };
        let ours = |relative: u32| relative.wrapping_add(self.local_start);
        let mut words = line.split_whitespace();
        let mut word = || words.next().unwrap_or_default();
        let mut segment = Segment::new(self.remote, self.local);
        let flags = word();
        segment.flags = FLAGS.iter().filter(|flag| flags.contains(flag.0)).map(|flag| flag.1).sum();
        let (start, end) = range(word());
        segment.seq = start.wrapping_add(self.remote_start);
        segment.payload = text(start, end.wrapping_sub(start) as usize).to_vec();
        loop {
            match word() {
                "" => return segment,
                "ack" => segment.ack = ours(number(word())),
                "win" => segment.window = number(word()) as u16,
                "mss" => segment.mss = Some(number(word()) as u16),
                "wscale" => segment.scale = Some(number(word()) as u8),
                "sackOK" => segment.sack_permitted = true,
                "ts" => segment.timestamp = Some((number(word()), self.echo)),
                "sack" => {
                    let (left, right) = range(word());
                    segment.sacks.push((ours(left), ours(right)));
                }
                other => panic!("{other} in {line}"),
            }
        }
    }

    pub fn send(&mut self, line: &str) -> Answer {
        self.send_bytes(&self.segment(line).bytes())
    }

    pub fn send_bytes(&mut self, packet: &[u8]) -> Answer {
        assert!(self.stack.receive(&mut self.tap, packet, true));
        self.flush()
    }

    /// Sends, and waits for as long as an ACK may be delayed.
    pub fn send_and_wait(&mut self, line: &str) -> Answer {
        let packet = self.segment(line).bytes();
        self.stack.receive(&mut self.tap, &packet, true);
        self.wait(500 * MS)
    }

    pub fn flush(&mut self) -> Answer {
        self.wait(0)
    }

    /// Lets time pass, waking the stack only when it asks for that.
    pub fn wait(&mut self, duration: Micros) -> Answer {
        let start = self.stack.now();
        let mut answer = Answer::default();
        for _ in 0..1_000_000 {
            self.stack.flush(&mut self.tap);
            for packet in std::mem::take(&mut self.tap.sent) {
                answer.segments.push(self.note(packet));
                answer.times.push(self.stack.now() - start);
            }
            match self.stack.next_deadline() {
                Some(due) if due <= start + duration && self.tap.room > 0 => {
                    self.stack.advance(due.max(self.stack.now()));
                }
                _ => {
                    self.stack.advance(start + duration);
                    return answer;
                }
            }
        }
        panic!("the stack never sleeps");
    }

    fn note(&mut self, packet: Vec<u8>) -> Segment {
        let mut segment = Segment::parse(&packet);
        self.last = packet;
        if segment.has(SYN) {
            self.local_start = segment.seq;
        }
        self.echo = segment.timestamp.map_or(self.echo, |(value, _)| value);
        segment.seq = segment.seq.wrapping_sub(self.local_start);
        let edges = segment.sacks.iter_mut().flat_map(|(left, right)| [left, right]);
        for number in edges.chain([&mut segment.ack]) {
            *number = number.wrapping_sub(self.remote_start);
        }
        segment
    }

    pub fn write(&mut self, length: usize) -> Answer {
        let bytes = text(self.written as u32 + 1, length);
        assert_eq!(self.stack.write(self.socket, bytes).unwrap(), length);
        self.written += length;
        self.flush()
    }

    /// Reads all there is, and checks it.
    pub fn read(&mut self) -> Result<usize, i32> {
        let mut buffer = vec![0; 1 << 20];
        let length = errno(self.stack.read(self.socket, &mut buffer))?;
        assert!(buffer[..length] == *text(self.read as u32 + 1, length), "other bytes were read");
        self.read += length;
        Ok(length)
    }

    pub fn shutdown(&mut self) -> Answer {
        self.stack.shutdown(self.socket).unwrap();
        self.flush()
    }

    pub fn close(&mut self) -> Answer {
        self.stack.close(self.socket).unwrap();
        self.flush()
    }

    pub fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.stack.next_event()).collect()
    }

    pub fn connections(&self) -> u64 {
        self.stack.stats().connections
    }
}

fn text(sequence: u32, length: usize) -> &'static [u8] {
    &TEXT[sequence as usize % (TEXT.len() / 2)..][..length]
}

pub const EBADF: i32 = 9;
pub const EAGAIN: i32 = 11;
pub const EPIPE: i32 = 32;
pub const EADDRINUSE: i32 = 98;
pub const ENETUNREACH: i32 = 101;
pub const ECONNRESET: i32 = 104;
pub const ETIMEDOUT: i32 = 110;
pub const ECONNREFUSED: i32 = 111;

pub fn errno<T>(result: io::Result<T>) -> Result<T, i32> {
    result.map_err(|error| error.raw_os_error().expect("an error of Linux's"))
}
