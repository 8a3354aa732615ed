//! The elements of a set as conditions on the key.

use shunt_helpers::classifier::Test;

use super::value::Shape;
use super::{Condition, Element, Ipset, IpsetEntry, Set, Value, Verdict, digest, key};
use crate::Family;

/// The first layer that matches says whether the packet is a member. If none does, it is not.
pub type Layers = Vec<(Condition, bool)>;

/// A key, cut into the fields of a set: each with its place in an element.
pub struct Fields(Vec<(usize, Shape)>);

impl Fields {
    /// `None` if the key has an unknown bit.
    pub fn new(set: &Set, key: &Value) -> Option<Self> {
        let whole = [set.key_length];
        let mut offset = 0;
        let field = |&length: &usize| {
            let start = offset;
            offset += length.next_multiple_of(4);
            Some((start, Shape::of(key.0.get(start * 8..(start + length) * 8)?)?))
        };
        let lengths = if set.fields.is_empty() { &whole[..] } else { &set.fields };
        lengths.iter().map(field).collect::<Option<_>>().map(Self)
    }

    fn matching(&self, element: &Element) -> Condition {
        let high = element.high.as_ref().unwrap_or(&element.low);
        let fields = self
            .0
            .iter()
            .map(|&(at, ref shape)| shape.between(element.low.get(at..), high.get(at..)));
        fields.reduce(|all, field| all.and(&field)).unwrap_or_else(Condition::never)
    }

    /// Of a verdict map; the first that matches counts.
    pub fn by_verdict(&self, set: &Set) -> Vec<(Condition, Option<Verdict>)> {
        let mut elements = Vec::from_iter(&set.elements);
        // Only elements with several ranges can overlap.
        if set.fields.len() < 2 {
            elements.sort_by_cached_key(|element| digest(element.verdict));
        }
        let runs = elements.chunk_by(|one, next| one.verdict == next.verdict);
        let runs = runs.map(|run| {
            (Condition::any(run.iter().map(|element| self.matching(element))), run[0].verdict)
        });
        runs.chain(set.catch_all.map(|verdict| (Condition::always(), verdict))).collect()
    }

    pub fn layers(&self, set: &Set) -> Layers {
        let members = Condition::any(set.elements.iter().map(|element| self.matching(element)));
        vec![(members, true)]
    }
}

/// `ip_set_test()`. `is_member` tells from an entry's `nomatch` flag whether it makes a match.
pub fn of_ipset(
    set: &Ipset,
    family: Family,
    sources: &[bool],
    is_member: impl Fn(bool) -> bool,
) -> Layers {
    if set.family != Some(family) || sources.len() < 1 + usize::from(set.has_ports) {
        return Vec::new();
    }
    let mut layers: Layers = Vec::new();
    // The longest prefix decides.
    for entry in set.entries.iter().rev() {
        let mut condition = address_of(set, entry, family, sources[0]);
        if set.has_ports {
            condition = condition.and(&port_of(entry, family, sources[1]));
        }
        match layers.last_mut() {
            Some((all, member)) if *member == is_member(entry.nomatch) => all.0.extend(condition.0),
            _ => layers.push((condition, is_member(entry.nomatch))),
        }
    }
    layers.pop_if(|(_, member)| !*member);
    layers
}

fn address_of(set: &Ipset, entry: &IpsetEntry, family: Family, source: bool) -> Condition {
    let prefix = !u128::MAX.checked_shr(entry.prefix_length.into()).unwrap_or(0);
    let mask = (prefix & u128::from_be_bytes(set.mask)).to_be_bytes();
    key::masked(key::address(family, source), &entry.address[..key::address_size(family)], &mask)
}

/// `get_port()`: ICMP's port is its type and code, and that of other protocols 0.
fn port_of(entry: &IpsetEntry, family: Family, source: bool) -> Condition {
    let port = |source| key::port(key::TRANSPORT, source, entry.port, entry.port);
    let port = match entry.protocol.into() {
        libc::IPPROTO_TCP | libc::IPPROTO_UDP | libc::IPPROTO_UDPLITE | libc::IPPROTO_SCTP => {
            port(source)
        }
        libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => port(true),
        libc::IPPROTO_NONE if family == Family::Ipv6 => Condition::never(),
        protocol => Condition::constant(protocol != 0 && entry.port == 0),
    };
    port.and(&Test::equal(key::PROTOCOL, !0, entry.protocol.into()).into())
}
