//! Two stacks with a perfect wire between them, and a server on one.
#![allow(dead_code, reason = "the fuzz target uses only a part")]

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use shunt_http::{Handler, Limits, Server};
use shunt_tcp::{Config, Micros, Socket, Stack, Wire};

pub const SECOND: Micros = 1_000_000;
const SERVICE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 80);
/// Long enough for a delayed ACK.
const QUIET: Micros = SECOND / 4;

#[derive(Default)]
pub struct Packets(pub Vec<Vec<u8>>);

impl Wire for Packets {
    fn mtu(&mut self, _: IpAddr, _: IpAddr) -> Option<u16> {
        Some(1500)
    }

    fn send(&mut self, _: IpAddr, _: IpAddr, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let mut packet = vec![0; length];
        fill(&mut packet);
        self.0.push(packet);
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Open,
    Closed,
    Reset,
}

pub struct Net<H> {
    pub server: Server<H>,
    pub stack: Stack,
    pub client: Stack,
    pub to_client: Packets,
    to_server: Packets,
    /// What the last turn returned.
    pub until: Option<Micros>,
    pub now: Micros,
    connections: u32,
}

impl<H: Handler> Net<H> {
    pub fn new(handler: H) -> Self {
        Self::with(handler, Limits::default(), Config::default())
    }

    /// Buffers that a few answers fill.
    pub fn narrow(handler: H, limits: Limits) -> Self {
        Self::with(
            handler,
            limits,
            Config { send_buffer: 8192, receive_buffer: 8192, ..Config::default() },
        )
    }

    pub fn with(handler: H, limits: Limits, config: Config) -> Self {
        let mut stack = Stack::new(config.clone(), 0);
        let listener = stack.listen(SERVICE, 4096).expect("the address is free");
        Self {
            server: Server::new(listener, handler, limits),
            stack,
            client: Stack::new(config, 0),
            to_client: Packets::default(),
            to_server: Packets::default(),
            until: None,
            now: 0,
            connections: 0,
        }
    }

    pub fn start_connecting(&mut self) -> Socket {
        self.connections += 1;
        let local = (Ipv4Addr::from_bits(0x0a00_0000 + self.connections), 40_000);
        self.client.connect(local.into(), SERVICE).expect("the address is free")
    }

    pub fn connect(&mut self) -> Socket {
        let socket = self.start_connecting();
        self.settle();
        socket
    }

    /// Delivers what is in flight, up to the server's turn.
    pub fn deliver(&mut self) {
        self.client.advance(self.now);
        for packet in self.to_client.0.drain(..) {
            self.client.receive(&mut self.to_server, &packet, true);
        }
        while self.client.next_event().is_some() {}
        self.client.flush(&mut self.to_server);
        self.stack.advance(self.now);
        for packet in self.to_server.0.drain(..) {
            self.stack.receive(&mut self.to_client, &packet, true);
        }
    }

    /// As a driver would, it gives the server a turn only for an event or at the time it asked for.
    pub fn step(&mut self) {
        self.deliver();
        if self.stack.has_events() || self.until.is_some_and(|until| until <= self.now) {
            self.until = self.server.turn(&mut self.stack);
        }
        self.stack.flush(&mut self.to_client);
    }

    /// Runs until nothing more happens at this time.
    pub fn settle(&mut self) {
        self.pass(0);
    }

    pub fn pass(&mut self, time: Micros) {
        let end = self.now + time;
        for _ in 0..1_000_000 {
            self.step();
            if self.to_client.0.is_empty() {
                let deadlines =
                    [self.until, self.stack.next_deadline(), self.client.next_deadline()];
                match deadlines.into_iter().flatten().min().filter(|&next| next <= end) {
                    Some(next) => self.now = self.now.max(next),
                    None if self.now == end => return,
                    None => self.now = end,
                }
            }
        }
        panic!("the network never comes to rest");
    }

    /// Returns how much the client's stack took before it stayed full, or failed.
    pub fn send(&mut self, socket: Socket, bytes: &[u8]) -> usize {
        let mut sent = 0;
        while let Ok(count @ 1..) = self.client.write(socket, &bytes[sent..]) {
            sent += count;
            self.settle();
            if self.client.room(socket).is_ok_and(|room| room == 0) {
                self.pass(QUIET);
            }
        }
        sent
    }

    /// Reads until the stream ends or stays quiet.
    pub fn receive(&mut self, socket: Socket) -> (Vec<u8>, State) {
        let mut bytes = Vec::new();
        let mut buffer = vec![0; 16 << 10];
        let mut waits = [0, QUIET].iter();
        loop {
            match self.client.read(socket, &mut buffer) {
                Ok(0) => return (bytes, State::Closed),
                Ok(count) => {
                    bytes.extend_from_slice(&buffer[..count]);
                    waits = [0, QUIET].iter();
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => match waits.next() {
                    Some(&time) => self.pass(time),
                    None => return (bytes, State::Open),
                },
                Err(_) => return (bytes, State::Reset),
            }
        }
    }

    /// On a new connection.
    pub fn ask(&mut self, request: impl AsRef<[u8]>) -> (Vec<u8>, State) {
        let socket = self.connect();
        self.send(socket, request.as_ref());
        self.receive(socket)
    }
}

/// Each of `fields` ends in CRLF.
pub fn get(target: &str, fields: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: a\r\n{fields}\r\n")
}
