//! The rules in their order, and the interfaces that they apply to.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::language::{Command, Mistake, Rule, commands_in};
use crate::{RuleFile, abi};

pub const MOST_RULES: usize = 250_000;

/// The interfaces that there are.
#[derive(Debug, Clone, Default)]
pub struct Links {
    pub ifindexes: BTreeMap<String, u32>,
    /// Why rules cannot apply there, and what to do instead.
    pub unsuitable: BTreeMap<String, (String, String)>,
    /// Any other name may be that of an interface to come.
    pub may_grow: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Held {
    pub rule: Rule,
    /// Connections know it by this. No serial is used twice.
    pub name: abi::rule_name,
    /// In the file that it came from, or 0.
    pub line: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rulebook {
    pub enabled: BTreeSet<String>,
    pub(crate) held: Vec<Held>,
    pub(crate) last_serial: u32,
    /// Every slot below this is in use, or in `free_slots`.
    pub(crate) slots: u32,
    free_slots: Vec<u32>,
}

impl Links {
    fn require(&self, line: &str, name: &str) -> Result<(), Mistake> {
        if self.may_grow || self.ifindexes.contains_key(name) {
            return Ok(());
        }
        let nearest = self.ifindexes.keys().min_by_key(|known| strsim::osa_distance(name, known));
        let mistake = Mistake::of_word(
            line,
            name,
            format!("there is no interface {name:?} in this network namespace"),
        );
        Err(nearest.into_iter().fold(mistake, Mistake::remedy))
    }
}

impl Rulebook {
    pub fn rules(&self) -> impl ExactSizeIterator<Item = &Rule> {
        self.rules_from(0)
    }

    pub fn rules_from(&self, first: usize) -> impl ExactSizeIterator<Item = &Rule> {
        self.held[first.min(self.held.len())..].iter().map(|held| &held.rule)
    }

    /// The commands that make this rulebook from none.
    pub fn lines(&self) -> Vec<String> {
        let enabled = self.enabled.iter().map(|name| format!("enable {name}"));
        enabled.chain(self.rules().map(Rule::to_string)).collect()
    }

    /// Refuses what cannot be done to this rulebook. `line` is what `command` was written as.
    pub(crate) fn check(
        &self,
        command: &Command,
        line: &str,
        links: &Links,
    ) -> Result<(), Mistake> {
        let count = self.held.len();
        match command {
            Command::Enable(name) if !self.enabled.contains(name) => {
                links.require(line, name)?;
                links.unsuitable.get(name).map_or(Ok(()), |(why, remedy)| {
                    Err(Mistake::of_word(
                        line,
                        name,
                        format!("rules cannot apply on {name}: {why}"),
                    )
                    .remedy(remedy))
                })
            }
            Command::Disable(name) if !self.enabled.contains(name) => links.require(line, name),
            Command::Add(_) if count >= MOST_RULES => {
                Err(Mistake::of_line(line, format!("there can be at most {MOST_RULES} rules")))
            }
            Command::Add(rule) => rule.interfaces().try_for_each(|name| links.require(line, name)),
            Command::Delete(number) if *number > count => {
                let problem = format!("there is no rule {number}: the list has {count}");
                Err(Mistake::of_word(line, &number.to_string(), problem))
            }
            Command::Load(_) => Err(Mistake::of_line(line, "a file cannot load another")),
            _ => Ok(()),
        }
    }

    pub(crate) fn push(&mut self, rule: Rule) {
        let name = self.new_name();
        self.held.push(Held { rule, name, line: 0 });
    }

    pub(crate) fn remove(&mut self, index: usize) -> Held {
        let held = self.held.remove(index);
        self.free_slots.push(held.name.slot);
        held
    }

    /// Undoes [`Self::remove`].
    pub(crate) fn put_back(&mut self, index: usize, held: Held) {
        self.free_slots.retain(|&slot| slot != held.name.slot);
        self.held.insert(index, held);
    }

    fn new_name(&mut self) -> abi::rule_name {
        let slot = self.free_slots.pop().unwrap_or(self.slots);
        self.slots = self.slots.max(slot + 1);
        self.last_serial = self.last_serial.checked_add(1).unwrap_or(1);
        abi::rule_name { slot, serial: self.last_serial }
    }

    /// Works out which slots are free. A rule with serial 0 has none yet.
    pub(crate) fn count_slots(&mut self) {
        let named =
            || self.held.iter().filter(|held| held.name.serial != 0).map(|held| held.name.slot);
        let mut is_used = vec![false; named().max().map_or(0, |slot| slot as usize + 1)];
        named().for_each(|slot| is_used[slot as usize] = true);
        self.slots = is_used.len() as u32;
        self.free_slots = (0..self.slots).rev().filter(|&slot| !is_used[slot as usize]).collect();
    }

    /// Without rules.
    pub(crate) fn emptied(&self) -> Self {
        Self { enabled: self.enabled.clone(), last_serial: self.last_serial, ..Self::default() }
    }

    /// What `file` makes of it. A rule that both have keeps its name.
    pub fn loaded(&self, file: &RuleFile, links: &Links) -> Result<Self, Mistake> {
        let mut new = self.emptied();
        // An interface that is away for now stays as good as it was.
        let links = &mut links.clone();
        for name in self.rules().flat_map(Rule::interfaces) {
            links.ifindexes.entry(name.into()).or_default();
        }
        for found in commands_in(&file.name, &file.text) {
            let (line, text, command) = found?;
            new.check(&command, text, links).map_err(|mistake| mistake.at(&file.name, line))?;
            match command {
                Command::Enable(name) => _ = new.enabled.insert(name),
                Command::Disable(name) => _ = new.enabled.remove(&name),
                Command::Add(rule) => {
                    new.held.push(Held { rule, name: bytemuck::Zeroable::zeroed(), line })
                }
                Command::Delete(number) => drop(new.held.remove(number - 1)),
                Command::Flush => new.held.clear(),
                _ => {}
            }
        }
        let mut former: HashMap<&Rule, Vec<abi::rule_name>> =
            HashMap::with_capacity(self.held.len());
        self.held
            .iter()
            .rev()
            .for_each(|held| former.entry(&held.rule).or_default().push(held.name));
        let kept = Vec::from_iter(new.held.iter().map(|held| former.get_mut(&held.rule)?.pop()));
        new.held
            .iter_mut()
            .zip(kept)
            .for_each(|(held, name)| held.name = name.unwrap_or(held.name));
        new.count_slots();
        for index in 0..new.held.len() {
            if new.held[index].name.serial == 0 {
                new.held[index].name = new.new_name();
            }
        }
        Ok(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loaded(book: &Rulebook, text: &str) -> Rulebook {
        book.loaded(&RuleFile { name: "a".into(), text: text.into() }, &Links::default()).unwrap()
    }

    #[test]
    fn a_rule_that_a_file_leaves_keeps_its_name_and_a_new_one_gets_a_new_serial() {
        let first = loaded(&Rulebook::default(), "add ip-df drop\nadd ip-mf drop\nadd ip-mf drop");
        let second = loaded(&first, "add IP4-MF drop\nadd ip-res drop");
        let names =
            Vec::from_iter(second.held.iter().map(|held| (held.name.slot, held.name.serial)));
        assert_eq!(names, [(1, 2), (0, 4)]);
    }
}
