//! What the daemon does for the conntrack stage: tells it Linux's timeouts, and has Linux stop
//! checking the window of the TCP connections that it asks for.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::net::netlink::NETFILTER;
use shunt_helpers::abi::{
    TCP_BE_LIBERAL, TCP_PROGRESS_NOTES, address, connection_timeouts, handover,
};
use shunt_loader::{Maps, Ring, Table};

use crate::error::Doing;
use crate::firewall::key;
use crate::netlink::headers::Nfgenmsg;
use crate::netlink::{Request, Socket};
use crate::{Family, Result};

const IPCTNL_MSG_CT_NEW: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_IP: u16 = 1;
const CTA_TUPLE_PROTO: u16 = 2;
/// The destination's follows each.
const CTA_IP_V4_SRC: u16 = 1;
const CTA_IP_V6_SRC: u16 = 3;
const CTA_PROTO_NUM: u16 = 1;
const CTA_PROTO_SRC_PORT: u16 = 2;
const CTA_PROTO_DST_PORT: u16 = 3;
const CTA_PROTOINFO: u16 = 4;
const CTA_PROTOINFO_TCP: u16 = 1;
const CTA_PROTOINFO_TCP_FLAGS_ORIGINAL: u16 = 4;
const CTA_PROTOINFO_TCP_FLAGS_REPLY: u16 = 5;

/// More than the ring holds.
const MOST_AT_ONCE: usize = 8192;
const IN_A_DATAGRAM: usize = 256;
/// Twenty days, which fit 31 bits of jiffies and 32 of milliseconds.
const LONGEST_TIMEOUT: u32 = 20 * 86_400;

pub struct Connections {
    timeouts: Table<u32, connection_timeouts>,
    requests: Ring<handover>,
    socket: Option<Socket>,
}

impl Connections {
    pub fn open(maps: &Maps) -> Result<Self> {
        Ok(Self {
            timeouts: maps.table("ct_timeouts")?,
            requests: maps.ring("handovers")?,
            socket: Socket::optional(NETFILTER).doing("open netlink")?,
        })
    }

    pub fn set_timeouts(&self, seconds: [u32; 3]) -> Result<()> {
        let [tcp_established, udp, udp_stream] =
            seconds.map(|seconds| seconds.min(LONGEST_TIMEOUT));
        Ok(self.timeouts.set(&0, &connection_timeouts { tcp_established, udp, udp_stream })?)
    }

    /// Answers the requests that wait. A connection that is refused just stays with Linux.
    pub fn hand_over(&mut self) -> Result<()> {
        let waiting = self.requests.take(MOST_AT_ONCE);
        let Some(socket) = &mut self.socket else { return Ok(()) };
        let send = |batch: &[handover]| -> io::Result<()> {
            let messages: Vec<Request> = batch.iter().filter_map(message).collect();
            socket.send(&Vec::from_iter(&messages), 0)?;
            socket.drain(|_| Ok(())).map(drop)
        };
        waiting.chunks(IN_A_DATAGRAM).try_for_each(send).doing("update conntrack")
    }
}

/// Readable while requests wait.
impl AsFd for Connections {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.requests.as_fd()
    }
}

fn message(request: &handover) -> Option<Request> {
    let family = Family::from_code(request.source.family as u8)?;
    let first = if family == Family::Ipv4 { CTA_IP_V4_SRC } else { CTA_IP_V6_SRC };
    let bytes = |address: &address| {
        bytemuck::bytes_of(&address.words)[..key::address_size(family)].to_vec()
    };
    let addresses = |ip: Request| {
        ip.bytes(first, &bytes(&request.source)).bytes(first + 1, &bytes(&request.destination))
    };
    let ports = |transport: Request| {
        transport
            .number(CTA_PROTO_NUM, libc::IPPROTO_TCP as u8)
            .number(CTA_PROTO_SRC_PORT, request.source_port)
            .number(CTA_PROTO_DST_PORT, request.destination_port)
    };
    let value_and_mask = [TCP_BE_LIBERAL as u8, (TCP_BE_LIBERAL | TCP_PROGRESS_NOTES) as u8];
    let flags = |tcp: Request| {
        tcp.number(CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, value_and_mask)
            .number(CTA_PROTOINFO_TCP_FLAGS_REPLY, value_and_mask)
    };
    // Without NLM_F_CREATE this changes an entry, which it finds by either of its tuples.
    let message =
        Request::new(IPCTNL_MSG_CT_NEW, Nfgenmsg { family: family.code(), ..Default::default() })
            .nested(CTA_TUPLE_ORIG, |tuple| {
                tuple.nested(CTA_TUPLE_IP, addresses).nested(CTA_TUPLE_PROTO, ports)
            })
            .nested(CTA_PROTOINFO, |info| info.nested(CTA_PROTOINFO_TCP, flags));
    Some(message)
}
