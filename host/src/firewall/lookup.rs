//! Set lookups. A small set becomes part of its rule's condition. A large one is a block that rules
//! call, and whose answer later rules reuse.

use std::collections::HashMap;

use shunt_helpers::classifier::{Action, Assignment, Stack, Test};

use super::members::{self, Fields, Layers};
use super::program::Program;
use super::{Condition, Item, Query, Ruleset, Trust, key};
use crate::{Family, abi};

/// The most alternatives that a set adds to a rule.
const SMALL: usize = 16;
/// Each has a bit for "looked up", and one for "member".
const MEMOS: u32 = (abi::KEY_MEMO_END - abi::KEY_MEMO) * 16;

#[derive(Clone)]
pub enum Lookup {
    /// With its opposite.
    Inline([Condition; 2]),
    Call {
        block: u32,
        /// Holds if the block has yet to be called; `None` if it must be each time.
        pending: Option<Test>,
        member: Test,
    },
}

#[derive(Clone)]
pub struct Answer {
    /// `None` if Linux must do every lookup.
    pub lookup: Option<Lookup>,
    /// Why Linux must have the members, or all.
    pub needs_linux: Option<String>,
    pub reads_ports: bool,
}

/// For one address family.
pub struct Lookups<'a> {
    rules: &'a Ruleset,
    family: Family,
    /// `None` among them stands for all.
    changing_ipsets: Vec<Option<u16>>,
    answers: HashMap<(Option<usize>, &'a Query), Answer>,
    memos: u32,
}

impl<'a> Lookups<'a> {
    pub fn new(rules: &'a Ruleset, family: Family) -> Self {
        let changing =
            rules.tables.iter().flat_map(|table| table.items()).filter_map(|item| match item {
                Item::ChangesIpset(index) => Some(*index),
                _ => None,
            });
        Self {
            rules,
            family,
            changing_ipsets: changing.collect(),
            answers: HashMap::new(),
            memos: 0,
        }
    }

    pub fn answer(&mut self, table: usize, query: &'a Query, program: &mut Program) -> Answer {
        let owner = matches!(query, Query::Set { .. }).then_some(table);
        if let Some(answer) = self.answers.get(&(owner, query)) {
            return answer.clone();
        }
        let (layers, mut answer) = self.read(table, query);
        let stable = !matches!(query, Query::Set { key, .. } if key.reads(&key::ASSIGNED));
        answer.lookup = layers.map(|layers| self.build(layers, stable, program));
        self.answers.insert((owner, query), answer.clone());
        answer
    }

    /// `None` unless they are just these, and ports play no part.
    pub fn members(&self, table: usize, query: &Query) -> Option<Condition> {
        let (layers, answer) = self.read(table, query);
        let mut layers = layers.filter(|layers| {
            layers.len() <= 1 && answer.needs_linux.is_none() && !answer.reads_ports
        })?;
        Some(layers.pop().map_or_else(Condition::never, |(members, _)| members))
    }

    /// Why lookups need Linux, if any do; and whether only those of members do.
    pub fn mistrust(&self, table: usize, query: &Query) -> Option<(String, bool)> {
        let (layers, answer) = self.read(table, query);
        Some((answer.needs_linux?, layers.is_some()))
    }

    fn read(&self, table: usize, query: &Query) -> (Option<Layers>, Answer) {
        let answer = |needs_linux, reads_ports| Answer { lookup: None, needs_linux, reads_ports };
        let untrusted = |trust: &Trust| matches!(trust, Trust::None(_));
        match query {
            Query::Set { set, key } => {
                let set = &self.rules.tables[table].sets[set.index];
                // Kernels differ in what a negated lookup makes of it.
                let catch_all =
                    set.catch_all.map(|_| Trust::None("has a catch-all element".into()));
                let trust = catch_all.as_ref().unwrap_or(&set.trust);
                let fields = Fields::new(set, key).filter(|_| !untrusted(trust));
                let why = mistrust("set", &set.name, trust);
                let why = why.or_else(|| {
                    fields.is_none().then(|| format!("the key of the set {:?}", set.name))
                });
                (fields.map(|fields| fields.layers(set)), answer(why, false))
            }
            Query::Ipset { index, sources, exceptions } => {
                let Some(set) = self.rules.ipsets.get(index) else {
                    return (None, answer(Some("an ipset that could not be read".into()), false));
                };
                let changing =
                    |changed: &Option<u16>| changed.is_none_or(|changed| changed == *index);
                let trust = match self.changing_ipsets.iter().any(changing) {
                    true => &Trust::None("packets change".into()),
                    false => &set.trust,
                };
                let is_member = |nomatch| {
                    *trust != Trust::Whole || nomatch == *exceptions || !set.has_exceptions
                };
                let layers = (!untrusted(trust))
                    .then(|| members::of_ipset(set, self.family, sources, is_member));
                (layers, answer(mistrust("ipset", &set.name, trust), set.has_ports))
            }
        }
    }

    fn build(&mut self, layers: Layers, stable: bool, program: &mut Program) -> Lookup {
        match layers.as_slice() {
            [] => return Lookup::Inline([Condition::never(), Condition::always()]),
            [(only, true)] if only.0.len() <= SMALL && only.opposite_size() <= SMALL => {
                return Lookup::Inline([only.clone(), only.opposite()]);
            }
            _ => {}
        }
        let memo = (stable && self.memos < MEMOS).then_some(self.memos);
        self.memos += u32::from(memo.is_some());
        let word = memo.map_or(abi::KEY_MEMBER, |memo| abi::KEY_MEMO + memo / 16) as u8;
        let done = 1 << (memo.unwrap_or(0) % 16 * 2);
        let member = done << 1;
        let result = |is_member: bool| Action {
            assignment: Some(Assignment::constant(
                word,
                !(done | member),
                done | (member * u32::from(is_member)),
            )),
            stack: Stack::Pop,
            ..Default::default()
        };
        let block = program.add_block(result(false));
        for (condition, is_member) in layers {
            program.add_step(block, condition, result(is_member));
        }
        let pending = memo.map(|_| Test::equal(word, done, 0));
        Lookup::Call { block, pending, member: Test::equal(word, member, member) }
    }
}

/// A verdict map's fields, and why its members need Linux if they do; or why every packet does.
pub fn read_map(set: &super::Set, key: &super::Value) -> Result<(Fields, Option<String>), String> {
    let doubt = mistrust("map", &set.name, &set.trust);
    match Fields::new(set, key).filter(|_| !matches!(set.trust, Trust::None(_))) {
        Some(fields) => Ok((fields, doubt)),
        None => Err(doubt.unwrap_or(format!("the key of the map {:?}", set.name))),
    }
}

/// Completes "needs Linux for ...".
fn mistrust(kind: &str, name: &str, trust: &Trust) -> Option<String> {
    match trust {
        Trust::Whole => None,
        Trust::Outsiders(why) => {
            Some(format!("members of the {kind} {name:?}, whose elements {why}"))
        }
        Trust::None(why) => Some(format!("the {kind} {name:?}, which {why}")),
    }
}
