//! What rtnetlink says about a link.

use std::io;

use super::layer_message;
use crate::PerFamily;
use crate::netlink::headers::Ifinfomsg;
use crate::netlink::{Attributes, Message, Request, Socket, errno};
use crate::snapshot::{Conf, Link, Peer};

const IFLA_XDP_DRV_PROG_ID: u16 = 5;
const IFLA_XDP_SKB_PROG_ID: u16 = 6;
const IFLA_XDP_HW_PROG_ID: u16 = 7;
const IFLA_INET_CONF: u16 = 1;
const IFLA_INET6_CONF: u16 = 2;

/// Places in the two arrays of sysctls; IPv4's are one less than its `IPV4_DEVCONF_` numbers.
const IPV4_FORWARDING: usize = 0;
const IPV4_ACCEPT_REDIRECTS: usize = 3;
const IPV4_SEND_REDIRECTS: usize = 5;
const IPV4_RP_FILTER: usize = 7;
const IPV4_ACCEPT_LOCAL: usize = 22;
const IPV4_IGNORE_LINKDOWN: usize = 28;
const IPV6_FORWARDING: usize = 0;
const IPV6_MTU: usize = 2;
const IPV6_ACCEPT_RA: usize = 3;
const IPV6_ACCEPT_REDIRECTS: usize = 4;
const IPV6_DISABLED: usize = 26;
const IPV6_IGNORE_LINKDOWN: usize = 39;

pub struct LinkMessage {
    pub link: Link,
    pub native_program: Option<u32>,
    pub generic_program: Option<u32>,
    pub offloaded_program: Option<u32>,
    /// The ifindex of the lower device or peer, and its namespace unless that is ours.
    parent: Option<(u32, Option<i32>)>,
}

fn request(ifindex: u32) -> Request {
    Request::new(libc::RTM_GETLINK, Ifinfomsg { ifindex, ..Default::default() })
        .number(libc::IFLA_EXT_MASK, libc::RTEXT_FILTER_SKIP_STATS)
}

pub fn dump(socket: &mut Socket) -> io::Result<Vec<LinkMessage>> {
    let mut links = socket.dump(&request(0), |message| decode(message).map(Some))?;
    links.sort_by_key(|message| message.link.ifindex);
    Ok(links)
}

pub fn get(socket: &mut Socket, ifindex: u32) -> io::Result<LinkMessage> {
    socket.get(&request(ifindex), decode)
}

impl LinkMessage {
    /// The far end of a veth, or `None` if it is going away.
    pub fn peer(&self, socket: &mut Socket) -> io::Result<Option<Peer>> {
        let Some((ifindex, namespace)) = self.parent else { return Ok(None) };
        let mut request = request(ifindex);
        if let Some(id) = namespace {
            request = request.number(libc::IFLA_TARGET_NETNSID, id);
        }
        match socket.get(&request, decode) {
            Ok(far) => Ok(Some(Peer {
                same_namespace: namespace.is_none(),
                mtu: far.link.mtu,
                runs_xdp: far.native_program.is_some(),
                mac: far.link.mac,
            })),
            Err(error) if matches!(errno(&error), Some(libc::ENODEV | libc::EINVAL)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn decode(message: Message<'_>) -> io::Result<LinkMessage> {
    let (header, attributes) = message.payload.split::<Ifinfomsg>()?;
    let has = |flag: libc::c_int| header.flags & flag as u32 != 0;
    let mtu = attributes.number(libc::IFLA_MTU).unwrap_or(0);
    let xdp = attributes.nested(libc::IFLA_XDP)?;
    let info = attributes.nested(libc::IFLA_LINKINFO)?;
    let namespace = attributes.number(libc::IFLA_LINK_NETNSID);
    let lower = attributes.number(libc::IFLA_LINK).filter(|_| namespace.is_none());
    let link = Link {
        ifindex: header.ifindex,
        name: attributes.text(libc::IFLA_IFNAME).unwrap_or_default(),
        raw_name: attributes.get(libc::IFLA_IFNAME).unwrap_or_default().padded_name(),
        kind: info.text(libc::IFLA_INFO_KIND),
        layer: layer_message::layer(info, lower, namespace.is_none())?,
        member: layer_message::member(info)?,
        promiscuous: attributes.number::<u32>(libc::IFLA_PROMISCUITY).unwrap_or(0) != 0,
        in_switch: attributes.get(libc::IFLA_PHYS_SWITCH_ID).is_some(),
        mac: attributes
            .number(libc::IFLA_ADDRESS)
            .filter(|_| header.link_type == libc::ARPHRD_ETHER),
        mtu,
        up: has(libc::IFF_UP),
        running: has(libc::IFF_RUNNING),
        uses_arp: !has(libc::IFF_NOARP | libc::IFF_POINTOPOINT),
        master: attributes.number(libc::IFLA_MASTER),
        conf: decode_conf(attributes.nested(libc::IFLA_AF_SPEC)?, mtu)?,
        ..Default::default()
    };
    Ok(LinkMessage {
        link,
        native_program: xdp.number(IFLA_XDP_DRV_PROG_ID),
        offloaded_program: xdp.number(IFLA_XDP_HW_PROG_ID),
        generic_program: xdp.number(IFLA_XDP_SKB_PROG_ID),
        parent: attributes.number(libc::IFLA_LINK).map(|ifindex| (ifindex, namespace)),
    })
}

fn decode_conf(families: Attributes<'_>, mtu: u32) -> io::Result<PerFamily<Option<Conf>>> {
    let ipv4 = families.nested(libc::AF_INET as u16)?.number::<[u32; 29]>(IFLA_INET_CONF);
    let ipv6 = families.nested(libc::AF_INET6 as u16)?.number::<[u32; 40]>(IFLA_INET6_CONF);
    Ok(PerFamily {
        ipv4: ipv4.map(|values| Conf {
            forwarding: values[IPV4_FORWARDING] != 0,
            mtu,
            rp_filter: values[IPV4_RP_FILTER],
            accept_local: values[IPV4_ACCEPT_LOCAL] != 0,
            send_redirects: values[IPV4_SEND_REDIRECTS] != 0,
            accept_redirects: values[IPV4_ACCEPT_REDIRECTS] != 0,
            accepts_advertisements: false,
            skips_dead_links: values[IPV4_IGNORE_LINKDOWN] != 0,
        }),
        ipv6: ipv6.filter(|values| values[IPV6_DISABLED] == 0).map(|values| Conf {
            forwarding: values[IPV6_FORWARDING] != 0,
            mtu: values[IPV6_MTU],
            rp_filter: 0,
            accept_local: true,
            send_redirects: true,
            accept_redirects: values[IPV6_ACCEPT_REDIRECTS] != 0,
            skips_dead_links: values[IPV6_IGNORE_LINKDOWN] != 0,
            // ipv6_accept_ra()
            accepts_advertisements: if values[IPV6_FORWARDING] != 0 {
                values[IPV6_ACCEPT_RA] == 2
            } else {
                values[IPV6_ACCEPT_RA] != 0
            },
        }),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::netlink::arbitrary::{attributes, framed};

    const KINDS: [&str; 4] = ["bridge", "vlan", "vxlan", "veth"];

    proptest! {
        #[test]
        fn a_link_with_any_details_keeps_its_kind_or_is_refused(
            kind in prop::sample::select(&KINDS),
            details in attributes(50, &KINDS),
            cut in prop_oneof![3 => Just(0), 1 => 0..40usize],
        ) {
            let details = &details[..details.len().saturating_sub(cut)];
            let info = framed([(1, kind.as_bytes()), (2, details), (4, b"bridge"), (5, details)]);
            let request = Request::new(0, Ifinfomsg::default()).bytes(libc::IFLA_LINKINFO, &info);
            match decode(Message::of(&request)) {
                Ok(message) => prop_assert_eq!(message.link.kind.as_deref(), Some(kind)),
                Err(error) => prop_assert!(cut > 0, "{error}"),
            }
        }
    }
}
