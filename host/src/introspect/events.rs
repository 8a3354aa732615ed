//! The sockets on which the kernel announces changes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::net::netlink::{GENERIC, XFRM};

use super::ipsec::{XFRMNLGRP_EXPIRE, XFRMNLGRP_POLICY};
use crate::netlink::{Drained, Socket};

pub struct Events {
    /// Apart from the rest, so that only a flood of routes can cost a scan of the table.
    pub routes: Socket,
    pub configuration: Socket,

    pub ipsec: Option<Socket>,
    pub xdp_features: Option<Socket>,
}

impl Events {
    pub fn subscribe(xdp_feature_group: Option<u32>) -> io::Result<Self> {
        let optional = |protocol, groups: &[u32]| {
            Socket::optional(protocol)?.map(|socket| socket.subscribe(groups)).transpose()
        };
        Ok(Self {
            routes: Socket::route()?
                .subscribe(&[libc::RTNLGRP_IPV4_ROUTE, libc::RTNLGRP_IPV6_ROUTE])?,
            configuration: Socket::route()?.subscribe(&[
                libc::RTNLGRP_LINK,
                libc::RTNLGRP_NEIGH,
                libc::RTNLGRP_TC,
                libc::RTNLGRP_IPV4_IFADDR,
                libc::RTNLGRP_IPV6_IFADDR,
                libc::RTNLGRP_IPV4_RULE,
                libc::RTNLGRP_IPV6_RULE,
                libc::RTNLGRP_IPV4_NETCONF,
                libc::RTNLGRP_IPV6_NETCONF,
                libc::RTNLGRP_NEXTHOP,
                super::vlans::RTNLGRP_BRVLAN,
            ])?,
            ipsec: optional(XFRM, &[XFRMNLGRP_POLICY, XFRMNLGRP_EXPIRE])?,
            xdp_features: optional(GENERIC, xdp_feature_group.as_slice())?,
        })
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let optional = [&self.ipsec, &self.xdp_features].into_iter().flatten();
        [&self.routes, &self.configuration].into_iter().chain(optional).map(Socket::as_fd)
    }
}

/// Empties a socket whose messages all mean "read it again", and returns whether it had any.
pub fn announced(socket: &mut Option<Socket>) -> io::Result<bool> {
    let Some(socket) = socket else { return Ok(false) };
    let mut any = false;
    let drained = socket.drain(|_| {
        any = true;
        Ok(())
    })?;
    Ok(any || drained != Drained::All)
}
