//! Dumps the tables of nftables, iptables-nft's among them.

use std::collections::{BTreeSet, HashMap};
use std::io;

use rustix::net::netlink::NETFILTER;

use super::Counts;
use super::nft_expressions::{self, Names};
use super::nft_journal::{self, ChainKey, Chains, Journal, Listed};
use super::nft_sets;

use crate::firewall::{
    Backend, Base, Chain, Item, Reference, Rule, Scope, Set, Table, Trust, digest,
};
use crate::netlink::headers::Nfgenmsg;
use crate::netlink::{Attributes, Request, Socket, Value, errno};
use crate::snapshot::HookPoint;

const NFT_MSG_GETFLOWTABLE: libc::c_int = 23;
/// The first attribute of every kind of object.
const TABLE: u16 = 1;
const NFTA_TABLE_FLAGS: u16 = 2;
const NFTA_TABLE_HANDLE: u16 = 4;
const NFT_TABLE_F_DORMANT: u32 = 1;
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
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_HANDLE: u16 = 3;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_RULE_USERDATA: u16 = 7;
const NFTA_OBJ_NAME: u16 = 2;
const NFTA_OBJ_TYPE: u16 = 3;
const NFTA_OBJ_DATA: u16 = 4;
const NFTA_OBJ_HANDLE: u16 = 6;
const NFTA_GEN_ID: u16 = 1;

/// A table while it is being read.
struct Draft {
    table: Table,
    names: Names,
    /// By chain: its rules, and the jumps to it.
    uses: Vec<u32>,
    /// The anonymous ones, which some kernels count once more.
    bound: BTreeSet<usize>,
}

/// Each chain with its handle.
type Existing = HashMap<ChainKey, u64>;

/// By family and name.
type Drafts = HashMap<(u8, Vec<u8>), Draft>;

pub struct Nftables {
    socket: Socket,
    /// For a reader that follows changes, and then wants the elements of sets too.
    pub journal: Option<Journal>,
}

impl Nftables {
    /// `None` on a kernel without nftables.
    pub fn open() -> io::Result<Option<Self>> {
        let Some(mut this) =
            Socket::optional(NETFILTER)?.map(|socket| Self { socket, journal: None })
        else {
            return Ok(None);
        };
        match this.generation() {
            Err(error) if matches!(errno(&error), Some(libc::EINVAL | libc::EOPNOTSUPP)) => {
                Ok(None)
            }
            other => other.map(|_| Some(this)),
        }
    }

    pub fn generation(&mut self) -> io::Result<Option<u32>> {
        self.socket.get(&request(libc::NFT_MSG_GETGEN, 0), |message| {
            Ok(message.payload.split::<Nfgenmsg>()?.1.big_endian(NFTA_GEN_ID))
        })
    }

    /// Returns once no transaction that had begun is still under way.
    ///
    /// A commit raises the generation before it applies chain policies, and dumps take no lock. An
    /// empty batch changes nothing, but needs the lock that a commit holds until after `NEWGEN`.
    pub fn wait_for_commits(&mut self) -> io::Result<()> {
        let resource = (libc::NFNL_SUBSYS_NFTABLES as u16).to_be();
        let [begin, end] = [libc::NFNL_MSG_BATCH_BEGIN, libc::NFNL_MSG_BATCH_END]
            .map(|kind| Request::new(kind as u16, Nfgenmsg { resource, ..Default::default() }));
        self.socket.send(&[&begin, &end], 0)
    }

    /// Call it after [`Nftables::wait_for_commits`]. `None` if `generation` has ended meanwhile.
    pub fn tables(
        &mut self,
        generation: Option<u32>,
        counts: &mut Counts,
    ) -> io::Result<Option<Vec<Table>>> {
        let mut rules = None;
        if let Some(journal) = &mut self.journal {
            journal.follow()?;
            rules = journal.chains.take();
        }
        let mut dumped = Chains::new();
        let read = self.read(rules.as_ref(), &mut dumped, counts);
        let lasted = self.generation()? == generation;
        let (mut tables, mut existing) = match read {
            Ok((tables, existing)) if lasted => (Some(tables), Some(existing)),
            Err(error) if lasted && error.kind() != io::ErrorKind::Interrupted => {
                return Err(error);
            }
            _ => (None, None),
        };
        // If the use counts disagree with the journal, all is dumped.
        if rules.is_some() && tables.iter().flatten().any(|table| table.lacks_rules) {
            (rules, tables, existing) = (None, None, None);
        }
        let Some(journal) = &mut self.journal else { return Ok(tables) };
        if let Some(existing) = existing {
            let rules = rules.get_or_insert_default();
            rules.extend(dumped);
            rules.retain(|chain, _| existing.contains_key(chain));
            journal.names = existing
                .into_iter()
                .map(|((family, table, name), handle)| ((family, table, handle), name))
                .collect();
        }
        journal.chains = rules;
        Ok(tables)
    }

    /// The tables, and the chains in them. Adds to `dumped` what is not `known`.
    fn read(
        &mut self,
        known: Option<&Chains>,
        dumped: &mut Chains,
        counts: &mut Counts,
    ) -> io::Result<(Vec<Table>, Existing)> {
        let with_elements = self.journal.is_some();
        let mut drafts = self.empty_tables()?;
        let dormant = |drafts: &Drafts| -> BTreeSet<u64> {
            drafts
                .values()
                .filter(|draft| draft.table.dormant)
                .map(|draft| draft.table.handle)
                .collect()
        };
        self.each(libc::NFT_MSG_GETCHAIN, &mut drafts, |draft, chain| {
            draft.add_chain(chain, counts)
        })?;
        self.each(libc::NFT_MSG_GETOBJ, &mut drafts, |draft, object| {
            draft.add_object(object, counts)
        })?;
        self.each(libc::NFT_MSG_GETSET, &mut drafts, |draft, set| {
            nft_sets::declare(set, &mut draft.table, &mut draft.names)
        })?;
        self.each(NFT_MSG_GETFLOWTABLE, &mut drafts, |draft, _| {
            draft.table.has_flowtable = true;
            Ok(())
        })?;
        if known.is_none() && !drafts.is_empty() {
            self.dump_rules(&request(libc::NFT_MSG_GETRULE, 0), dumped)?;
        }
        let mut existing = Existing::new();
        for ((family, table), draft) in &mut drafts {
            for (name, chain) in draft.names.chains.clone() {
                let key = (*family, table.clone(), name);
                if let Some(None) = known.and_then(|known| known.get(&key)) {
                    let of_chain = request(libc::NFT_MSG_GETRULE, *family)
                        .name(TABLE, table)
                        .name(NFTA_RULE_CHAIN, &key.2);
                    dumped.insert(key.clone(), Some(Listed::default()));
                    self.dump_rules(&of_chain, dumped)?;
                }
                let listed = dumped.get(&key).or(known.and_then(|known| known.get(&key)));
                for rule in listed.into_iter().flatten().flat_map(Listed::rules) {
                    draft.add_rule(chain.index, Value(rule).split::<Nfgenmsg>()?.1, counts)?;
                }
                existing.insert(key, chain.identity);
            }
        }
        for ((family, name), draft) in drafts.iter_mut().filter(|_| with_elements) {
            let elements = request(libc::NFT_MSG_GETSETELEM, *family).name(TABLE, name);
            nft_sets::fill(&mut self.socket, &elements, &mut draft.table, &draft.names)?;
        }

        // A transaction that is later aborted can make a table look dormant, and move use counts.
        self.wait_for_commits()?;
        let mut same = dormant(&self.empty_tables()?) == dormant(&drafts);
        self.each(libc::NFT_MSG_GETCHAIN, &mut drafts, |draft, chain| {
            let found =
                chain.get(NFTA_CHAIN_NAME).and_then(|name| draft.names.chains.get(name.name()));
            same &= found.map(|found| draft.uses[found.index]) == chain.big_endian(NFTA_CHAIN_USE);
            Ok(())
        })?;
        if !same {
            return Err(io::ErrorKind::Interrupted.into());
        }
        for draft in drafts.values_mut().filter(|_| with_elements) {
            draft.table.lacks_rules = draft.lacks_rules();
        }
        let mut tables: Vec<Table> = drafts.into_values().map(|draft| draft.table).collect();
        tables.sort_by_key(|table| table.handle);
        Ok((tables, existing))
    }

    fn dump_rules(&mut self, request: &Request, chains: &mut Chains) -> io::Result<()> {
        let consistent = self.socket.stream(request, |message| {
            let (chain, handle) = nft_journal::place_of(message)?;
            chains.entry(chain).or_default().get_or_insert_default().push(handle, message);
            Ok(())
        })?;
        if consistent { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    }

    fn empty_tables(&mut self) -> io::Result<Drafts> {
        let tables = self.socket.dump(&request(libc::NFT_MSG_GETTABLE, 0), |message| {
            let (header, attributes) = message.payload.split::<Nfgenmsg>()?;
            let Some((scope, name)) = scope(header.family).zip(attributes.get(TABLE)) else {
                return Ok(None);
            };
            let table = Table {
                dormant: attributes.big_endian(NFTA_TABLE_FLAGS).unwrap_or(0) & NFT_TABLE_F_DORMANT
                    != 0,
                handle: attributes.big_endian_64(NFTA_TABLE_HANDLE).unwrap_or(0),
                ..Table::new(Backend::Nftables, scope, name.text())
            };
            let draft =
                Draft { table, names: Names::default(), uses: Vec::new(), bound: BTreeSet::new() };
            Ok(Some(((header.family, name.name().to_vec()), draft)))
        })?;
        Ok(tables.into_iter().collect())
    }

    /// Shows `visit` each object of one kind, with its table.
    fn each(
        &mut self,
        kind: libc::c_int,
        drafts: &mut Drafts,
        mut visit: impl FnMut(&mut Draft, Attributes<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        if drafts.is_empty() {
            return Ok(());
        }
        let consistent = self.socket.stream(&request(kind, 0), |message| {
            let (header, object) = message.payload.split::<Nfgenmsg>()?;
            let table = object.get(TABLE).map(|name| (header.family, name.name().to_vec()));
            table
                .and_then(|table| drafts.get_mut(&table))
                .map_or(Ok(()), |draft| visit(draft, object))
        })?;
        if consistent { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    }
}

impl Draft {
    fn add_chain(&mut self, attributes: Attributes<'_>, counts: &mut Counts) -> io::Result<()> {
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
                    .and_then(|hook| point(self.table.scope, hook))
                    .filter(|_| !translates),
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

    fn add_object(&mut self, attributes: Attributes<'_>, counts: &mut Counts) -> io::Result<()> {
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

    fn add_rule(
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
    fn lacks_rules(&self) -> bool {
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

fn request(message: libc::c_int, family: u8) -> Request {
    let kind = libc::NFNL_SUBSYS_NFTABLES << 8 | message;
    Request::new(kind as u16, Nfgenmsg { family, ..Default::default() })
}

fn scope(family: u8) -> Option<Scope> {
    match family.into() {
        libc::NFPROTO_IPV4 => Some(Scope::Ip),
        libc::NFPROTO_IPV6 => Some(Scope::Ip6),
        libc::NFPROTO_INET => Some(Scope::Inet),
        libc::NFPROTO_NETDEV => Some(Scope::Netdev),
        // ARP and bridged frames stay with Linux anyway.
        _ => None,
    }
}

fn point(scope: Scope, hook: u32) -> Option<HookPoint> {
    match (scope, hook as libc::c_int) {
        (Scope::Netdev, libc::NF_NETDEV_INGRESS) | (Scope::Inet, libc::NF_INET_INGRESS) => {
            Some(HookPoint::Ingress)
        }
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
