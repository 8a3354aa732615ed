//! The expressions that read a packet or its connection. Each gives the value and what must hold for
//! it to be read at all; `None` if the key does not have it.

use shunt_helpers::classifier::Test;

use crate::Family;
use crate::firewall::{Bit, Condition, Doubt, Item, Scope, Value, key};
use crate::netlink::Attributes;

pub type Load = Option<(Value, Vec<Item>)>;

const NFT_META_OIFTYPE: libc::c_int = 9;
const NFT_META_SECPATH: libc::c_int = 25;
const NFT_CT_SRC_IP: libc::c_int = 19;
const NFT_CT_DST_IP6: libc::c_int = 22;
const NFTA_FIB_F_SADDR: u32 = 1;
const NFTA_FIB_F_MARK: u32 = 4;
const NFTA_FIB_F_IIF: u32 = 8;
const NFTA_FIB_F_OIF: u32 = 16;
const NFTA_FIB_F_PRESENT: u32 = 32;
const NFT_EXTHDR_F_PRESENT: u32 = 1;

fn plain(value: Value) -> Load {
    Some((value, Vec::new()))
}

fn doubting(doubt: Doubt, value: Value) -> Load {
    Some((value, vec![Item::Doubt(doubt)]))
}

fn only_if(condition: impl Into<Condition>, value: Value) -> Load {
    Some((value, vec![Item::Match(condition.into())]))
}

fn name(word: u8) -> Value {
    Value::bytes(word, 0, libc::IFNAMSIZ)
}

pub fn payload(expression: Attributes<'_>, scope: Scope) -> Load {
    let (offset, length) = (expression.big_endian(3)? as usize, expression.big_endian(4)? as usize);
    let within = |start, end| start <= offset && offset + length <= end;
    let bytes = |word| Value::bytes(word, offset, length);
    match expression.big_endian(2)? as libc::c_int {
        libc::NFT_PAYLOAD_LL_HEADER if within(6, 12) => {
            plain(Value::bytes(key::SOURCE_MAC, offset - 4, length))
        }
        libc::NFT_PAYLOAD_LL_HEADER if within(12, 14) => {
            plain(Value::bytes(key::FAMILY, offset - 12, length))
        }
        libc::NFT_PAYLOAD_NETWORK_HEADER if within(0, 10) || within(12, 20) => {
            plain(bytes(key::NETWORK))
        }
        libc::NFT_PAYLOAD_NETWORK_HEADER if within(0, 40) && scope == Scope::Ip6 => {
            plain(bytes(key::NETWORK))
        }
        libc::NFT_PAYLOAD_NETWORK_HEADER if within(0, 40) => {
            doubting(Doubt::Ipv4, bytes(key::NETWORK))
        }
        libc::NFT_PAYLOAD_TRANSPORT_HEADER if within(0, 6) => {
            doubting(Doubt::OddTransport, bytes(key::TRANSPORT))
        }
        libc::NFT_PAYLOAD_TRANSPORT_HEADER if within(12, 16) => {
            doubting(Doubt::ShortTransport, bytes(key::TRANSPORT))
        }
        _ => None,
    }
}

pub fn meta(expression: Attributes<'_>, scope: Scope) -> Load {
    let ethernet = || Value::constant(&libc::ARPHRD_ETHER.to_ne_bytes());
    match expression.big_endian(2)? as libc::c_int {
        libc::NFT_META_LEN => doubting(Doubt::Ingress, Value::number(key::LENGTH)),
        libc::NFT_META_PROTOCOL => plain(Value::bytes(key::FAMILY, 0, 2)),
        libc::NFT_META_NFPROTO if scope == Scope::Netdev => {
            plain(Value::constant(&[libc::NFPROTO_NETDEV as u8]))
        }
        libc::NFT_META_NFPROTO => plain(Value::low_byte(key::FAMILY)),
        libc::NFT_META_L4PROTO => doubting(Doubt::Extended, Value::low_byte(key::PROTOCOL)),
        libc::NFT_META_MARK => plain(Value::number(key::MARK)),
        libc::NFT_META_IIF => plain(Value::number(key::IN)),
        libc::NFT_META_OIF => plain(Value::number(key::OUT)),
        libc::NFT_META_IIFNAME => plain(name(key::IN_NAME)),
        libc::NFT_META_OIFNAME => plain(name(key::OUT_NAME)),
        libc::NFT_META_IIFTYPE => only_if(key::any_bit(key::IN, !0), ethernet()),
        NFT_META_OIFTYPE => only_if(key::any_bit(key::OUT, !0), ethernet()),
        // The fast path has only frames for this host, and none that IPsec has decrypted.
        libc::NFT_META_PKTTYPE | NFT_META_SECPATH => plain(Value::constant(&[0])),
        _ => None,
    }
}

pub fn conntrack(expression: Attributes<'_>, scope: Scope) -> Load {
    let tuple = || key::CT_TUPLES.get(usize::from(expression.number::<u8>(3)?)).copied();
    let address = |source, size| {
        Some(Value::bytes(tuple()? + if source { 0 } else { key::TUPLE_DESTINATION }, 0, size))
    };
    let port = |offset| Some(Value::bytes(tuple()? + key::TUPLE_PORTS, offset, 2));
    let size = key::address_size(scope.family().unwrap_or(Family::Ipv6));
    let value = match expression.big_endian(2)? as libc::c_int {
        libc::NFT_CT_STATE => return plain(Value::number(key::CT_STATE)),
        libc::NFT_CT_DIRECTION => Value::low_byte(key::CT_IS_REPLY),
        libc::NFT_CT_STATUS => Value::number(key::CT_STATUS),
        libc::NFT_CT_MARK => Value::number(key::CT_MARK),
        libc::NFT_CT_L3PROTOCOL => Value::low_byte(key::FAMILY),
        libc::NFT_CT_PROTOCOL => Value::low_byte(key::PROTOCOL),
        libc::NFT_CT_SRC => address(true, size)?,
        libc::NFT_CT_DST => address(false, size)?,
        libc::NFT_CT_PROTO_SRC => port(0)?,
        libc::NFT_CT_PROTO_DST => port(2)?,
        of_family @ NFT_CT_SRC_IP..=NFT_CT_DST_IP6 => {
            let nth = (of_family - NFT_CT_SRC_IP) as usize;
            let family = Family::ALL[nth / 2];
            let value = address(nth.is_multiple_of(2), key::address_size(family))?;
            return only_if(Condition::all([key::TRACKED, key::is_family(family)]), value);
        }
        _ => return None,
    };
    only_if(key::TRACKED, value)
}

/// `RTN_LOCAL`, which is 2, or `RTN_UNICAST`, which is 1.
fn destination_type() -> Value {
    let delivered =
        |flipped| Bit::Key { word: key::TRAITS, bit: key::DELIVERED.mask.ilog2() as u8, flipped };
    let mut number = Value::constant(&[0; 4]);
    number.0[30..].copy_from_slice(&[delivered(false), delivered(true)]);
    number.in_other_order()
}

/// Destination, result and flags.
pub fn fib(expression: Attributes<'_>) -> Load {
    let flags = expression.big_endian(3).filter(|flags| flags >> 6 == 0)?;
    let (of_source, present) = (flags & NFTA_FIB_F_SADDR != 0, flags & NFTA_FIB_F_PRESENT != 0);
    let way_back = of_source && flags & NFTA_FIB_F_OIF == 0;
    let (value, mut items) = match expression.big_endian(2)? {
        1 | 2 if way_back && present => doubting(Doubt::OtherWayBack, Value::constant(&[1])),
        1 if way_back => doubting(Doubt::OtherWayBack, Value::number(key::IN)),
        2 if way_back => doubting(Doubt::OtherWayBack, name(key::IN_NAME)),
        3 if !present && of_source => doubting(
            Doubt::SpecialSource,
            Value::constant(&u32::from(libc::RTN_UNICAST).to_ne_bytes()),
        ),
        3 if !present => doubting(Doubt::SpecialDestination, destination_type()),
        _ => None,
    }?;
    items.extend(
        (!of_source && flags & NFTA_FIB_F_IIF != 0).then_some(Item::Doubt(Doubt::Elsewhere)),
    );
    items.extend((flags & NFTA_FIB_F_MARK != 0).then_some(Item::Doubt(Doubt::RoutedByMark)));
    Some((value, items))
}

/// Destination, type, offset, length, flags and kind. Only the absence of IPv6's headers is known.
pub fn extension_header(expression: Attributes<'_>) -> Load {
    let kind = expression.number::<u8>(2).filter(|_| expression.big_endian(6).unwrap_or(0) == 0)?;
    let headers = [
        libc::IPPROTO_HOPOPTS,
        libc::IPPROTO_ROUTING,
        libc::IPPROTO_FRAGMENT,
        libc::IPPROTO_AH,
        libc::IPPROTO_DSTOPTS,
    ];
    headers.contains(&kind.into()).then_some(())?;
    let asks_presence = expression.big_endian(5).unwrap_or(0) & NFT_EXTHDR_F_PRESENT != 0;
    let readable: Option<Test> = asks_presence.then(|| key::is_family(Family::Ipv6));
    let items =
        vec![Item::Doubt(Doubt::Extended), Item::Match(Condition::any(readable.map(Into::into)))];
    Some((Value::constant(&[0]), items))
}
