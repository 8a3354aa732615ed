//! Decodes the contents of a legacy iptables table: entries back to back, which jump by offset.

use std::collections::HashMap;

use shunt_helpers::classifier::Test;

use super::Counts;
use crate::firewall::xt::Extension;
use crate::firewall::{
    Backend, Base, Chain, Condition, Doubt, Item, Reference, Rule, Scope, Table, Verdict, digest,
    key,
};
use crate::netlink::Value;
use crate::snapshot::HookPoint;
use crate::{Count, Family};

const HOOK_NAMES: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];
/// Of `xt_entry_match` and `xt_entry_target`: size, name, and last the revision.
const EXTENSION_HEADER: usize = 32;
/// Verdicts are stored as -verdict - 1.
const ACCEPT: i32 = -libc::NF_ACCEPT - 1;
const DROP: i32 = -libc::NF_DROP - 1;
const RETURN: i32 = -libc::NF_REPEAT - 1;

const INVERT_IN: u8 = 0x01;
const INVERT_OUT: u8 = 0x02;
const INVERT_SOURCE: u8 = 0x08;
const INVERT_DESTINATION: u8 = 0x10;
const INVERT_FRAGMENT: u8 = 0x20;
const INVERT_PROTOCOL: u8 = 0x40;

/// The offsets of a built-in chain's first entry and of its policy.
pub type Hooks = [Option<(usize, usize)>; 5];

/// An `ipt_entry` or `ip6t_entry`, with its matches and target.
struct Entry<'a> {
    offset: usize,
    bytes: &'a [u8],
    family: Family,
}

/// `None` if the contents are not laid out as iptables does it.
pub fn decode(
    family: Family,
    name: &str,
    hooks: &Hooks,
    contents: &[u8],
    counts: &mut Counts,
) -> Option<Table> {
    let entries = entries(family, contents)?;
    let mut table = Table::new(Backend::Legacy, Scope::of(family), name.into());
    let mut members: Vec<Vec<&Entry<'_>>> = Vec::new();
    let mut starts = HashMap::new();
    let mut policy_at = None;
    for entry in &entries {
        if let Some(hook) =
            hooks.iter().position(|hook| hook.is_some_and(|hook| hook.0 == entry.offset))
        {
            let (point, translates) = (HookPoint::of_number(hook as u32), name == "nat");
            let base =
                Base { point, translates, priority: 0, drops: true, devices: None, counter: None };
            table.chains.push(Chain {
                name: HOOK_NAMES[hook].into(),
                base: Some(base),
                ..Default::default()
            });
            members.push(Vec::new());
            policy_at.replace(hooks[hook]?.1).is_none().then_some(())?;
        }
        let target = entry.target()?;
        if policy_at.take_if(|at| *at == entry.offset).is_some() {
            let chain = table.chains.last_mut()?;
            let id = digest((table.scope, name, &chain.name));
            counts.insert(id, entry.count()?);
            let base = chain.base.as_mut()?;
            (base.drops, base.counter) = (Value(target.data).read() != Some(ACCEPT), Some(id));
        } else if target.name == "ERROR" && policy_at.is_none() {
            // It heads a user's chain, or ends the table.
            let name = Value(target.data).text();
            starts.insert(
                entry.end(),
                Reference { index: table.chains.len(), identity: digest(&name) },
            );
            table.chains.push(Chain { name, ..Default::default() });
            members.push(Vec::new());
        } else {
            (policy_at.is_some() || table.chains.last()?.base.is_none()).then_some(())?;
            members.last_mut()?.push(entry);
        }
    }
    table.chains.pop_if(|last| last.base.is_none() && members.last().is_some_and(Vec::is_empty))?;
    starts.remove(&contents.len());

    for (chain, entries) in table.chains.iter_mut().zip(members) {
        let mut seen: HashMap<u64, u32> = HashMap::new();
        for entry in entries {
            let (items, comment) = entry.rule(&starts)?;
            // Rules have no handles, so one is known by what it says.
            let content = digest((table.scope, name, &chain.name, &items, &comment));
            let occurrence = seen.entry(content).and_modify(|earlier| *earlier += 1).or_default();
            let rule = Rule { id: digest((content, *occurrence)), handle: None, comment, items };
            counts.insert(rule.counter(0), entry.count()?);
            chain.rules.push(rule);
        }
        if chain.base.is_none() {
            chain
                .rules
                .pop_if(|last| last.items == [Item::Count(0), Item::Verdict(Verdict::Return)])?;
        }
    }
    Some(table)
}

fn entries(family: Family, contents: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut entries: Vec<Entry<'_>> = Vec::new();
    loop {
        let offset = entries.last().map_or(0, Entry::end);
        if offset == contents.len() {
            return Some(entries);
        }
        let size = Value(contents)
            .at::<u16>(offset + target_field(family) + 2)
            .filter(|&size| size > 0)?;
        entries.push(Entry { offset, bytes: contents.get(offset..)?.get(..size.into())?, family });
    }
}

/// The place of `target_offset`. The offset of the next entry follows, and then the counters.
fn target_field(family: Family) -> usize {
    if family == Family::Ipv4 { 88 } else { 140 }
}

impl<'a> Entry<'a> {
    fn end(&self) -> usize {
        self.offset + self.bytes.len()
    }

    fn counters_at(&self) -> usize {
        (target_field(self.family) + 8).next_multiple_of(align_of::<u64>())
    }

    fn count(&self) -> Option<Count> {
        let [packets, bytes] = Value(self.bytes).at(self.counters_at())?;
        Some(Count { packets, bytes })
    }

    fn target_at(&self) -> Option<usize> {
        Value(self.bytes).at::<u16>(target_field(self.family)).map(Into::into)
    }

    fn target(&self) -> Option<Extension<'a>> {
        self.extension(self.target_at()?)
    }

    fn extension(&self, at: usize) -> Option<Extension<'a>> {
        let size = Value(self.bytes).at::<u16>(at)?;
        let (header, data) =
            self.bytes.get(at..)?.get(..size.into())?.split_at_checked(EXTENSION_HEADER)?;
        let name = str::from_utf8(Value(&header[2..31]).name()).ok()?;
        Some(Extension { name, revision: header[31].into(), data, family: Some(self.family) })
    }

    fn rule(&self, chains: &HashMap<usize, Reference>) -> Option<(Vec<Item>, Option<String>)> {
        let (mut items, goes_to) = self.header()?;
        let mut comment = None;
        let mut at = self.counters_at() + 16;
        while at < self.target_at()? {
            let extension = self.extension(at)?;
            comment = comment.or(extension.comment());
            items.extend(extension.as_match());
            at += EXTENSION_HEADER + extension.data.len();
        }
        items.retain(|item| !matches!(item, Item::Match(condition) if condition.is_always()));
        items.push(Item::Count(0));

        let target = self.target()?;
        if !target.name.is_empty() {
            items.extend(target.as_target());
            return Some((items, comment));
        }
        let jump = if goes_to { Verdict::Goto } else { Verdict::Jump };
        items.push(Item::Verdict(match Value(target.data).read::<i32>()? {
            ACCEPT => Verdict::Accept,
            DROP => Verdict::Drop,
            RETURN => Verdict::Return,
            offset if offset as usize == self.end() => Verdict::Continue,
            offset => chains.get(&(offset as usize)).map_or(Verdict::Other, |&chain| jump(chain)),
        }));
        Some((items, comment))
    }

    /// `ip_packet_match()` and `ip6_packet_match()`, and whether a jump is a goto.
    fn header(&self) -> Option<(Vec<Item>, bool)> {
        let (family, size) = (self.family, key::address_size(self.family));
        let (addresses, rest) = self.bytes.split_at_checked(4 * size)?;
        let (names, rest) = rest.split_at_checked(4 * libc::IFNAMSIZ)?;
        let protocol: u16 = Value(rest).read()?;
        let [flags, inversions]: [u8; 2] =
            Value(rest).at(if family == Family::Ipv4 { 2 } else { 3 })?;
        let unless = |bit: u8, condition: Condition| condition.inverted_if(inversions & bit != 0);

        // Each has two values, and then their masks.
        let (addresses, names): (Vec<_>, Vec<_>) =
            (addresses.chunks(size).collect(), names.chunks(libc::IFNAMSIZ).collect());
        let mut conditions = vec![
            unless(
                INVERT_SOURCE,
                key::masked(key::address(family, true), addresses[0], addresses[2]),
            ),
            unless(
                INVERT_DESTINATION,
                key::masked(key::address(family, false), addresses[1], addresses[3]),
            ),
            unless(INVERT_IN, key::like(key::IN_NAME, names[0], names[2])),
            unless(INVERT_OUT, key::like(key::OUT_NAME, names[1], names[3])),
        ];
        let of_protocol = match protocol {
            0 => Condition::always(),
            _ => unless(INVERT_PROTOCOL, Test::equal(key::PROTOCOL, !0, protocol.into()).into()),
        };
        // The first flag asks for later fragments in IPv4, and for the protocol in IPv6.
        if family == Family::Ipv4 {
            let later = if flags & 1 != 0 {
                key::any_bit(key::NETWORK + 1, 0x1fff)
            } else {
                Condition::always()
            };
            conditions.extend([of_protocol, unless(INVERT_FRAGMENT, later)]);
            return Some((conditions.into_iter().map(Item::Match).collect(), flags & 2 != 0));
        }
        let mut items: Vec<Item> = conditions.into_iter().map(Item::Match).collect();
        if flags & 1 != 0 {
            items.extend([Item::Doubt(Doubt::Extended), Item::Match(of_protocol)]);
        }
        Some((items, flags & 4 != 0))
    }
}
