//! Dumps the tables of nftables, iptables-nft's among them.

use std::collections::{BTreeSet, HashMap};
use std::io;

use rustix::net::netlink::NETFILTER;

use super::Counts;
use super::nft_journal::{self, ChainKey, Chains, Journal, Listed};
use super::nft_sets;
use super::nft_table::Draft;

use crate::firewall::Table;
use crate::netlink::headers::Nfgenmsg;
use crate::netlink::{Attributes, Request, Socket, Value, errno};

const NFT_MSG_GETFLOWTABLE: libc::c_int = 23;
/// The first attribute of every kind of object.
const TABLE: u16 = 1;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_GEN_ID: u16 = 1;

/// Each chain with its handle.
type Existing = HashMap<ChainKey, u64>;

/// By family and name.
type Drafts = HashMap<(u8, Vec<u8>), Draft>;

pub struct Nftables {
    socket: Socket,
    /// For a reader that follows changes, and then wants the elements of sets too.
    pub journal: Option<Journal>,
    pub course: crate::snapshot::Course,
}

impl Nftables {
    /// `None` on a kernel without nftables.
    pub fn open() -> io::Result<Option<Self>> {
        let Some(mut this) = Socket::optional(NETFILTER)?.map(|socket| Self {
            socket,
            journal: None,
            course: Default::default(),
        }) else {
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
            nft_sets::fill(
                &mut self.socket,
                self.course,
                &elements,
                &mut draft.table,
                &draft.names,
            )?;
        }

        // A transaction that is later aborted can make a table look dormant, and move use counts.
        self.wait_for_commits()?;
        let mut same = dormant(&self.empty_tables()?) == dormant(&drafts);
        self.each(libc::NFT_MSG_GETCHAIN, &mut drafts, |draft, chain| {
            same &= draft.has_same_uses(chain);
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

    pub fn table_handles(&mut self) -> io::Result<BTreeSet<u64>> {
        Ok(self.empty_tables()?.values().map(|draft| draft.table.handle).collect())
    }

    fn empty_tables(&mut self) -> io::Result<Drafts> {
        let tables = self.socket.dump(&request(libc::NFT_MSG_GETTABLE, 0), |message| {
            let (header, attributes) = message.payload.split::<Nfgenmsg>()?;
            let name = attributes.get(TABLE).unwrap_or_default();
            Ok(Draft::new(header.family, name, attributes)
                .map(|draft| ((header.family, name.name().to_vec()), draft)))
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

fn request(message: libc::c_int, family: u8) -> Request {
    let kind = libc::NFNL_SUBSYS_NFTABLES << 8 | message;
    Request::new(kind as u16, Nfgenmsg { family, ..Default::default() })
}
