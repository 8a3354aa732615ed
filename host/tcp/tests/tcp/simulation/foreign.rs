//! smoltcp as the other host, with one connection.

use std::collections::VecDeque;

use shunt_tcp::Micros;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};

use super::host::Host;
use super::network::Tally;
use super::user::User;
use crate::SECOND;
use crate::packet::{ACK, RST, SYN, Segment};
use crate::random::Random;

#[derive(Default)]
struct Queues {
    arrived: VecDeque<Vec<u8>>,
    sent: Vec<Vec<u8>>,
}

struct Arrived(Vec<u8>);
struct Sending<'a>(&'a mut Vec<Vec<u8>>);

impl RxToken for Arrived {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(&self.0)
    }
}

impl TxToken for Sending<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let mut packet = vec![0; length];
        let result = fill(&mut packet);
        self.0.push(packet);
        result
    }
}

impl Device for Queues {
    type RxToken<'a> = Arrived;
    type TxToken<'a> = Sending<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Arrived, Sending<'_>)> {
        Some((Arrived(self.arrived.pop_front()?), Sending(&mut self.sent)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sending<'_>> {
        Some(Sending(&mut self.sent))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        // It puts timestamps on top of a full MSS, and drops the packet if that exceeds this.
        capabilities.max_transmission_unit = 10_000;
        capabilities
    }
}

pub struct Foreign {
    interface: Interface,
    queues: Queues,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    user: User,
    /// The last segments in each direction, and when they are next used for a nudge.
    heard: Option<Segment>,
    said: Option<Segment>,
    nudge_at: Option<Micros>,
}

fn instant(now: Micros) -> Instant {
    Instant::from_micros(now as i64)
}

fn last_plain(packets: &[Vec<u8>]) -> Option<Segment> {
    packets.iter().map(|packet| Segment::parse(packet)).rfind(|segment| !segment.has(SYN | RST))
}

impl Foreign {
    pub fn new(now: Micros, user: User, is_server: bool, random: &mut Random) -> Self {
        let mut queues = Queues::default();
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = random.next();
        let mut interface = Interface::new(config, &mut queues, instant(now));
        interface.update_ip_addrs(|all| all.push(IpCidr::new(user.local.ip().into(), 24)).unwrap());
        let mut buffer = || SocketBuffer::new(vec![0; random.pick(&[2000, 16_000, 200_000])]);
        let mut socket = Socket::new(buffer(), buffer());
        if random.percent(50) {
            socket.set_tsval_generator(Some(|| 1));
        }
        match is_server {
            true => socket.listen(user.local).unwrap(),
            false => socket.connect(interface.context(), user.remote, user.local).unwrap(),
        }
        let mut sockets = SocketSet::new(Vec::new());
        let handle = sockets.add(socket);
        Self { interface, queues, sockets, handle, user, heard: None, said: None, nudge_at: None }
    }

    /// smoltcp 0.12 sends no window probes, and some ACKs stop its retransmission timer for good.
    /// So after a silence, this probes in its name, and gives it duplicate ACKs.
    fn nudge(&mut self) {
        let (Some(heard), Some(said)) = (&self.heard, &self.said) else { return };
        let bare = |model: &Segment, seq| {
            Segment { flags: ACK, seq, payload: Vec::new(), ..model.clone() }.bytes()
        };
        self.queues.sent.push(bare(said, heard.ack.wrapping_sub(1)));
        // Only the third duplicate counts, and a change of window starts the count again.
        self.queues
            .arrived
            .push_back(bare(&Segment { window: heard.window ^ 1, ..heard.clone() }, said.ack));
        self.queues.arrived.extend(vec![bare(heard, said.ack); 4]);
    }
}

impl Host for Foreign {
    fn turn(&mut self, now: Micros, packets: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        self.heard = last_plain(&packets).or(self.heard.take());
        self.queues.arrived.extend(packets);
        if self.nudge_at.take_if(|due| *due <= now).is_some() {
            self.nudge();
        }
        self.interface.poll(instant(now), &mut self.queues, &mut self.sockets);
        let (socket, user) = (self.sockets.get_mut::<Socket>(self.handle), &mut self.user);
        while socket.can_recv() {
            let rest = socket.recv(|bytes| (bytes.len(), user.incoming.strip_prefix(&*bytes)));
            user.incoming = rest.unwrap().expect("the bytes sent");
        }
        if socket.may_send() {
            user.outgoing = &user.outgoing[socket.send_slice(user.outgoing).unwrap()..];
            if user.outgoing.is_empty() {
                socket.close();
            }
        }
        self.interface.poll(instant(now), &mut self.queues, &mut self.sockets);
        self.said = last_plain(&self.queues.sent).or(self.said.take());
        self.nudge_at =
            self.sockets.get::<Socket>(self.handle).is_active().then_some(now + 2 * SECOND);
        std::mem::take(&mut self.queues.sent)
    }

    fn deadline(&mut self, now: Micros) -> Option<Micros> {
        let due = self.interface.poll_at(instant(now), &self.sockets);
        due.map(|due| due.total_micros() as Micros).into_iter().chain(self.nudge_at).min()
    }

    fn finish(&mut self, _: &mut Tally) {
        assert_eq!((self.user.outgoing.len(), self.user.incoming.len()), (0, 0));
        assert_eq!(self.sockets.get::<Socket>(self.handle).state(), State::Closed);
    }
}
