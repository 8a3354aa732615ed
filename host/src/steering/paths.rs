//! Asks Linux for the routes and neighbours of what a server sends.

use std::io;
use std::net::IpAddr;

use crate::introspect::addresses;
use crate::netlink::headers::{Ndmsg, Rtmsg};
use crate::netlink::{Request, Socket, Value};
use crate::{Doing, Family, Result};

const NDA_FLAGS_EXT: u16 = 15;
const RTAX_MTU: u16 = 2;
const NUD_USABLE: u16 = libc::NUD_PERMANENT
    | libc::NUD_NOARP
    | libc::NUD_REACHABLE
    | libc::NUD_STALE
    | libc::NUD_DELAY
    | libc::NUD_PROBE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    pub source: Option<IpAddr>,
    pub hop: IpAddr,
    /// Its own, or one that Linux has learnt.
    pub mtu: Option<u32>,
}

pub struct Paths {
    socket: Socket,
    ifindex: u32,
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(four) => four.octets().into(),
        IpAddr::V6(six) => six.octets().into(),
    }
}

impl Paths {
    pub fn open(ifindex: u32) -> Result<Self> {
        Ok(Self { socket: Socket::route().doing("open netlink")?, ifindex })
    }

    /// Without the link-local ones.
    pub fn addresses(&mut self) -> Result<Vec<IpAddr>> {
        addresses::of_link(&mut self.socket, self.ifindex).doing("read the addresses")
    }

    pub(super) fn is_local(&mut self, address: IpAddr) -> bool {
        let request = self.lookup(None, address);
        let kind =
            self.socket.get(&request, |message| Ok(message.payload.split::<Rtmsg>()?.0.kind));
        kind.is_ok_and(|kind| kind == libc::RTN_LOCAL)
    }

    fn lookup(&self, local: Option<IpAddr>, remote: IpAddr) -> Request {
        let bits = 8 * octets(remote).len() as u8;
        let header = Rtmsg {
            family: Family::of(remote).code(),
            destination_length: bits,
            source_length: local.map_or(0, |_| bits),
            ..Default::default()
        };
        let mut request =
            Request::new(libc::RTM_GETROUTE, header).bytes(libc::RTA_DST, &octets(remote));
        if let Some(local) = local {
            request = request.bytes(libc::RTA_SRC, &octets(local));
        }
        if matches!(remote, IpAddr::V6(six) if six.is_unicast_link_local()) {
            request = request.number(libc::RTA_OIF, self.ifindex);
        }
        request
    }

    /// `None` unless it is unicast, and leaves by our interface.
    pub fn route(&mut self, local: Option<IpAddr>, remote: IpAddr) -> Option<Route> {
        let request = self.lookup(local, remote);
        let found = self.socket.get(&request, |message| {
            let (header, attributes) = message.payload.split::<Rtmsg>()?;
            let address = |kind| attributes.get(kind).and_then(Value::address);
            // A gateway of the other family comes after its 16-bit family.
            let via = || Value(attributes.get(libc::RTA_VIA)?.0.get(2..)?).address();
            let route = Route {
                source: local.or(address(libc::RTA_PREFSRC)),
                hop: address(libc::RTA_GATEWAY).or_else(via).unwrap_or(remote),
                mtu: attributes.nested(libc::RTA_METRICS)?.number(RTAX_MTU).filter(|&mtu| mtu != 0),
            };
            let is_plain =
                header.kind == libc::RTN_UNICAST && attributes.get(libc::RTA_ENCAP).is_none();
            Ok((is_plain && attributes.number(libc::RTA_OIF) == Some(self.ifindex))
                .then_some(route))
        });
        found.ok()?
    }

    /// Has Linux resolve or confirm the neighbour where it needs that, as a packet of its own would.
    pub fn neighbour(&mut self, hop: IpAddr) -> Option<[u8; 6]> {
        let header =
            Ndmsg { family: Family::of(hop).code(), ifindex: self.ifindex, ..Default::default() };
        let request =
            |kind, header: Ndmsg| Request::new(kind, header).bytes(libc::NDA_DST, &octets(hop));
        let known = self.socket.get(&request(libc::RTM_GETNEIGH, header), |message| {
            let (found, attributes) = message.payload.split::<Ndmsg>()?;
            let is_kept = found.flags & libc::NTF_EXT_LEARNED != 0
                || attributes.number(NDA_FLAGS_EXT).unwrap_or(0u32) != 0;
            io::Result::Ok((found, attributes.number(libc::NDA_LLADDR), is_kept))
        });
        let (found, address, is_kept) = known.unwrap_or((header, None, false));
        // The request would take the flags of an entry that someone else looks after.
        if found.state & (NUD_USABLE | libc::NUD_INCOMPLETE) & !libc::NUD_STALE == 0 && !is_kept {
            let usage = request(libc::RTM_NEWNEIGH, Ndmsg { flags: libc::NTF_USE, ..header });
            // A full table refuses it, and then the packets wait in vain, as Linux's own would.
            let _ = self.socket.execute(&usage.flags(libc::NLM_F_CREATE as u16));
        }
        address.filter(|_| found.state & NUD_USABLE != 0)
    }
}
