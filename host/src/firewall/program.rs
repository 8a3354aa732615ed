//! The classifier's program as it grows, with the meaning of its counters and labels.

use std::collections::HashMap;
use std::sync::Arc;

use shunt_helpers::classifier::{Action, Block, Place, Step, Target};

use super::{Condition, CounterId, RuleName, Ruleset, Ruling, digest};
use crate::abi;

/// A rule, or a base chain's policy, by its indices in the rule set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub table: usize,
    pub chain: usize,
    pub rule: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Accept,
    Drop,
    /// `listed` unless it concerns only unusual packets.
    Linux {
        because: Arc<str>,
        counter: CounterId,
        listed: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Label {
    pub site: Site,
    pub outcome: Outcome,
}

impl Label {
    pub fn ruling(&self, rules: &Ruleset) -> Ruling {
        let table = &rules.tables[self.site.table];
        let (verdict, because) = match &self.outcome {
            Outcome::Accept => ("accept", None),
            Outcome::Drop => ("drop", None),
            Outcome::Linux { because, .. } => ("linux", Some(because.to_string())),
        };
        let rule = RuleName::new(table, &table.chains[self.site.chain], self.site.rule);
        Ruling { rule, verdict: verdict.into(), because }
    }
}

/// Counters and labels are numbered from 1.
#[derive(Default)]
pub struct Program {
    pub blocks: Vec<Block>,
    pub counters: Vec<CounterId>,
    pub labels: Vec<Label>,
    counter_numbers: HashMap<CounterId, u32>,
    deferrals: HashMap<CounterId, u32>,
    /// Its steps and their alternatives, each of which takes a cell.
    pub size: usize,
}

impl Program {
    pub fn add_block(&mut self, otherwise: Action) -> u32 {
        self.blocks.push(Block { steps: Vec::new(), otherwise });
        self.blocks.len() as u32 - 1
    }

    pub fn add_step(&mut self, block: u32, condition: Condition, action: Action) {
        self.size += 1 + condition.0.len();
        self.blocks[block as usize].steps.push(Step { alternatives: condition.0, action });
    }

    /// The place after the step that `block` gets next.
    pub fn after_next_step(&self, block: u32) -> Place {
        Place { block, step: self.blocks[block as usize].steps.len() as u32 + 1 }
    }

    pub fn counter(&mut self, id: CounterId) -> u32 {
        *self.counter_numbers.entry(id).or_insert_with(|| {
            self.counters.push(id);
            self.counters.len() as u32
        })
    }

    pub fn label(&mut self, site: Site, outcome: Outcome) -> u32 {
        self.labels.push(Label { site, outcome });
        self.labels.len() as u32
    }

    /// Sends the packet to Linux, and counts it for the rule `rule_id`.
    pub fn defer(&mut self, site: Site, rule_id: u64, because: &str, listed: bool) -> Action {
        let counter = digest((rule_id, because));
        let label = self.deferrals.get(&counter).copied().unwrap_or_else(|| {
            self.label(site, Outcome::Linux { because: because.into(), counter, listed })
        });
        self.deferrals.insert(counter, label);
        Action {
            label,
            counter: self.counter(counter),
            ..Action::go(Target::Stop(abi::SEGMENT_DEFERS))
        }
    }
}
