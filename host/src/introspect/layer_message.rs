//! The attributes that are particular to a bridge, its ports, a VLAN device or a VXLAN device.

use std::io;

use crate::PerFamily;
use crate::netlink::{Attributes, Value};
use crate::snapshot::{Bridge, Layer, Member, Vlan, Vxlan};

const BR_FORWARD_DELAY: u16 = 1;
const BR_AGEING_TIME: u16 = 4;
const BR_STP_STATE: u16 = 5;
const BR_VLAN_FILTERING: u16 = 7;
const BR_VLAN_PROTOCOL: u16 = 8;
const BR_NF_CALL_IPTABLES: u16 = 36;
const BR_NF_CALL_IP6TABLES: u16 = 37;
const BR_MULTI_BOOLOPT: u16 = 46;
const BR_LAST_KNOWN: u16 = 49;
/// These bear on link-local learning and on multicast.
const HARMLESS_OPTIONS: u32 = 0b1011;
const MULTIPLE_SPANNING_TREES: u32 = 0b100;

const BRPORT_STATE: u16 = 1;
const BRPORT_MODE: u16 = 4;
const BRPORT_LEARNING: u16 = 8;
const BRPORT_VLAN_TUNNEL: u16 = 29;
const BRPORT_ISOLATED: u16 = 33;
const BRPORT_LOCKED: u16 = 39;
const BRPORT_LAST_KNOWN: u16 = 44;
pub const BR_STATE_FORWARDING: u8 = 3;

const VLAN_ID: u16 = 1;
const VLAN_FLAGS: u16 = 2;
const VLAN_EGRESS_QOS: u16 = 3;
const VLAN_INGRESS_QOS: u16 = 4;
const VLAN_PROTOCOL: u16 = 5;
const VLAN_REORDER_HDR: u32 = 1;

const VXLAN_ID: u16 = 1;
const VXLAN_LOCAL: u16 = 4;
const VXLAN_TTL: u16 = 5;
const VXLAN_PORT_RANGE: u16 = 10;
const VXLAN_PORT: u16 = 15;
const VXLAN_UDP_CSUM: u16 = 18;
const VXLAN_GBP: u16 = 23;
const VXLAN_COLLECT_METADATA: u16 = 25;
const VXLAN_LAST_KNOWN: u16 = 32;
/// A mask for the header's bits that must be 0. The fast path takes no header with any set.
const VXLAN_RESERVED_BITS: u16 = 33;
/// Settings that change a known station's packets, by their names in `ip link`.
const VXLAN_OPTIONS: [(u16, &str); 9] = [
    (6, "tos"),
    (7, "learning"),
    (11, "proxy"),
    (12, "rsc"),
    (21, "remcsumtx"),
    (22, "remcsumrx"),
    (28, "ttl inherit"),
    (29, "df"),
    (30, "vnifilter"),
];

/// `lower` is `None` if it is in another namespace; `at_home` is false if anything of the link is.
pub fn layer(info: Attributes<'_>, lower: Option<u32>, at_home: bool) -> io::Result<Layer> {
    let data = || info.nested(libc::IFLA_INFO_DATA);
    Ok(match info.text(libc::IFLA_INFO_KIND).as_deref() {
        Some("bridge") => Layer::Bridge(bridge(data()?)),
        Some("vlan") => Layer::Vlan(vlan(data()?, lower)),
        Some("vxlan") => Layer::Vxlan(vxlan(data()?, at_home)),
        _ => Layer::Other,
    })
}

pub fn member(info: Attributes<'_>) -> io::Result<Option<Member>> {
    if info.text(libc::IFLA_INFO_SLAVE_KIND).as_deref() != Some("bridge") {
        return Ok(None);
    }
    let data = info.nested(libc::IFLA_INFO_SLAVE_DATA)?;
    let tunnels = is_on(data, BRPORT_VLAN_TUNNEL).then(|| "maps VLANs to tunnels".into());
    Ok(Some(Member {
        forwards: data.number(BRPORT_STATE) == Some(BR_STATE_FORWARDING),
        learns: is_on(data, BRPORT_LEARNING),
        locked: is_on(data, BRPORT_LOCKED),
        hairpin: is_on(data, BRPORT_MODE),
        isolated: is_on(data, BRPORT_ISOLATED),
        unhandled: tunnels.or_else(|| unknown(data, |kind| kind > BRPORT_LAST_KNOWN)),
    }))
}

/// An attribute without a value is a flag.
fn is_set(Value(bytes): Value<'_>) -> bool {
    bytes.is_empty() || bytes.iter().any(|&byte| byte != 0)
}

fn is_on(data: Attributes<'_>, kind: u16) -> bool {
    data.get(kind).is_some_and(is_set)
}

/// A new setting is 0 where the kernel behaves as it did before.
fn unknown(data: Attributes<'_>, is_new: impl Fn(u16) -> bool) -> Option<String> {
    let (kind, _) = data.iter().find(|&(kind, value)| is_new(kind) && is_set(value))?;
    Some(format!("has attribute {kind}, which is not handled"))
}

fn is_8021q(data: Attributes<'_>, kind: u16) -> bool {
    data.number(kind) == Some((libc::ETH_P_8021Q as u16).to_be())
}

fn bridge(data: Attributes<'_>) -> Bridge {
    let number = |kind| data.number::<u32>(kind).unwrap_or(0);
    let filters_vlans = is_on(data, BR_VLAN_FILTERING);
    let unhandled = match number(BR_MULTI_BOOLOPT) & !HARMLESS_OPTIONS {
        _ if filters_vlans && !is_8021q(data, BR_VLAN_PROTOCOL) => {
            Some("filters 802.1ad tags".into())
        }
        0 => unknown(data, |kind| kind > BR_LAST_KNOWN),
        MULTIPLE_SPANNING_TREES => Some("has multiple spanning trees".into()),
        options => Some(format!("has the options {options:#x}, which are not handled")),
    };
    // A topology change shortens it to the forward delay, unannounced.
    let shortened = if is_on(data, BR_STP_STATE) { number(BR_FORWARD_DELAY) } else { u32::MAX };
    Bridge {
        filters_vlans,
        hold_time: number(BR_AGEING_TIME).min(shortened),
        calls: PerFamily {
            ipv4: is_on(data, BR_NF_CALL_IPTABLES),
            ipv6: is_on(data, BR_NF_CALL_IP6TABLES),
        },
        unhandled,
    }
}

fn vlan(data: Attributes<'_>, lower: Option<u32>) -> Vlan {
    let id = data.number(VLAN_ID).unwrap_or(0);
    let unhandled = if !is_8021q(data, VLAN_PROTOCOL) {
        Some("has 802.1ad tags".into())
    } else if lower.is_none() {
        Some("lies on a device in another namespace".into())
    } else if id == 0 {
        Some("is VLAN 0".into())
    } else if data.number::<u32>(VLAN_FLAGS).unwrap_or(0) & VLAN_REORDER_HDR == 0 {
        Some("has reorder_hdr off".into())
    } else if is_on(data, VLAN_EGRESS_QOS) || is_on(data, VLAN_INGRESS_QOS) {
        Some("maps priorities".into())
    } else {
        unknown(data, |kind| kind > VLAN_PROTOCOL)
    };
    Vlan { lower: lower.filter(|_| is_8021q(data, VLAN_PROTOCOL)), id, unhandled }
}

fn vxlan(data: Attributes<'_>, at_home: bool) -> Vxlan {
    let option = VXLAN_OPTIONS.iter().find(|option| is_on(data, option.0));
    let unhandled = option
        .map(|(_, name)| format!("has the option {name}"))
        .or((!at_home).then(|| "has its socket in another namespace".into()))
        .or_else(|| unknown(data, |kind| kind > VXLAN_LAST_KNOWN && kind != VXLAN_RESERVED_BITS));
    Vxlan {
        vni: data.number(VXLAN_ID).unwrap_or(0),
        port: data.number(VXLAN_PORT).map_or(0, u16::from_be),
        local: data.number::<[u8; 4]>(VXLAN_LOCAL).map(Into::into),
        source_ports: data
            .number::<[u16; 2]>(VXLAN_PORT_RANGE)
            .unwrap_or_default()
            .map(u16::from_be),
        ttl: data.number(VXLAN_TTL).unwrap_or(0),
        checksums: is_on(data, VXLAN_UDP_CSUM),
        has_metadata: is_on(data, VXLAN_GBP) || is_on(data, VXLAN_COLLECT_METADATA),
        unhandled,
    }
}
