//! A wire that keeps what is sent, and checks that it is well-formed.

use std::net::{IpAddr, SocketAddr};

use shunt_tcp::Wire;

use crate::packet::Segment;

pub struct Tap {
    pub mtu: Option<u16>,
    /// How many more packets it takes.
    pub room: usize,
    pub sent: Vec<Vec<u8>>,
    pub released: Vec<SocketAddr>,
}

impl Tap {
    pub fn new(mtu: u16) -> Self {
        Self { mtu: Some(mtu), room: usize::MAX, sent: Vec::new(), released: Vec::new() }
    }
}

impl Wire for Tap {
    fn mtu(&mut self, _: IpAddr, _: IpAddr) -> Option<u16> {
        self.mtu
    }

    fn send(
        &mut self,
        local: IpAddr,
        remote: IpAddr,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        if self.room == 0 {
            return false;
        }
        self.room -= 1;
        assert!(self.mtu.is_none_or(|mtu| length <= mtu.into()), "{length} bytes exceed the MTU");
        let mut packet = vec![0xdb; length];
        fill(&mut packet);
        let segment = Segment::parse_strictly(&packet);
        assert_eq!((segment.from.ip(), segment.to.ip()), (local, remote));
        self.sent.push(packet);
        true
    }

    fn release(&mut self, local: SocketAddr) {
        self.released.push(local);
    }
}
