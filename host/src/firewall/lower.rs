//! Turns one base chain, with the chains that it reaches, into blocks.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::{self, Break, Continue};

use shunt_helpers::classifier::{Action, Assignment, Image, Place, Stack, Target};

use super::condition::Known;
use super::lookup::{Lookup, Lookups, read_map};
use super::program::{Outcome, Program, Site};
use super::{Condition, CounterId, Doubt, Item, Query, Rule, Set, Table, Value, Verdict, key};
use crate::abi;
use crate::snapshot::HookPoint;

/// A rule that would have more alternatives goes on in a block of its own.
const MAX_ALTERNATIVES: usize = 64;
/// After so many rules that mind one rare trait, a chain sends all packets with it to Linux.
const NARROW_GUARDS: usize = 8;

/// Where a base chain stands on a packet's way.
pub struct Station<'a> {
    pub table: &'a Table,
    /// Of the policy.
    pub site: Site,
    pub point: HookPoint,
    pub known: &'a Known,
    pub before_tracking: bool,
    /// Where accepted packets go on.
    pub onward: Target,
}

pub struct Lowering<'a, 'p> {
    station: Station<'a>,
    program: &'p mut Program,
    lookups: &'p mut Lookups<'a>,
    /// A block that only applies the policy.
    policy: u32,
    blocks: HashMap<usize, u32>,
    waiting: Vec<usize>,
    /// In the chain at hand.
    guards: HashMap<Doubt, usize>,
    /// Conditions under which an earlier step of their block has done all that there is to do.
    settled: HashSet<(u32, Condition)>,
}

/// A rule, lowered up to some item.
struct Cursor<'a> {
    rule: &'a Rule,
    site: Site,
    block: u32,
    /// `block` is for this rule alone.
    branched: bool,
    /// Holds for the packets in `block` that get this far.
    condition: Condition,
    /// What happens to those, and has no step yet.
    pending: Action,
    /// A match on the way that only Linux can judge.
    unknown: Option<String>,
}

impl<'a, 'p> Lowering<'a, 'p> {
    /// Fills the empty block `entry`.
    pub fn run(
        station: Station<'a>,
        entry: u32,
        program: &'p mut Program,
        lookups: &'p mut Lookups<'a>,
    ) {
        let chain = station.site.chain;
        let policy = program.add_block(Action::default());
        let blocks = HashMap::new();
        let mut this = Self {
            station,
            program,
            lookups,
            policy,
            blocks,
            waiting: Vec::new(),
            guards: HashMap::new(),
            settled: HashSet::new(),
        };
        let action = this.policy_action();
        for block in [entry, policy] {
            this.program.blocks[block as usize].otherwise = action;
        }
        this.chain(chain, entry);
        while let Some(chain) = this.waiting.pop() {
            this.chain(chain, this.blocks[&chain]);
        }
    }

    fn policy_action(&mut self) -> Action {
        let Station { table, site, .. } = self.station;
        let base = table.chains[site.chain].base.as_ref();
        let counter = base.and_then(|base| base.counter).map_or(0, |id| self.counter(id));
        let action = if base.is_some_and(|base| base.drops) {
            self.dropping(site)
        } else {
            self.accepting(site)
        };
        Action { counter, ..action }
    }

    fn accepting(&mut self, site: Site) -> Action {
        let label = self.program.label(site, Outcome::Accept);
        Action { label, stack: Stack::Clear, ..Action::go(self.station.onward) }
    }

    fn dropping(&mut self, site: Site) -> Action {
        Action {
            label: self.program.label(site, Outcome::Drop),
            ..Action::go(Target::Stop(abi::SEGMENT_DROPS))
        }
    }

    fn returning(&self) -> Action {
        Action { stack: Stack::Pop, ..enter(self.policy) }
    }

    fn counter(&mut self, id: CounterId) -> u32 {
        let padding =
            if self.station.point == HookPoint::Ingress { abi::COUNTS_PADDING } else { 0 };
        self.program.counter(id) | padding
    }

    fn block_of(&mut self, chain: usize) -> u32 {
        let returning = self.returning();
        *self.blocks.entry(chain).or_insert_with(|| {
            self.waiting.push(chain);
            self.program.add_block(returning)
        })
    }

    fn chain(&mut self, chain: usize, block: u32) {
        self.guards.clear();
        for (index, rule) in self.station.table.chains[chain].rules.iter().enumerate() {
            if self.program.size > Image::MAX_CELLS {
                return;
            }
            let mut at = Cursor {
                rule,
                site: Site { chain, rule: Some(index), ..self.station.site },
                block,
                branched: false,
                condition: Condition::always(),
                pending: Action::default(),
                unknown: None,
            };
            if rule.items.iter().try_for_each(|item| self.item(&mut at, item)).is_continue()
                && at.pending != Action::default()
            {
                self.emit(&mut at, |next| Action::go(Target::At(next)));
            }
        }
    }

    /// Breaks if no packet gets further in the rule.
    fn item(&mut self, at: &mut Cursor<'a>, item: &'a Item) -> ControlFlow<()> {
        if self.station.point == HookPoint::Postrouting && item.reads(key::IN..key::OUT) {
            self.guard(at, Doubt::Bridged)?;
        }
        match item {
            Item::Match(condition) => return self.narrow(at, condition.clone()),
            Item::Lookup { query, inverted } => return self.lookup(at, query, *inverted),
            Item::Doubt(doubt) => return self.guard(at, *doubt),
            Item::UnknownMatch(what) => _ = at.unknown.get_or_insert_with(|| what.to_string()),
            Item::Unsupported(what) => return self.defer(at, what),
            Item::ChangesIpset(_) => return self.defer(at, "the target SET"),
            _ => match at.unknown.clone() {
                Some(what) => return self.defer(at, &what),
                None => return self.effect(at, item),
            },
        }
        Continue(())
    }

    fn effect(&mut self, at: &mut Cursor<'a>, item: &Item) -> ControlFlow<()> {
        let table = self.station.table;
        match item {
            Item::Count(nth) => self.count(at, at.rule.counter(*nth)),
            Item::CountNamed(counter) => self.count(at, table.counters[counter.index].1),
            Item::Assign(assignment) => self.assign(at, *assignment),
            Item::Notrack if self.station.before_tracking => {
                self.assign(at, Assignment::constant(key::CT_STATE, 0, abi::CT_STATE_UNTRACKED));
            }
            Item::VerdictMap { set, key } => {
                return self.verdict_map(at, &table.sets[set.index], key);
            }
            Item::Verdict(Verdict::Continue) => {}
            Item::Verdict(Verdict::Other) => return self.defer(at, "its verdict"),
            Item::Verdict(verdict) => {
                let action = self.verdict(at, *verdict, self.program.after_next_step(at.block));
                self.emit(at, |_| action);
                return Break(());
            }
            _ => {}
        }
        Continue(())
    }

    fn verdict(&mut self, at: &Cursor<'a>, verdict: Verdict, next_rule: Place) -> Action {
        match verdict {
            Verdict::Accept => self.accepting(at.site),
            Verdict::Drop => self.dropping(at.site),
            Verdict::Jump(chain) => call(self.block_of(chain.index), next_rule),
            Verdict::Goto(chain) => enter(self.block_of(chain.index)),
            Verdict::Return => self.returning(),
            Verdict::Continue | Verdict::Break => Action::go(Target::At(next_rule)),
            Verdict::Other => self.program.defer(at.site, at.rule.id, "its verdict", true),
        }
    }

    /// Adds a step with the pending effects. `action` is told the place after it.
    fn emit(&mut self, at: &mut Cursor<'a>, action: impl FnOnce(Place) -> Action) {
        let Action { counter, assignment, .. } = std::mem::take(&mut at.pending);
        let action =
            Action { counter, assignment, ..action(self.program.after_next_step(at.block)) };
        self.program.add_step(at.block, at.condition.clone(), action);
    }

    fn move_to(&mut self, at: &mut Cursor<'a>, block: u32) {
        (at.block, at.branched, at.condition) = (block, true, Condition::always());
    }

    fn branch(&mut self, at: &mut Cursor<'a>) {
        let block =
            self.program.add_block(Action::go(Target::At(self.program.after_next_step(at.block))));
        self.emit(at, |_| enter(block));
        self.move_to(at, block);
    }

    /// Gives the pending effects their step. After an assignment the condition may no longer hold.
    fn settle(&mut self, at: &mut Cursor<'a>) {
        if at.pending.assignment.is_some() {
            self.branch(at);
        } else if at.pending.counter != 0 {
            self.emit(at, |next| Action::go(Target::At(next)));
        }
    }

    fn count(&mut self, at: &mut Cursor<'a>, id: CounterId) {
        if at.pending.counter != 0 {
            self.settle(at);
        }
        at.pending.counter = self.counter(id);
    }

    fn assign(&mut self, at: &mut Cursor<'a>, assignment: Assignment) {
        if assignment.word == key::CT_MARK {
            // Only to list the rule: the program finds such packets by itself.
            self.program.defer(
                at.site,
                at.rule.id,
                "packets that change their connection's mark",
                true,
            );
        }
        if at.pending.assignment.is_some() {
            self.settle(at);
        }
        at.pending.assignment = Some(assignment);
    }

    fn defer(&mut self, at: &Cursor<'a>, because: &str) -> ControlFlow<()> {
        let action = self.program.defer(at.site, at.rule.id, because, true);
        self.program.add_step(at.block, at.condition.clone(), action);
        Break(())
    }

    fn narrow(&mut self, at: &mut Cursor<'a>, condition: Condition) -> ControlFlow<()> {
        let condition = condition.given(self.station.known);
        if condition.is_always() {
            return Continue(());
        }
        self.settle(at);
        if at.condition.0.len() * condition.0.len() > MAX_ALTERNATIVES {
            self.branch(at);
        }
        at.condition = at.condition.and(&condition);
        if at.condition.is_never() { Break(()) } else { Continue(()) }
    }

    /// For a step after which no packet in `block` meets `condition`: whether any does before it.
    fn is_first(&mut self, block: u32, condition: &Condition) -> bool {
        let can_change =
            condition.0.iter().flatten().any(|test| key::ASSIGNED.contains(&test.word));
        !condition.is_never() && (can_change || self.settled.insert((block, condition.clone())))
    }

    /// Sends to Linux those of the packets so far for which `condition` holds.
    fn defer_some(&mut self, at: &Cursor<'a>, condition: &Condition, because: &str, listed: bool) {
        let condition = at.condition.and(condition);
        if self.is_first(at.block, &condition) {
            let action = self.program.defer(at.site, at.rule.id, because, listed);
            self.program.add_step(at.block, condition, action);
        }
    }

    fn guard(&mut self, at: &mut Cursor<'a>, doubt: Doubt) -> ControlFlow<()> {
        let doubtful = doubt.condition(self.station.point).given(self.station.known);
        if doubtful.is_always() {
            return self.defer(at, doubt.describe());
        }
        // This very rule may have set a word that the doubt reads.
        let assigned = at.pending.assignment.map(|assignment| assignment.word);
        if doubtful.0.iter().flatten().any(|test| Some(test.word) == assigned) {
            self.settle(at);
        }
        let earlier = self.guards.entry(doubt).or_default();
        if doubtful.is_never() || *earlier > NARROW_GUARDS {
            return Continue(());
        }
        if doubt.is_rare() && !at.branched {
            *earlier += 1;
        }
        if *earlier > NARROW_GUARDS {
            let action = self.program.defer(at.site, at.rule.id, doubt.describe(), false);
            self.program.add_step(at.block, doubtful, action);
        } else {
            self.defer_some(at, &doubtful, doubt.describe(), false);
        }
        Continue(())
    }

    fn lookup(&mut self, at: &mut Cursor<'a>, query: &'a Query, inverted: bool) -> ControlFlow<()> {
        let answer = self.lookups.answer(self.station.site.table, query, self.program);
        if answer.reads_ports {
            self.guard(at, Doubt::OddTransport)?;
        }
        self.settle(at);
        let [members, others] = match answer.lookup {
            None => return self.defer(at, &answer.needs_linux.unwrap_or_default()),
            Some(Lookup::Inline(conditions)) => conditions,
            Some(Lookup::Call { block, pending, member }) => {
                if pending.is_none() {
                    self.branch(at);
                }
                let asking = at.condition.and(&Condition::all(pending));
                let action = call(block, self.program.after_next_step(at.block));
                if self.is_first(at.block, &asking) {
                    self.program.add_step(at.block, asking, action);
                }
                [member, member.opposite()].map(Condition::from)
            }
        };
        match answer.needs_linux {
            None => self.narrow(at, if inverted { others } else { members }),
            Some(because) => {
                self.defer_some(at, &members, &because, true);
                self.narrow(at, Condition::constant(inverted))
            }
        }
    }

    fn verdict_map(&mut self, at: &mut Cursor<'a>, set: &Set, key: &Value) -> ControlFlow<()> {
        let (fields, needs_linux) = match read_map(set, key) {
            Ok(read) => read,
            Err(because) => return self.defer(at, &because),
        };
        let next_rule = self.program.after_next_step(at.block);
        let [map, rest] =
            [(); 2].map(|()| self.program.add_block(Action::go(Target::At(next_rule))));
        for (condition, verdict) in fields.by_verdict(set) {
            let condition = condition.given(self.station.known);
            if condition.is_never() {
                continue;
            }
            let action = match (&needs_linux, verdict.unwrap_or(Verdict::Other)) {
                (Some(because), _) => self.program.defer(at.site, at.rule.id, because, true),
                (None, Verdict::Continue) => enter(rest),
                (None, verdict) => self.verdict(at, verdict, next_rule),
            };
            self.program.add_step(map, condition, action);
        }
        self.emit(at, |_| enter(map));
        self.move_to(at, rest);
        Continue(())
    }
}

pub fn enter(block: u32) -> Action {
    Action::go(Target::At(Place::start(block)))
}

fn call(block: u32, back: Place) -> Action {
    Action { stack: Stack::Push(back), ..enter(block) }
}
