//! Builds one table of nftables from the messages about its parts.

use std::collections::BTreeSet;
use std::io;

use super::Counts;
use super::nft_expressions::{self, Names};
use crate::firewall::{
    Backend, Base, Chain, Item, Reference, Rule, Scope, Set, Table, Trust, digest,
};
use crate::netlink::{Attributes, Value};
use crate::snapshot::HookPoint;

const NFTA_TABLE_FLAGS: u16 = 2;
const NFTA_TABLE_HANDLE: u16 = 4;
const NFT_TABLE_F_DORMANT: u32 = 1;
const NFT_TABLE_F_OWNER: u32 = 2;
const NFTA_CHAIN_HANDLE: u16 = 2;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_POLICY: u16 = 5;
const NFTA_CHAIN_USE: u16 = 6;
const NFTA_CHAIN_TYPE: u16 = 7;
const NFTA_CHAIN_COUNTERS: u16 = 8;
const NFTA_CHAIN_FLAGS: u16 = 10;
const NFT_CHAIN_HW_OFFLOAD: u32 = 2;
const NFT_CHAIN_BINDING: u32 = 4;
const NFTA_HOOK_HOOKNUM: u16 = 1;
const NFTA_HOOK_PRIORITY: u16 = 2;
const NFTA_HOOK_DEVS: u16 = 4;
const NFTA_DEVICE_NAME: u16 = 1;
const NFTA_RULE_HANDLE: u16 = 3;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_RULE_USERDATA: u16 = 7;
const NFTA_OBJ_NAME: u16 = 2;
const NFTA_OBJ_TYPE: u16 = 3;
const NFTA_OBJ_DATA: u16 = 4;
const NFTA_OBJ_HANDLE: u16 = 6;

/// A table while it is being read.
pub struct Draft {
    pub table: Table,
    pub names: Names,
    /// By chain: its rules, and the jumps to it.
    uses: Vec<u32>,
    /// The anonymous ones, which some kernels count once more.
    bound: BTreeSet<usize>,
}

impl Draft {
    /// `None` for a family whose packets stay with Linux anyway.
    pub fn new(family: u8, name: Value<'_>, attributes: Attributes<'_>) -> Option<Self> {
        let flags = attributes.big_endian(NFTA_TABLE_FLAGS).unwrap_or(0);
        let table = Table {
            dormant: flags & NFT_TABLE_F_DORMANT != 0,
            owned: flags & NFT_TABLE_F_OWNER != 0,
            handle: attributes.big_endian_64(NFTA_TABLE_HANDLE).unwrap_or(0),
            ..Table::new(Backend::Nftables, scope(family)?, name.text())
        };
        Some(Self { table, names: Names::default(), uses: Vec::new(), bound: BTreeSet::new() })
    }

    /// Whether a second listing of `chain` has the use count of the first.
    pub fn has_same_uses(&self, chain: Attributes<'_>) -> bool {
        let found = chain.get(NFTA_CHAIN_NAME).and_then(|name| self.names.chains.get(name.name()));
        found.map(|found| self.uses[found.index]) == chain.big_endian(NFTA_CHAIN_USE)
    }

    pub fn add_chain(&mut self, attributes: Attributes<'_>, counts: &mut Counts) -> io::Result<()> {
        let name = attributes.get(NFTA_CHAIN_NAME).unwrap_or_default();
        let handle = attributes.big_endian_64(NFTA_CHAIN_HANDLE).unwrap_or(0);
        let flags = attributes.big_endian(NFTA_CHAIN_FLAGS).unwrap_or(0);
        self.bound.extend((flags & NFT_CHAIN_BINDING != 0).then_some(self.table.chains.len()));
        let mut base = None;
        if let Some(hook) = attributes.get(NFTA_CHAIN_HOOK) {
            let hook = hook.nested()?;
            let id = digest((self.table.handle, handle, "policy"));
            let count = attributes.get(NFTA_CHAIN_COUNTERS).map(Value::nested).transpose()?;
            counts.extend(count.map(|count| (id, nft_expressions::count(count))));
            let translates = attributes.text(NFTA_CHAIN_TYPE).is_some_and(|kind| kind == "nat");
            let in_hardware = flags & NFT_CHAIN_HW_OFFLOAD != 0;
            let device = |(kind, name): (u16, Value<'_>)| {
                (kind == NFTA_DEVICE_NAME && !in_hardware).then(|| name.padded_name())
            };
            base = Some(Base {
                point: hook
                    .big_endian(NFTA_HOOK_HOOKNUM)
                    .and_then(|hook| point(self.table.scope, hook)),
                translates,
                priority: hook.big_endian(NFTA_HOOK_PRIORITY).unwrap_or(0) as i32,
                drops: attributes.big_endian(NFTA_CHAIN_POLICY) != Some(libc::NF_ACCEPT as u32),
                devices: hook.nested(NFTA_HOOK_DEVS)?.iter().map(device).collect(),
                counter: count.map(|_| id),
            });
        }
        let reference = Reference { index: self.table.chains.len(), identity: handle };
        self.names.chains.insert(name.name().into(), reference);
        self.uses.push(attributes.big_endian(NFTA_CHAIN_USE).unwrap_or(0));
        self.table.chains.push(Chain { name: name.text(), handle, base, rules: Vec::new() });
        Ok(())
    }

    pub fn add_object(
        &mut self,
        attributes: Attributes<'_>,
        counts: &mut Counts,
    ) -> io::Result<()> {
        if attributes.big_endian(NFTA_OBJ_TYPE) == Some(nft_expressions::NFT_OBJECT_COUNTER) {
            let name = attributes.get(NFTA_OBJ_NAME).unwrap_or_default();
            let identity = digest((self.table.handle, attributes.big_endian_64(NFTA_OBJ_HANDLE)));
            counts.insert(identity, nft_expressions::count(attributes.nested(NFTA_OBJ_DATA)?));
            let reference = Reference { index: self.table.counters.len(), identity };
            self.names.counters.insert(name.name().into(), reference);
            self.table.counters.push((name.text(), identity));
        }
        Ok(())
    }

    pub fn add_rule(
        &mut self,
        chain: usize,
        attributes: Attributes<'_>,
        counts: &mut Counts,
    ) -> io::Result<()> {
        let expressions = attributes.nested(NFTA_RULE_EXPRESSIONS)?;
        let decoded = nft_expressions::decode(expressions, &mut self.table, &self.names)?;
        let handle = attributes.big_endian_64(NFTA_RULE_HANDLE);
        let rule = Rule {
            // A rule that is replaced keeps its handle.
            id: digest((self.table.handle, handle, &decoded.items)),
            handle,
            comment: attributes.get(NFTA_RULE_USERDATA).and_then(comment).or(decoded.comment),
            items: decoded.items,
        };
        counts.extend((0..).map(|nth| rule.counter(nth)).zip(decoded.counts));
        self.table.chains[chain].rules.push(rule);
        Ok(())
    }

    /// A dump just ends at a rule that is too large for it. Some chain's use count is then not that
    /// of its rules and the jumps to it.
    pub fn lacks_rules(&self) -> bool {
        let mut found: Vec<usize> =
            self.table.chains.iter().map(|chain| chain.rules.len()).collect();
        let of_rules = self.table.items().filter_map(|item| match item {
            Item::Verdict(verdict) => verdict.chain(),
            _ => None,
        });
        for chain in of_rules.chain(self.table.sets.iter().flat_map(Set::chains)) {
            found[chain] += 1;
        }
        // An element that has expired is not listed, and holds its chain for a while.
        let expire =
            self.table.sets.iter().any(|set| set.has_verdicts && set.trust != Trust::Whole);
        (0..found.len()).any(|chain| match (self.uses[chain] as usize).checked_sub(found[chain]) {
            Some(0) => false,
            Some(1) if self.bound.contains(&chain) => false,
            Some(_) => !expire || self.table.chains[chain].base.is_some(),
            None => true,
        })
    }
}

fn scope(family: u8) -> Option<Scope> {
    match family.into() {
        libc::NFPROTO_IPV4 => Some(Scope::Ip),
        libc::NFPROTO_IPV6 => Some(Scope::Ip6),
        libc::NFPROTO_INET => Some(Scope::Inet),
        libc::NFPROTO_NETDEV => Some(Scope::Netdev),
        libc::NFPROTO_BRIDGE => Some(Scope::Bridge),
        _ => None,
    }
}

fn point(scope: Scope, hook: u32) -> Option<HookPoint> {
    match (scope, hook as libc::c_int) {
        (Scope::Netdev, libc::NF_NETDEV_INGRESS) | (Scope::Inet, libc::NF_INET_INGRESS) => {
            Some(HookPoint::Ingress)
        }
        (Scope::Bridge, _) => None,
        (Scope::Netdev, _) => Some(HookPoint::Egress),
        _ => HookPoint::of_number(hook),
    }
}

/// User data is a list of type, length and value, in which type 0 is the comment.
fn comment(Value(mut data): Value<'_>) -> Option<String> {
    while let [kind, length, rest @ ..] = data {
        let (value, rest) = rest.split_at_checked((*length).into())?;
        if *kind == 0 {
            return Some(Value(value).text());
        }
        data = rest;
    }
    None
}
