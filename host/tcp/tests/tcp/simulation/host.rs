//! A stack with its driver and its users.

use shunt_tcp::{Config, Micros, Socket, Stack};

use super::network::Tally;
use super::user::User;
use crate::random::Random;
use crate::tap::Tap;

pub trait Host {
    /// Takes the packets that arrived, and returns those to send.
    fn turn(&mut self, now: Micros, packets: Vec<Vec<u8>>) -> Vec<Vec<u8>>;
    fn deadline(&mut self, now: Micros) -> Option<Micros>;
    /// Checks that all is done, once nothing more can happen.
    fn finish(&mut self, tally: &mut Tally);
}

pub struct Ours {
    stack: Stack,
    listener: Option<Socket>,
    random: Random,
    pub tap: Tap,
    pub users: Vec<User>,
    /// The chance in percent that the wire is short of room in a turn.
    pub congestion: u64,
    full_wires: u64,
}

impl Ours {
    pub fn new(
        config: Config,
        now: Micros,
        mut users: Vec<User>,
        is_server: bool,
        seed: u64,
    ) -> Self {
        let mut stack = Stack::new(config, now);
        let listener = is_server.then(|| stack.listen(users[0].local, 64).unwrap());
        for (token, user) in users.iter_mut().enumerate().filter(|_| !is_server) {
            let socket = stack.connect(user.local, user.remote).unwrap();
            stack.set_token(socket, token as u64).unwrap();
            user.socket = Some(socket);
        }
        Self {
            stack,
            listener,
            random: Random(seed),
            tap: Tap::new(1500),
            users,
            congestion: 0,
            full_wires: 0,
        }
    }

    fn accept(&mut self, listener: Socket) {
        while let Ok(socket) = self.stack.accept(listener) {
            let remote = self.stack.peer_address(socket).unwrap();
            let token = self.users.iter().position(|user| user.remote == remote).unwrap();
            let user = &mut self.users[token];
            assert!(user.socket.is_none() && user.closed_at.is_none(), "{remote} came twice");
            self.stack.set_token(socket, token as u64).unwrap();
            (user.socket, user.is_writable) = (Some(socket), true);
        }
    }

    fn take_events(&mut self) {
        while let Some(event) = self.stack.next_event() {
            if Some(event.socket) == self.listener {
                self.accept(event.socket);
                continue;
            }
            let user = &mut self.users[event.token as usize];
            assert_eq!(user.socket, Some(event.socket));
            assert!(
                !event.failed,
                "{} failed: {:?}",
                user.local,
                self.stack.write(event.socket, b"?")
            );
            user.is_readable |= event.readable;
            user.is_writable |= event.writable;
        }
    }
}

impl Host for Ours {
    fn turn(&mut self, now: Micros, packets: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        let is_short = self.random.percent(self.congestion);
        self.tap.room = if is_short { self.random.within(0..=3) as usize } else { usize::MAX };
        self.stack.advance(now);
        for packet in packets {
            self.stack.receive(&mut self.tap, &packet, true);
        }
        self.take_events();
        for user in &mut self.users {
            user.act(&mut self.stack, &mut self.random);
        }
        self.stack.flush(&mut self.tap);
        self.full_wires += u64::from(self.tap.room == 0);
        std::mem::take(&mut self.tap.sent)
    }

    fn deadline(&mut self, now: Micros) -> Option<Micros> {
        let pauses = self.users.iter().filter_map(|user| user.paused_until);
        pauses.chain(self.stack.next_deadline()).chain(self.stack.has_events().then_some(now)).min()
    }

    fn finish(&mut self, tally: &mut Tally) {
        for User { local, remote, closed_at, outgoing, incoming, .. } in &self.users {
            let (unwritten, unread) = (outgoing.len(), incoming.len());
            assert!(
                closed_at.is_some(),
                "{local} to {remote} stalls: {unwritten} to write, {unread} to read"
            );
        }
        let stats = self.stack.stats();
        assert_eq!((stats.connections, stats.buffered_bytes), (0, 0), "something is left");
        let opened = self.users.iter().filter(|_| self.listener.is_none());
        self.tap.released.sort();
        assert_eq!(self.tap.released, opened.map(|user| user.local).collect::<Vec<_>>());
        tally.add("retransmissions", stats.retransmitted);
        tally.add("timeouts", stats.timeouts);
        tally.add("bad segments", stats.bad_segments);
        tally.add("full wires", self.full_wires);
    }
}
