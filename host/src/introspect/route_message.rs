//! Picks out of a route what `bpf_fib_lookup` will not report. For most routes that is nothing.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use shunt_helpers::Hop;

use crate::Family;
use crate::netlink::headers::{Rtmsg, Rtnexthop};
use crate::netlink::{Attributes, Message, Value};
use crate::snapshot::Quirk;

const RTA_NH_ID: u16 = 30;
/// The last attribute and the last metric whose effect on forwarding is known.
const RTA_DEL_REASON: u16 = 32;
const RTAX_FASTOPEN_NO_COOKIE: u16 = 17;
const RTAX_LOCK: u16 = 1;
const RTAX_MTU: u16 = 2;
const RTAX_HOPLIMIT: u16 = 10;
const RTCF_REDIRECTED: u32 = 0x4_0000;
const RTNH_F_ONLINK: u32 = 4;
const LOOPBACK: u32 = 1;

pub struct RouteMessage {
    pub family: Family,
    pub destination: IpNet,
    /// With the digest that identifies the route.
    pub quirk: Option<(u64, Quirk)>,
    /// Empty unless there are several.
    pub hops: Vec<Hop>,
    gateway: Option<IpAddr>,
}

impl RouteMessage {
    pub fn ipv4_gateways(&self) -> impl Iterator<Item = Ipv4Addr> {
        let all = self.hops.iter().filter_map(|hop| hop.address).chain(self.gateway);
        all.filter_map(|address| if let IpAddr::V4(v4) = address { Some(v4) } else { None })
    }
}

pub fn decode(message: Message<'_>) -> io::Result<Option<RouteMessage>> {
    let (header, attributes) = message.payload.split::<Rtmsg>()?;
    let Some(family) = Family::from_code(header.family) else { return Ok(None) };
    let mut address = family.unspecified();
    let mut hops = Vec::new();
    let (mut gateway, mut metrics, mut unknown) = (None, None, None);
    for (kind, value) in attributes.iter() {
        match kind {
            libc::RTA_DST => address = value.address().unwrap_or(address),
            libc::RTA_GATEWAY => gateway = value.address(),
            libc::RTA_MULTIPATH => hops = decode_hops(value)?,
            libc::RTA_METRICS => metrics = Some(value.nested()?),
            _ if kind > RTA_DEL_REASON => unknown = Some(kind),
            _ => {}
        }
    }
    let destination = IpNet::new(address, header.destination_length).unwrap_or(family.everything());

    let ipv4 = family == Family::Ipv4;
    let quirk = match header.kind {
        _ if header.flags & libc::RTM_F_CLONED != 0 => {
            (!ipv4 || header.flags & RTCF_REDIRECTED != 0).then_some(Quirk::Redirected)
        }
        libc::RTN_UNICAST if unknown.is_some() => unknown.map(Quirk::UnknownAttribute),
        libc::RTN_UNICAST
            if ipv4
                && header.scope == libc::RT_SCOPE_HOST
                && attributes.number(libc::RTA_OIF) != Some(LOOPBACK) =>
        {
            Some(Quirk::HostScope)
        }
        libc::RTN_UNICAST => metrics.and_then(|metrics| metric_quirk(family, metrics, attributes)),
        // A lookup that ends at one of these fails, as with no route.
        libc::RTN_BLACKHOLE | libc::RTN_UNREACHABLE | libc::RTN_PROHIBIT | libc::RTN_THROW => None,
        kind => ipv4.then_some(Quirk::NotUnicast { is_broadcast: kind == libc::RTN_BROADCAST }),
    };
    let quirk = quirk.map(|quirk| (digest(header, attributes), quirk));
    Ok(Some(RouteMessage { family, destination, quirk, hops, gateway }))
}

fn metric_quirk(family: Family, metrics: Attributes<'_>, route: Attributes<'_>) -> Option<Quirk> {
    if metrics.iter().any(|(kind, _)| kind > RTAX_FASTOPEN_NO_COOKIE) {
        return Some(Quirk::UnknownAttribute(libc::RTA_METRICS));
    }
    let mtu = metrics.number(RTAX_MTU).unwrap_or(0);
    let locked = metrics.number::<u32>(RTAX_LOCK).is_some_and(|locks| locks & 1 << RTAX_MTU != 0);
    let nexthop_object = route.get(RTA_NH_ID).is_some();
    let sets_ttl = family == Family::Ipv4 && metrics.get(RTAX_HOPLIMIT).is_some();
    match (mtu != 0 || locked, sets_ttl) {
        (true, true) => Some(Quirk::UnknownAttribute(libc::RTA_METRICS)),
        (true, false) => Some(Quirk::Mtu { mtu, locked, nexthop_object }),
        (false, _) => sets_ttl.then_some(Quirk::HopLimit),
    }
}

fn decode_hops(value: Value<'_>) -> io::Result<Vec<Hop>> {
    let mut hops = Vec::new();
    let mut rest = value.0;
    while let Some(entry) =
        Value(rest).read::<Rtnexthop>().and_then(|h| rest.get(..h.length.into()))
    {
        let (header, attributes) = Value(entry).split::<Rtnexthop>()?;
        // A gateway of the other family comes after its 16-bit family.
        let via = || Value(attributes.get(libc::RTA_VIA)?.0.get(2..)?).address();
        let address = attributes.get(libc::RTA_GATEWAY).and_then(Value::address).or_else(via);
        hops.push(Hop { ifindex: header.ifindex, address });
        rest = rest.get(entry.len().next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(hops)
}

/// Differs between any two routes. It may also change over a route's life, which costs a rescan.
fn digest(header: Rtmsg, attributes: Attributes<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytemuck::bytes_of(&Rtmsg { flags: header.flags & RTNH_F_ONLINK, ..header }).hash(&mut hasher);
    for (kind, value) in attributes.iter() {
        if ![libc::RTA_CACHEINFO, libc::RTA_EXPIRES, RTA_DEL_REASON].contains(&kind) {
            (kind, value.0).hash(&mut hasher);
        }
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::netlink::Request;

    fn quirk_of(build: impl FnOnce(Request) -> Request) -> Option<Quirk> {
        let header = Rtmsg { family: 2, kind: libc::RTN_UNICAST, ..Default::default() };
        let request = build(Request::new(libc::RTM_NEWROUTE, header));
        decode(Message::of(&request)).unwrap().unwrap().quirk.map(|(_, quirk)| quirk)
    }

    #[test]
    fn an_attribute_from_a_later_kernel_is_not_ignored() {
        assert_eq!(quirk_of(|route| route.number(libc::RTA_PRIORITY, 1u32)), None);
        assert_eq!(quirk_of(|route| route.number(99, 1u32)), Some(Quirk::UnknownAttribute(99)));
        assert_eq!(
            quirk_of(|route| route.nested(libc::RTA_METRICS, |metrics| metrics.number(99, 1u32))),
            Some(Quirk::UnknownAttribute(libc::RTA_METRICS))
        );
    }

    proptest::proptest! {
        #[test]
        fn a_broken_next_hop_list_gives_no_more_hops_than_it_has_room_for(bytes: Vec<u8>) {
            let hops = decode_hops(Value(&bytes)).unwrap_or_default();
            proptest::prop_assert!(hops.len() <= bytes.len() / size_of::<Rtnexthop>());
        }
    }
}
