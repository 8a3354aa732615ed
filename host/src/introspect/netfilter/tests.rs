//! Rule sets that no kernel would list: each is refused, or compiles.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::nft_expressions::{self, Names};
use super::{Counts, legacy_table};
use crate::Family;
use crate::firewall::tests::{chain, firewall};
use crate::firewall::{Backend, Filter, Item, Scope, Table};
use crate::netlink::Attributes;
use crate::netlink::arbitrary::{attributes, framed};

const EXPRESSIONS: [&str; 17] = [
    "bitwise",
    "byteorder",
    "cmp",
    "counter",
    "ct",
    "dynset",
    "exthdr",
    "fib",
    "immediate",
    "lookup",
    "match",
    "meta",
    "notrack",
    "payload",
    "range",
    "target",
    "unheard-of",
];
const EXTENSIONS: [&str; 25] = [
    "CONNMARK",
    "CT",
    "MARK",
    "NOTRACK",
    "SET",
    "addrtype",
    "comment",
    "connmark",
    "conntrack",
    "dscp",
    "icmp",
    "iprange",
    "length",
    "mac",
    "mark",
    "multiport",
    "physdev",
    "pkttype",
    "policy",
    "rpfilter",
    "set",
    "state",
    "tcp",
    "tos",
    "udp",
];
/// Of an `ipt_entry`, and where in it the offsets of its target and of the next entry are.
const ENTRY_SIZE: usize = 112;
const OFFSETS: usize = 88;

fn extension(name: &str, revision: u8, data: &[u8]) -> Vec<u8> {
    let mut header = [0; 32];
    header[..2].copy_from_slice(&(32 + data.len() as u16).to_ne_bytes());
    header[2..][..name.len()].copy_from_slice(name.as_bytes());
    header[31] = revision;
    [&header, data].concat()
}

fn entry(matches: &[u8], target: &[u8]) -> Vec<u8> {
    let mut entry = [&[0; ENTRY_SIZE], matches, target].concat();
    let offsets = [ENTRY_SIZE + matches.len(), entry.len()].map(|offset| offset as u16);
    entry[OFFSETS..][..4].copy_from_slice(bytemuck::bytes_of(&offsets));
    entry
}

fn assert_compiles_or_is_held(items: Vec<Item>) {
    let filter = Filter::compile(&firewall(vec![chain(1, vec![items])], true));
    assert!(filter.headers.ipv4.is_some() || !filter.obstacles.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn any_expressions(expressions in vec((select(&EXPRESSIONS), attributes(5, &EXTENSIONS)), 1..5)) {
        let list = Vec::from_iter(
            expressions.iter().map(|(name, data)| framed([(1, name.as_bytes()), (2, data)])),
        );
        let list = framed(list.iter().map(|expression| (1, &expression[..])));
        let mut table = Table::new(Backend::Nftables, Scope::Ip, "t".into());
        let rule = nft_expressions::decode(Attributes::new(&list)?, &mut table, &Names::default())?;
        if expressions.iter().any(|(name, _)| *name == "unheard-of") {
            prop_assert!(rule.items.iter().any(|item| matches!(item, Item::Unsupported(_))));
        }
        assert_compiles_or_is_held(rule.items);
    }

    #[test]
    fn any_legacy_table(
        (name, revision, is_target) in (select(&EXTENSIONS), 0..5u8, any::<bool>()),
        data in vec(prop_oneof![4 => Just(0), 2 => 0..4u8, 1 => any::<u8>()], 0..200),
        damage in vec(any::<(prop::sample::Index, u8)>(), 0..2),
    ) {
        let accept = extension("", 0, &(-libc::NF_ACCEPT - 1).to_ne_bytes());
        let odd = extension(name, revision, &data);
        let rule = if is_target { entry(&[], &odd) } else { entry(&odd, &accept) };
        let end = entry(&[], &extension("ERROR", 0, b"ERROR\0"));
        let hooks = [None, None, Some((0, rule.len())), None, None];
        let mut contents = [rule, entry(&[], &accept), end].concat();
        for (at, byte) in &damage {
            *at.get_mut(&mut contents) = *byte;
        }
        let table = legacy_table::decode(Family::Ipv4, "filter", &hooks, &contents, &mut Counts::new());
        prop_assert!(table.is_some() || !damage.is_empty());
        for rule in table.into_iter().flat_map(|table| table.chains).flat_map(|chain| chain.rules) {
            assert_compiles_or_is_held(rule.items);
        }
    }
}
