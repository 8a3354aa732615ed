//! Follows, for a server, its interface, the firewall, and the changes that outdate its paths.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::gate::Gate;
use super::hook::Hook;
use crate::firewall::admission::Setting;
use crate::introspect::{Surveyor, addresses, link_message, rules, survey};
use crate::netlink::headers::Ndmsg;
use crate::netlink::{Drained, Socket, errno};
use crate::snapshot::Link;
use crate::{Doing, Error, Result, abi};

pub const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// An overrun only means that everything is asked for again.
const BACKLOG: libc::c_int = 1 << 20;
const GROUPS: [u32; 9] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_NEIGH,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV4_RULE,
    libc::RTNLGRP_IPV6_RULE,
    libc::RTNLGRP_NEXTHOP,
];

#[derive(Default)]
pub struct Changes {
    pub routes: bool,
    pub neighbours: bool,
    /// The interface has left the namespace.
    pub is_gone: bool,
}

pub struct Follower {
    /// Only its name, address and MTU are kept up to date.
    pub link: Link,
    pub hook: Hook,
    /// `None` if the operator has waived the check.
    pub gate: Option<Gate>,
    pub listening: Vec<SocketAddr>,
    /// Why some of those may turn clients away.
    pub doubts: Vec<String>,
    pub is_gone: bool,
    /// The next two, as in [`Setting`], must be read again.
    is_stale: bool,
    routes_by_mark: bool,
    is_elsewhere: bool,
    surveyor: Surveyor,
    socket: Socket,
    events: Socket,
    next_poll: Instant,
}

impl Follower {
    pub fn new(link: Link, hook: Hook, gate: Option<Gate>, surveyor: Surveyor) -> Result<Self> {
        let events = Socket::route()
            .and_then(|socket| socket.subscribe_with_backlog(&GROUPS, BACKLOG))
            .doing("listen to netlink")?;
        let socket = Socket::route().doing("open netlink")?;
        Ok(Self {
            link,
            hook,
            gate,
            listening: Vec::new(),
            doubts: Vec::new(),
            is_gone: false,
            is_stale: true,
            routes_by_mark: false,
            is_elsewhere: false,
            surveyor,
            socket,
            events,
            next_poll: Instant::now(),
        })
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.gate.iter().filter_map(Gate::fd).chain([self.events.as_fd()])
    }

    /// The rules for SYNs depend on where those addresses are.
    pub fn keep_listening(&mut self, stays: impl Fn(SocketAddr) -> bool) {
        let before = self.listening.len();
        self.listening.retain(|&address| stays(address));
        self.is_stale |= self.listening.len() < before;
    }

    pub fn changes(&mut self) -> Result<Changes> {
        let mut changes = Changes::default();
        let drained = self.events.drain(|message| {
            match message.kind {
                libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => {
                    changes.neighbours |= message
                        .payload
                        .read::<Ndmsg>()
                        .is_some_and(|header| header.ifindex == self.link.ifindex);
                }
                libc::RTM_NEWROUTE | libc::RTM_DELROUTE => changes.routes = true,
                _ => (changes.routes, self.is_stale) = (true, true),
            }
            Ok(())
        });
        let is_lost = drained.doing("read netlink's announcements")? == Drained::Overrun;
        self.is_stale |= is_lost;
        Ok(Changes {
            routes: changes.routes || is_lost,
            neighbours: changes.neighbours || is_lost,
            ..changes
        })
    }

    /// Returns whether packets reach the server.
    pub fn follow_link(&mut self) -> Result<bool> {
        let message = match link_message::get(&mut self.socket, self.link.ifindex) {
            Err(error) if errno(&error) == Some(libc::ENODEV) => {
                self.is_gone = true;
                return Err(Error::remediable(
                    format!("{} is gone", self.link.name),
                    "start the server again once it is back",
                ));
            }
            other => other.doing("read the interface")?,
        };
        let (link, now) = (&mut self.link, message.link);
        (link.name, link.raw_name, link.mac, link.mtu) = (now.name, now.raw_name, now.mac, now.mtu);
        self.hook.secure(&link.name, message.native_program, &self.surveyor)
    }

    /// Returns whether Linux does NAT.
    pub fn follow_firewall(&mut self, is_forced: bool) -> Result<bool> {
        let is_due = is_forced || Instant::now() >= self.next_poll;
        if is_due {
            // Short of the interval, so that no wake-up comes just too early.
            self.next_poll = Instant::now() + POLL_INTERVAL * 3 / 4;
        }
        let survey = self.surveyor.namespace()?;
        let translates = survey::translates(&survey);
        let Some(gate) = &mut self.gate else { return Ok(translates) };
        if is_forced || std::mem::take(&mut self.is_stale) {
            let own = addresses::of_link(&mut self.socket, self.link.ifindex)
                .doing("read the addresses")?;
            let is_own = |ip| {
                own.contains(&ip) || matches!(ip, IpAddr::V6(six) if six.is_unicast_link_local())
            };
            self.is_elsewhere = !self.listening.iter().all(|address| is_own(address.ip()));
            self.routes_by_mark = rules::read(&mut self.socket)
                .doing("read the rules")?
                .iter()
                .any(|rule| rule.matches_mark);
        }
        self.link.netfilter_ingress =
            self.surveyor.device(self.link.ifindex)? & abi::DEVICE_NETFILTER_INGRESS != 0;
        let setting = Setting {
            link: self.link.clone(),
            routes_by_mark: self.routes_by_mark,
            is_elsewhere: self.is_elsewhere,
            has_ipsec: survey.ipsec_inbound != 0,
        };
        if gate.follow(&self.surveyor, &survey, setting, is_due.then_some(is_forced))? {
            let doubt = |&address| {
                Some(format!("{address} may turn clients away: {}", gate.why_unjudged(address)?))
            };
            self.doubts = self.listening.iter().filter_map(doubt).collect();
        }
        Ok(translates)
    }
}
