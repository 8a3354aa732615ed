//! The words of the classifier's key, and tests that both back ends make of them.

use shunt_helpers::classifier::Test;

use super::Condition;
use super::condition::Known;
use crate::snapshot::Link;
use crate::{Family, abi};

pub const NETWORK: u8 = abi::KEY_NETWORK as u8;
pub const TRANSPORT: u8 = abi::KEY_TRANSPORT as u8;
pub const TCP_FLAGS: u8 = TRANSPORT + 3;
pub const SOURCE_MAC: u8 = abi::KEY_SOURCE_MAC as u8;
pub const LENGTH: u8 = abi::KEY_LENGTH as u8;
pub const PROTOCOL: u8 = abi::KEY_PROTOCOL as u8;
pub const FAMILY: u8 = abi::KEY_FAMILY as u8;
pub const TRAITS: u8 = abi::KEY_TRAITS as u8;
pub const MARK: u8 = abi::KEY_MARK as u8;
pub const IN: u8 = abi::KEY_IN as u8;
pub const IN_NAME: u8 = IN + 1;
pub const OUT: u8 = abi::KEY_OUT as u8;
pub const OUT_NAME: u8 = OUT + 1;
pub const CT_STATE: u8 = abi::KEY_CT_STATE as u8;
pub const CT_STATUS: u8 = abi::KEY_CT_STATUS as u8;
pub const CT_MARK: u8 = abi::KEY_CT_MARK as u8;
pub const CT_IS_REPLY: u8 = abi::KEY_CT_IS_REPLY as u8;
/// By direction. The source comes first; then these offsets.
pub const CT_TUPLES: [u8; 2] = [abi::KEY_CT_ORIGINAL as u8, abi::KEY_CT_REPLY as u8];
pub const TUPLE_DESTINATION: u8 = 4;
pub const TUPLE_PORTS: u8 = 8;

/// The words that rules can change.
pub const ASSIGNED: [u8; 4] = [MARK, CT_MARK, CT_STATE, abi::KEY_MEMBER as u8];

/// The other conntrack words mean something only if this holds.
pub const TRACKED: Test = Test {
    word: CT_STATE,
    mask: abi::CT_STATE_ESTABLISHED | abi::CT_STATE_NEW,
    low: abi::CT_STATE_ESTABLISHED,
    span: abi::CT_STATE_NEW,
};

/// The destination is then of type local, and otherwise of type unicast.
pub const DELIVERED: Test = Test::equal(TRAITS, abi::TRAIT_DELIVERED, abi::TRAIT_DELIVERED);

pub fn family_word(family: Family) -> u32 {
    let ether_type = if family == Family::Ipv4 { libc::ETH_P_IP } else { libc::ETH_P_IPV6 };
    (ether_type as u32) << 16 | u32::from(family.code())
}

pub fn fix_ingress(known: &mut Known, link: &Link) {
    known[usize::from(IN)] = (!0, link.ifindex);
    fix_bytes(known, IN_NAME, &link.raw_name);
}

/// `bytes` has whole words.
pub fn fix_bytes(known: &mut Known, first: u8, bytes: &[u8]) {
    for (word, &value) in known[usize::from(first)..].iter_mut().zip(bytes.as_chunks().0) {
        *word = (!0, u32::from_be_bytes(value));
    }
}

pub fn is_family(family: Family) -> Test {
    Test::equal(FAMILY, !0, family_word(family))
}

pub fn address_size(family: Family) -> usize {
    if family == Family::Ipv4 { 4 } else { 16 }
}

/// The first word of the source or of the destination.
pub fn address(family: Family, source: bool) -> u8 {
    let first = if family == Family::Ipv4 { 3 } else { 2 };
    NETWORK + first + if source { 0 } else { address_size(family) as u8 / 4 }
}

/// The word with the TTL or hop limit, and how far up it lies there.
pub fn hop_limit(family: Family) -> (u8, u32) {
    if family == Family::Ipv4 { (NETWORK + 2, 24) } else { (NETWORK + 1, 0) }
}

/// The bits `mask << shift` of `word`, shifted down, lie from `low` to `high`.
pub fn field(word: u8, mask: u32, shift: u32, low: u32, high: u32) -> Condition {
    let high = high.min(mask);
    if low > high {
        return Condition::never();
    }
    Test::between(word, mask << shift, low << shift, high << shift).into()
}

/// In a word that has both ports.
pub fn port(word: u8, source: bool, low: u16, high: u16) -> Condition {
    field(word, 0xffff, if source { 16 } else { 0 }, low.into(), high.into())
}

pub fn any_bit(word: u8, bits: u32) -> Condition {
    Test::equal(word, bits, 0).opposite().into()
}

/// The bytes from `first` on, under `mask`, are `value`; both have whole words.
pub fn masked(first: u8, value: &[u8], mask: &[u8]) -> Condition {
    let words =
        |bytes| <[u8]>::as_chunks::<4>(bytes).0.iter().map(|&word| u32::from_be_bytes(word));
    let tests = (first..).zip(words(mask).zip(words(value)));
    Condition::all(tests.map(|(word, (mask, value))| Test::equal(word, mask, value)))
}

/// As [`masked`], but bits of `value` outside the mask do not count.
pub fn like(first: u8, value: &[u8], mask: &[u8]) -> Condition {
    let value: Vec<u8> = value.iter().zip(mask).map(|(value, mask)| value & mask).collect();
    masked(first, &value, mask)
}
