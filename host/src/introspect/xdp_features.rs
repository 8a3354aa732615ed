//! What each driver says that it can do with XDP, from the `netdev` netlink family.

use std::collections::BTreeMap;
use std::io;

use rustix::net::netlink::GENERIC;

use crate::netlink::headers::Genlmsghdr;
use crate::netlink::{Request, Socket, generic};
use crate::snapshot::XdpFeatures;

const NETDEV_CMD_DEV_GET: u8 = 1;
const NETDEV_A_DEV_IFINDEX: u16 = 1;
const NETDEV_A_DEV_XDP_FEATURES: u16 = 3;
const NETDEV_XDP_ACT_BASIC: u64 = 1;
const NETDEV_XDP_ACT_REDIRECT: u64 = 2;
const NETDEV_XDP_ACT_NDO_XMIT: u64 = 4;
const NETDEV_XDP_ACT_HW_OFFLOAD: u64 = 16;

pub struct XdpFeatureReader {
    socket: Socket,
    family: generic::GenericFamily,
}

impl XdpFeatureReader {
    /// `None` on a kernel without the family.
    pub fn open() -> io::Result<Option<Self>> {
        let Some(mut socket) = Socket::optional(GENERIC)? else { return Ok(None) };
        Ok(generic::resolve(&mut socket, "netdev", "mgmt")?.map(|family| Self { socket, family }))
    }

    /// The multicast group that announces changes.
    pub fn group(&self) -> Option<u32> {
        self.family.group
    }

    pub fn read(&mut self) -> io::Result<BTreeMap<u32, XdpFeatures>> {
        let header = Genlmsghdr { command: NETDEV_CMD_DEV_GET, version: 1, reserved: 0 };
        let devices = self.socket.dump(&Request::new(self.family.id, header), |message| {
            let (_, attributes) = message.payload.split::<Genlmsghdr>()?;
            let bits: u64 = attributes.number(NETDEV_A_DEV_XDP_FEATURES).unwrap_or(0);
            let features = XdpFeatures {
                native: bits & NETDEV_XDP_ACT_BASIC != 0,
                redirects: bits & NETDEV_XDP_ACT_REDIRECT != 0,
                offloads: bits & NETDEV_XDP_ACT_HW_OFFLOAD != 0,
                redirect_target: bits & NETDEV_XDP_ACT_NDO_XMIT != 0,
            };
            Ok(attributes.number(NETDEV_A_DEV_IFINDEX).map(|ifindex| (ifindex, features)))
        })?;
        Ok(devices.into_iter().collect())
    }
}
