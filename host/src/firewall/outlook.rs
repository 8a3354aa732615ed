//! Whether a chain can accept a packet that has met a rule which only Linux can apply. One that
//! is dropped or rejected anyway, as behind a `log` at a chain's end, does no harm.

use std::collections::HashMap;

use super::condition::Known;
use super::lookup::{Lookups, read_map};
use super::program::Site;
use super::{Condition, Item, Query, Rule, Ruleset, Set, Table, Value, Verdict};
use crate::snapshot::HookPoint;

/// The worst that holds for any packet that gets to some place.
#[derive(Clone, Default)]
pub enum Fate {
    #[default]
    Unreached,
    Judged,
    /// The text completes "needs Linux for ...".
    Unjudged(Site, String),
}

impl Fate {
    /// Of packets that get here, and go on to where judged ones have the fate `later`.
    #[must_use]
    pub fn then(self, later: Self) -> Self {
        match (self, later) {
            (Self::Unreached, _) | (_, Self::Unreached) => Self::Unreached,
            (Self::Judged, later) => later,
            (earlier, _) => earlier,
        }
    }

    fn join(&mut self, other: Self) {
        if matches!((&*self, &other), (Self::Unreached, _) | (Self::Judged, Self::Unjudged(..))) {
            *self = other;
        }
    }
}

#[derive(Clone, Default)]
struct Exits {
    accepted: Fate,
    returned: Fate,
}

/// The packets in a rule, and those that have gone on to the next.
struct Flow {
    matching: Fate,
    onward: Fate,
    site: Site,
}

impl Flow {
    fn narrow(&mut self, condition: &Condition) {
        if !condition.is_always() {
            self.onward.join(self.matching.clone());
        }
        if condition.is_never() {
            self.matching = Fate::Unreached;
        }
    }

    fn lose_some(&mut self) {
        self.onward.join(self.matching.clone());
    }

    fn defer(&mut self, because: &str) {
        self.matching = self.matching.clone().then(Fate::Unjudged(self.site, because.into()));
    }
}

pub struct Outlook<'a, 'l> {
    table: &'a Table,
    site: Site,
    point: HookPoint,
    known: &'l Known,
    lookups: &'l Lookups<'a>,
    exits: HashMap<usize, Exits>,
}

impl<'a, 'l> Outlook<'a, 'l> {
    /// Of the packets that the base chain at `site` accepts.
    pub fn of(
        rules: &'a Ruleset,
        site: Site,
        point: HookPoint,
        known: &'l Known,
        lookups: &'l Lookups<'a>,
    ) -> Fate {
        let table = &*rules.tables[site.table];
        let mut this = Self { table, site, point, known, lookups, exits: HashMap::new() };
        let Exits { mut accepted, returned } = this.chain(site.chain);
        if table.chains[site.chain].base.as_ref().is_some_and(|base| !base.drops) {
            accepted.join(returned);
        }
        accepted
    }

    fn chain(&mut self, chain: usize) -> Exits {
        if let Some(exits) = self.exits.get(&chain) {
            return exits.clone();
        }
        // The kernel allows no loop, but a reading may be torn.
        self.exits.insert(chain, Exits::default());
        let (mut exits, mut arriving) = (Exits::default(), Fate::Judged);
        for (index, rule) in self.table.chains[chain].rules.iter().enumerate() {
            let site = Site { chain, rule: Some(index), ..self.site };
            arriving = self.rule(
                rule,
                Flow { matching: arriving, onward: Fate::Unreached, site },
                &mut exits,
            );
        }
        exits.returned.join(arriving);
        self.exits.insert(chain, exits.clone());
        exits
    }

    fn rule(&mut self, rule: &'a Rule, mut flow: Flow, exits: &mut Exits) -> Fate {
        let mut unknown = None;
        for item in &rule.items {
            if matches!(flow.matching, Fate::Unreached) {
                break;
            }
            let is_test = matches!(
                item,
                Item::Match(_) | Item::Lookup { .. } | Item::Doubt(_) | Item::UnknownMatch(_)
            );
            if let Some(what) = unknown.take_if(|_| !is_test) {
                flow.defer(what);
                flow.lose_some();
            }
            match item {
                Item::Match(condition) => flow.narrow(&condition.clone().given(self.known)),
                Item::Lookup { query, inverted } => self.lookup(&mut flow, query, *inverted),
                Item::Doubt(doubt) if !doubt.condition(self.point).given(self.known).is_never() => {
                    flow.defer(doubt.describe())
                }
                Item::UnknownMatch(what) => {
                    flow.lose_some();
                    unknown = Some(&**what);
                }
                Item::Unsupported(what) if rejects(what) => flow.matching = Fate::Unreached,
                Item::Unsupported(what) => {
                    flow.defer(what);
                    flow.lose_some();
                    if may_accept(what) {
                        exits.accepted.join(flow.matching.clone());
                    }
                }
                Item::ChangesIpset(_) => flow.defer("the target SET"),
                Item::VerdictMap { set, key } => {
                    self.verdict_map(&mut flow, &self.table.sets[set.index], key, exits)
                }
                Item::Verdict(Verdict::Continue) => {}
                Item::Verdict(verdict) => {
                    let taken = std::mem::take(&mut flow.matching);
                    self.verdict(&mut flow, taken, *verdict, exits);
                }
                _ => {}
            }
        }
        flow.lose_some();
        flow.onward
    }

    fn lookup(&mut self, flow: &mut Flow, query: &'a Query, inverted: bool) {
        if let Some(members) = self.lookups.members(self.site.table, query) {
            let members = members.given(self.known);
            if members.is_always() || members.is_never() {
                return flow.narrow(&Condition::constant(members.is_always() != inverted));
            }
        }
        match self.lookups.mistrust(self.site.table, query) {
            // Only what is listed goes to Linux, and is still a member unless it has just expired.
            Some((because, true)) if !inverted => {
                flow.lose_some();
                flow.defer(&because);
            }
            other => {
                other.iter().for_each(|(because, _)| flow.defer(because));
                flow.lose_some();
            }
        }
    }

    fn verdict_map(&mut self, flow: &mut Flow, set: &Set, key: &Value, exits: &mut Exits) {
        let (fields, doubt) = match read_map(set, key) {
            Ok(read) => read,
            Err(because) => {
                flow.defer(&because);
                return exits.accepted.join(flow.matching.clone());
            }
        };
        let (mut left, mut continuing) = (std::mem::take(&mut flow.matching), Fate::Unreached);
        for (condition, verdict) in fields.by_verdict(set) {
            let condition = condition.given(self.known);
            let mut taken = if condition.is_never() { Fate::Unreached } else { left.clone() };
            if let Some(because) = &doubt {
                taken = taken.then(Fate::Unjudged(flow.site, because.clone()));
            }
            match verdict.unwrap_or(Verdict::Other) {
                Verdict::Continue => continuing.join(taken),
                verdict => self.verdict(flow, taken, verdict, exits),
            }
            if condition.is_always() {
                left = Fate::Unreached;
            }
        }
        flow.onward.join(left);
        flow.matching = continuing;
    }

    fn verdict(&mut self, flow: &mut Flow, taken: Fate, verdict: Verdict, exits: &mut Exits) {
        match verdict {
            Verdict::Drop => {}
            Verdict::Accept => exits.accepted.join(taken),
            Verdict::Return => exits.returned.join(taken),
            Verdict::Continue | Verdict::Break => flow.onward.join(taken),
            Verdict::Other => {
                exits.accepted.join(taken.then(Fate::Unjudged(flow.site, "its verdict".into())))
            }
            Verdict::Jump(chain) | Verdict::Goto(chain) => {
                let Exits { accepted, returned } = self.chain(chain.index);
                exits.accepted.join(taken.clone().then(accepted));
                let back = if matches!(verdict, Verdict::Jump(_)) {
                    &mut flow.onward
                } else {
                    &mut exits.returned
                };
                back.join(taken.then(returned));
            }
        }
    }
}

fn rejects(unsupported: &str) -> bool {
    ["the expression reject", "the target REJECT"].contains(&unsupported)
}

fn may_accept(unsupported: &str) -> bool {
    ["the expression queue", "the target NFQUEUE", "the target TPROXY"].contains(&unsupported)
}
