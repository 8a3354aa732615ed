//! Reads netfilter as a whole, together with the generation that the reading is good for.

mod ipset;
mod legacy;
mod legacy_table;
mod nft_expressions;
mod nft_journal;
mod nft_loads;
mod nft_registers;
mod nft_sets;
mod nft_table;
mod nftables;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use ipset::Ipsets;
use legacy::LegacyIptables;
use nft_journal::Journal;
use nftables::Nftables;

use super::survey::{self, Surveyor};
use crate::error::Doing;
use crate::firewall::{CounterId, Item, Query, Ruleset, Table};
use crate::snapshot::{Course, Firewall};
use crate::{Count, Error, Result, abi};

const TRIES: usize = 5;

/// What the kernel's own counters stood at when their rules were read.
pub type Counts = HashMap<CounterId, Count>;

pub struct FirewallReader {
    course: Course,
    nftables: Option<Nftables>,
    legacy: LegacyIptables,
    ipsets: Ipsets,
    /// The tables of nftables, and the ipsets that lie on the course in any table.
    tables: Vec<Arc<Table>>,
    wanted_ipsets: BTreeSet<u16>,
    /// What the guard reads in the kernel for as long as `tables` is right.
    pub generation: u32,
}

/// What a reading is to look at.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub announced: bool,
    /// `Some` at a poll, and then whether everything is to be read whatever it costs.
    pub poll: Option<bool>,
}

impl FirewallReader {
    pub fn open(course: Course) -> Result<Self> {
        let mut nftables = Nftables::open().doing("ask for nftables")?;
        if let Some(nftables) = &mut nftables {
            nftables.course = course;
            nftables.journal = Some(Journal::subscribe().doing("listen to netlink")?);
        }
        Ok(Self {
            course,
            nftables,
            legacy: LegacyIptables::default(),
            ipsets: Ipsets::default(),
            tables: Vec::new(),
            wanted_ipsets: BTreeSet::new(),
            generation: 0,
        })
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.nftables.as_ref()?.journal.as_ref()?.as_fd())
    }

    /// Whether nftables has announced a change since the last call or reading.
    pub fn announced(&mut self) -> io::Result<bool> {
        self.nftables
            .as_mut()
            .and_then(|nftables| nftables.journal.as_mut())
            .map_or(Ok(false), Journal::follow)
    }

    /// Reads nftables again if it was announced to have changed, or `survey` shows that it has.
    pub fn read(
        &mut self,
        surveyor: &Surveyor,
        survey: &abi::survey,
        known: &Firewall,
        occasion: Occasion,
    ) -> Result<Firewall> {
        let mut hooks = survey::hooks(survey, self.course);
        let mut incomplete = false;
        let stale = occasion.announced
            || known.incomplete
            || survey.generation != self.generation
            || !hooks.has_hooks_of(known)
            || (occasion.poll.is_some() && self.lost_a_table().doing("read nftables")?);
        if stale {
            let attempts = (0..TRIES).map(|_| self.read_nftables(surveyor).transpose());
            match attempts.flatten().next().transpose()? {
                Some(survey) => {
                    (self.generation, hooks) =
                        (survey.generation, survey::hooks(&survey, self.course))
                }
                None => incomplete = true,
            }
        }
        let Some(forced) = occasion.poll.or(stale.then_some(false)) else {
            return Ok(known.clone());
        };
        // A drop may have just moved from nftables to a legacy policy, which shows in no summary.
        incomplete |= !self.legacy.poll(forced || stale).doing("read legacy iptables")?;

        let tables: Vec<_> = self.tables.iter().chain(self.legacy.tables()).cloned().collect();
        if tables != known.rules.tables {
            self.ipsets.distrust();
            self.wanted_ipsets =
                tables.iter().flat_map(|table| ipsets_met_in(table, self.course)).collect();
        }
        let ipsets = self.ipsets.poll(&self.wanted_ipsets, forced).doing("read the ipsets")?;
        Ok(Firewall { rules: Ruleset { tables, ipsets }, incomplete, ..hooks })
    }

    /// A table that goes with its owner's socket is not announced, and raises no generation.
    fn lost_a_table(&mut self) -> io::Result<bool> {
        let owned = self.tables.iter().any(|table| table.owned);
        let Some(nftables) = self.nftables.as_mut().filter(|_| owned) else { return Ok(false) };
        let handles = nftables.table_handles()?;
        Ok(self.tables.iter().any(|table| !handles.contains(&table.handle)))
    }

    /// Returns a survey from the same generation, or `None` if the rules changed meanwhile.
    fn read_nftables(&mut self, surveyor: &Surveyor) -> Result<Option<abi::survey>> {
        let Some(nftables) = &mut self.nftables else { return surveyor.namespace().map(Some) };
        let read = read_whole(nftables, &mut Counts::new(), || surveyor.namespace())?;
        Ok(read.map(|(tables, survey)| {
            // An unchanged table stays the same object, which makes comparing it free.
            let known =
                |table: &Table| self.tables.iter().find(|known| ***known == *table).cloned();
            self.tables = tables
                .into_iter()
                .map(|table| known(&table).unwrap_or_else(|| table.into()))
                .collect();
            survey
        }))
    }
}

/// The tables, and what `meanwhile` gives in their generation; `None` if that ended too soon.
fn read_whole<T>(
    nftables: &mut Nftables,
    counts: &mut Counts,

    meanwhile: impl FnOnce() -> Result<T>,
) -> Result<Option<(Vec<Table>, T)>> {
    const ACTION: &str = "read nftables";
    let generation = nftables.generation().doing(ACTION)?;
    nftables.wait_for_commits().doing(ACTION)?;
    let other = meanwhile()?;
    Ok(nftables.tables(generation, counts).doing(ACTION)?.map(|tables| (tables, other)))
}

fn ipsets_met_in(table: &Table, course: Course) -> Vec<u16> {
    let rules = table.reach(course).0.into_iter().flat_map(|chain| &table.chains[chain].rules);
    let ipset = |item: &Item| match item {
        Item::Lookup { query: Query::Ipset { index, .. }, .. } => Some(*index),
        _ => None,
    };
    rules.flat_map(|rule| &rule.items).filter_map(ipset).collect()
}

/// Every table, without the elements of its sets, and the kernel's counts.
pub fn read_counted() -> Result<(Vec<Table>, Counts)> {
    let mut nftables = Nftables::open().doing("ask for nftables")?;
    for _ in 0..TRIES {
        let mut counts = Counts::new();
        let modern = match &mut nftables {
            Some(nftables) => read_whole(nftables, &mut counts, || Ok(()))?.map(|read| read.0),
            None => Some(Vec::new()),
        };
        let legacy = legacy::read_all(&mut counts).doing("read legacy iptables")?;
        if let Some((mut tables, legacy)) = modern.zip(legacy) {
            tables.extend(legacy);
            return Ok((tables, counts));
        }
    }
    Err(Error::remediable("the rules keep changing", "ask again once they rest"))
}
