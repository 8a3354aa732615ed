//! Finds out whether `bpf_fib_lookup` spreads IPv4 flows over next hops.
//!
//! The helper takes the output path's `fib_select_path()`. Where that prefers the next hop which
//! owns the source address, it can give every forwarded flow the last one.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::{fs, thread};

use netlink_packet_core::NLM_F_CREATE;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::survey::Surveyor;
use crate::error::Doing;
use crate::netlink::headers::{Ifinfomsg, Rtmsg, Rtnexthop};
use crate::netlink::{Request, Socket};
use crate::{Family, Result};

const LOOPBACK: u32 = 1;
const RTNH_F_ONLINK: u8 = 4;
const GATEWAYS: [Ipv4Addr; 2] = [Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::new(192, 0, 2, 2)];
const DESTINATION: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);

/// Tries it in a namespace of its own. Where that cannot be done, the answer is the safe one.
pub fn helper_skews_multipath(surveyor: &Surveyor) -> bool {
    let chosen = thread::scope(|scope| scope.spawn(|| chosen_gateways(surveyor)).join());
    !matches!(chosen, Ok(Ok(chosen)) if chosen == BTreeSet::from(GATEWAYS))
}

fn chosen_gateways(surveyor: &Surveyor) -> Result<BTreeSet<Ipv4Addr>> {
    // SAFETY: this unshares no descriptor table, only the network of a thread that then ends.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.doing("make a namespace")?;
    fs::write("/proc/sys/net/ipv4/conf/lo/forwarding", "1").doing("turn forwarding on")?;

    let up = libc::IFF_UP as u32;
    let link = Ifinfomsg { ifindex: LOOPBACK, flags: up, change: up, ..Default::default() };
    let route = Rtmsg {
        family: Family::Ipv4.code(),
        table: libc::RT_TABLE_MAIN,
        kind: libc::RTN_UNICAST,
        ..Default::default()
    };
    let hops = GATEWAYS.map(|gateway| {
        let hop = Rtnexthop { length: 16, flags: RTNH_F_ONLINK, hops: 0, ifindex: LOOPBACK };
        Request::new(0, hop).bytes(libc::RTA_GATEWAY, &gateway.octets()).payload().to_vec()
    });
    let add_route = Request::new(libc::RTM_NEWROUTE, route)
        .flags(NLM_F_CREATE)
        .bytes(libc::RTA_MULTIPATH, &hops.concat());
    let mut socket = Socket::route().doing("open netlink")?;
    socket.execute(&Request::new(libc::RTM_SETLINK, link)).doing("bring lo up")?;
    socket.execute(&add_route).doing("add a route")?;

    (1..=64).map(|host| surveyor.gateway(Ipv4Addr::new(203, 0, 113, host), DESTINATION)).collect()
}
