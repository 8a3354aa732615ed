//! What the end-to-end tests cannot make the kernel list, and the arithmetic behind comparisons.

use proptest::prelude::*;
use shunt_helpers::classifier::{Image, Test};

use super::xt::Extension;
use super::*;
use crate::snapshot::{Firewall, Hook, HookPoint};
use crate::{Family, Reason};

pub fn chain(handle: u64, rules: Vec<Vec<Item>>) -> Chain {
    let base = Base {
        point: Some(HookPoint::Forward),
        translates: false,
        priority: 0,
        drops: false,
        devices: None,
        counter: None,
    };
    let rule = |(id, items)| Rule { id, handle: None, comment: None, items };
    Chain {
        name: format!("c{handle}"),
        handle,
        base: Some(base),
        rules: (0..).zip(rules).map(rule).collect(),
    }
}

pub fn firewall(chains: Vec<Chain>, shows_handles: bool) -> Firewall {
    let mut firewall = Firewall::default();
    firewall.hooks.ipv4.extend(chains.iter().map(|chain| Hook {
        point: HookPoint::Forward,
        function: "nft_do_chain_ipv4".into(),
        priority: 0,
        handles: shows_handles.then_some((0, chain.handle)),
    }));
    firewall
        .rules
        .tables
        .push(Table { chains, ..Table::new(Backend::Nftables, Scope::Ip, "t".into()) }.into());
    firewall
}

#[test]
fn equal_priorities_need_the_kernel_to_show_their_order() {
    let chains = || [1, 2].map(|handle| chain(handle, vec![vec![Item::Count(0)]])).to_vec();
    assert_eq!(Filter::compile(&firewall(chains(), true)).obstacles, []);
    let held = Filter::compile(&firewall(chains(), false));
    assert!(
        held.headers.ipv4.is_none()
            && held.obstacles[0].detail.contains("two chains have priority 0")
    );
}

#[test]
fn too_much_leaves_linux_in_charge_with_a_message() {
    let sources = (0..=Image::MAX_CELLS as u32).map(|source| vec![Test::equal(3, !0, source)]);
    let rule = vec![Item::Match(Condition(sources.collect())), Item::Verdict(Verdict::Drop)];
    let filter = Filter::compile(&firewall(vec![chain(1, vec![rule])], true));
    let [obstacle] = filter.obstacles.as_slice() else { panic!("{:?}", filter.obstacles) };
    assert_eq!((obstacle.reason, obstacle.family), (Reason::Firewall, None));
    assert!(obstacle.detail.contains("256 MiB") && filter.headers == Default::default());
}

#[test]
fn an_unknown_revision_or_a_short_structure_is_unsupported() {
    let decode = |revision, data| {
        Extension { name: "mark", revision, data, family: Some(Family::Ipv4) }.as_match()
    };
    assert!(matches!(decode(1, &[0; 12]).as_slice(), [Item::Match(_)]));
    assert_eq!(decode(9, &[0; 12]), [Item::Unsupported("the match mark (revision 9)".into())]);
    assert!(matches!(decode(1, &[0; 4]).as_slice(), [Item::Unsupported(_)]));
}

#[test]
fn a_rule_that_no_established_packet_meets_is_not_blamed() {
    const NEW: u32 = 8;
    let logging = |state| {
        vec![Item::Match(key::any_bit(key::CT_STATE, state)), Item::Unsupported("log".into())]
    };
    let blamed = |state| {
        Filter::compile(&firewall(vec![chain(1, vec![logging(state)])], true))
            .partial_obstacles()
            .len()
    };
    assert_eq!((blamed(NEW), blamed(crate::abi::CT_STATE_UNTRACKED)), (0, 1));
}

/// Few different bytes, so that bounds and values often meet.
fn bytes<const N: usize>() -> impl Strategy<Value = [u8; N]> {
    prop::array::uniform(prop::sample::select(vec![0, 1, 0x7f, 0x80, 0xfe, 0xff]))
}

proptest! {
    #[test]
    fn a_range_across_words_is_what_memcmp_says(
        words in bytes::<12>(), mask in bytes::<6>(), flip in bytes::<6>(),
        low in bytes::<6>(), high in bytes::<6>(), reversed: bool,
    ) {
        let key: Vec<u32> = words.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word)).collect();
        let (mut value, mut register) = (Value::bytes(0, 3, 6), words[3..9].to_vec());
        if reversed && cfg!(target_endian = "little") {
            value = value.in_other_order();
            register.reverse();
        }
        let register: [u8; 6] = std::array::from_fn(|at| register[at] & mask[at] ^ flip[at]);
        let shape = value.masked(&mask, &flip).shape().unwrap();
        for (low, high) in [(low, high), (register, high), (low, register), (register, register)] {
            let inside = (low..=high).contains(&register);
            prop_assert_eq!(shape.between(Some(&low), Some(&high)).holds(&key), inside);
            prop_assert_eq!(shape.outside(Some(&low), Some(&high)).holds(&key), !inside);
        }
    }

    #[test]
    fn no_structure_makes_the_decoder_panic(
        name in prop::sample::select(vec![
            "tcp", "udp", "multiport", "icmp", "addrtype", "set", "mark", "dscp", "tos", "length",
            "ttl", "iprange", "mac", "state", "conntrack", "policy", "MARK", "CONNMARK", "CT", "SET",
        ]),
        revision in 0..5u32,
        data in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..320),
        family in prop::sample::select(Family::ALL.to_vec()),
    ) {
        let extension = Extension { name, revision, data: &data, family: Some(family) };
        prop_assert!(!extension.as_target().is_empty());
        // Only `addrtype` with no type at all says nothing.
        prop_assert!(!extension.as_match().is_empty() || name == "addrtype");
    }
}
