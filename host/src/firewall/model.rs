//! Rules as plain data. Both back ends decode into this, with matches already as tests of the key.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shunt_helpers::classifier::Assignment;

use super::{Bit, Condition, Doubt, Value, key};
use crate::Family;
use crate::snapshot::{Course, HookPoint};

/// Names a counter for as long as its rule lives, and alike in every process.
pub type CounterId = u64;

pub type InterfaceName = [u8; libc::IFNAMSIZ];

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ruleset {
    pub tables: Vec<Arc<Table>>,
    /// By the kernel's index; only those that lie on the packet's course.
    pub ipsets: BTreeMap<u16, Arc<Ipset>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Nftables,
    Legacy,
}

/// A table's family, in nftables' words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Ip,
    Ip6,
    Inet,
    Netdev,
    /// Its rules are listed, and left to Linux.
    Bridge,
}

impl Scope {
    pub fn of(family: Family) -> Self {
        if family == Family::Ipv4 { Self::Ip } else { Self::Ip6 }
    }

    /// `None` if it sees both.
    pub fn family(self) -> Option<Family> {
        Family::ALL.into_iter().find(|&family| Self::of(family) == self)
    }

    pub fn sees(self, family: Family) -> bool {
        self.family().is_none_or(|only| only == family)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    pub backend: Backend,
    pub scope: Scope,
    pub name: String,
    pub handle: u64,
    pub dormant: bool,
    /// By a process, with which it goes.
    pub owned: bool,
    pub has_flowtable: bool,
    /// Some could not be read.
    pub lacks_rules: bool,
    pub chains: Vec<Chain>,
    pub sets: Vec<Set>,
    pub counters: Vec<(String, CounterId)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Chain {
    pub name: String,
    pub handle: u64,
    pub base: Option<Base>,
    pub rules: Vec<Rule>,
}

impl Chain {
    /// `None` also for NAT chains, which see only a connection's first packet.
    pub fn point(&self) -> Option<HookPoint> {
        self.base.as_ref().filter(|base| !base.translates)?.point
    }

    pub fn lies_on(&self, course: Course) -> bool {
        let base =
            self.base.as_ref().filter(|base| !base.translates || course == Course::Delivered);
        base.and_then(|base| base.point).is_some_and(|point| course.crosses(point))
    }

    /// Holds for packets that enter by a device that it names.
    pub fn on_its_devices(&self) -> Condition {
        let devices = self.base.iter().flat_map(|base| base.devices.iter().flatten());
        Condition::any(devices.map(|name| key::masked(key::IN_NAME, name, &[!0; libc::IFNAMSIZ])))
    }

    /// Whether, as a base chain, it does more than accept.
    pub fn is_active(&self) -> bool {
        self.base.as_ref().is_some_and(|base| base.drops || !self.rules.is_empty())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Base {
    /// `None` where no packet of the fast path comes.
    pub point: Option<HookPoint>,
    /// It is of type NAT.
    pub translates: bool,
    pub priority: i32,
    pub drops: bool,
    /// For ingress and egress; `None` if they are not given by plain names.
    pub devices: Option<Vec<InterfaceName>>,
    /// Of the packets that meet the policy.
    pub counter: Option<CounterId>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    pub id: u64,
    pub handle: Option<u64>,
    pub comment: Option<String>,
    pub items: Vec<Item>,
}

impl Rule {
    pub fn counter(&self, nth: u8) -> CounterId {
        self.id.wrapping_add(nth.into())
    }
}

/// A chain, set or counter of the same table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reference {
    pub index: usize,
    /// Unlike the index, this stays while others come and go.
    pub identity: u64,
}

impl Hash for Reference {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

/// A rule's items take effect in order, until one does not match.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Item {
    Match(Condition),
    Lookup {
        query: Query,
        inverted: bool,
    },
    VerdictMap {
        set: Reference,
        key: Value,
    },
    /// What follows is right only for packets without this trait.
    Doubt(Doubt),
    /// The rule's own nth counter.
    Count(u8),
    CountNamed(Reference),
    Assign(Assignment),
    Notrack,
    Verdict(Verdict),
    /// Adds to or deletes from this ipset, or any.
    ChangesIpset(Option<u16>),
    /// A match that Linux must judge, and that leaves no trace.
    UnknownMatch(Box<str>),
    /// Anything else: it may act, or remember the packet.
    Unsupported(Box<str>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Query {
    Set {
        set: Reference,
        key: Value,
    },
    Ipset {
        index: u16,
        /// For each dimension given: source, or destination.
        sources: Vec<bool>,
        /// Matches the `nomatch` entries instead of the others.
        exceptions: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Verdict {
    Accept,
    Drop,
    Jump(Reference),
    Goto(Reference),
    Return,
    /// On with the rule.
    Continue,
    /// On with the next rule.
    Break,
    /// Queue, or another that only Linux can give.
    Other,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Set {
    pub name: String,
    pub key_length: usize,
    /// The lengths of the parts, each of which has its own range; empty without intervals.
    pub fields: Vec<usize>,
    pub has_verdicts: bool,
    pub trust: Trust,
    /// The first that matches counts. Sets that no forwarded packet meets may be left empty.
    pub elements: Vec<Element>,
    /// `Some` if there is a catch-all element; then its verdict, in a verdict map.
    pub catch_all: Option<Option<Verdict>>,
}

/// How far a set's elements, as they were read, tell what a lookup does.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Trust {
    #[default]
    Whole,
    /// What is not among them is surely no member. The text completes "whose elements ...".
    Outsiders(&'static str),
    /// The text completes "which ...".
    None(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Element {
    pub low: Box<[u8]>,
    /// `None` if it is the same.
    pub high: Option<Box<[u8]>>,
    pub verdict: Option<Verdict>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ipset {
    pub name: String,
    pub family: Option<Family>,
    pub has_ports: bool,
    /// Its type allows `nomatch` entries.
    pub has_exceptions: bool,
    /// `netmask` or `bitmask`; else all ones.
    pub mask: [u8; 16],
    pub trust: Trust,
    /// Sorted.
    pub entries: Vec<IpsetEntry>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct IpsetEntry {
    pub prefix_length: u8,
    pub nomatch: bool,
    /// An IPv4 address is followed by zeros.
    pub address: [u8; 16],
    pub protocol: u8,
    pub port: u16,
}

impl Table {
    pub fn new(backend: Backend, scope: Scope, name: String) -> Self {
        Self {
            backend,
            scope,
            name,
            handle: 0,
            dormant: false,
            owned: false,
            has_flowtable: false,
            lacks_rules: false,
            chains: Vec::new(),
            sets: Vec::new(),
            counters: Vec::new(),
        }
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.chains.iter().flat_map(|chain| &chain.rules).flat_map(|rule| &rule.items)
    }

    /// The counters of its rules and policies, each with its chain and the index of its rule. A base
    /// chain that only accepts is passed by, so its policy is left out.
    pub fn rule_counters(&self) -> impl Iterator<Item = (CounterId, &Chain, Option<usize>)> {
        self.chains.iter().flat_map(|chain| {
            let of_rules = chain.rules.iter().enumerate().flat_map(move |(index, rule)| {
                rule.items.iter().filter_map(move |item| match item {
                    Item::Count(nth) => Some((rule.counter(*nth), chain, Some(index))),
                    _ => None,
                })
            });
            let policy =
                chain.base.as_ref().filter(|_| chain.is_active()).and_then(|base| base.counter);
            of_rules.chain(policy.map(|id| (id, chain, None)))
        })
    }

    /// The chains and sets that a packet on `course` can reach, by the elements read so far.
    pub fn reach(&self, course: Course) -> (BTreeSet<usize>, BTreeSet<usize>) {
        let bases = (0..self.chains.len()).filter(|&index| self.chains[index].lies_on(course));
        let mut waiting: Vec<usize> = bases.collect();
        let (mut chains, mut sets) = (BTreeSet::new(), BTreeSet::new());
        while let Some(index) = waiting.pop() {
            if !chains.insert(index) {
                continue;
            }
            for item in self.chains[index].rules.iter().flat_map(|rule| &rule.items) {
                match item {
                    Item::Verdict(verdict) => waiting.extend(verdict.chain()),
                    Item::Lookup { query: Query::Set { set, .. }, .. }
                    | Item::VerdictMap { set, .. }
                        if sets.insert(set.index) =>
                    {
                        waiting.extend(self.sets[set.index].chains());
                    }
                    _ => {}
                }
            }
        }
        (chains, sets)
    }
}

impl Item {
    pub fn reads(&self, words: std::ops::Range<u8>) -> bool {
        match self {
            Self::Match(condition) => {
                condition.0.iter().flatten().any(|test| words.contains(&test.word))
            }
            Self::Lookup { query: Query::Set { key, .. }, .. } | Self::VerdictMap { key, .. } => {
                key.0.iter().any(|bit| matches!(bit, Bit::Key { word, .. } if words.contains(word)))
            }
            Self::Assign(assignment) => assignment.take != 0 && words.contains(&assignment.source),
            _ => false,
        }
    }
}

impl Set {
    /// Those that its verdicts lead to, once for each.
    pub fn chains(&self) -> impl Iterator<Item = usize> {
        let verdicts = self.elements.iter().map(|element| element.verdict).chain(self.catch_all);
        verdicts.filter_map(|verdict| verdict?.chain())
    }
}

impl Verdict {
    pub fn chain(self) -> Option<usize> {
        match self {
            Self::Jump(chain) | Self::Goto(chain) => Some(chain.index),
            _ => None,
        }
    }
}
