//! The programs that this deployment has loaded onto cards, and their counters.

use std::collections::{BTreeMap, BTreeSet};

use shunt_loader::{Loaded, Program};
use shunt_middlebox::abi::rule_name;
use shunt_middlebox::{NicRules, NicTable};
use shunt_monitor::{CardCounters, Counters, Entries, SELECTION_MAP, Selections};
use shunt_nic::{Firmware, Profile};

use super::blocklist::{Blocked, Blocklist};
use super::copies::{Copies, StageCounts};
use super::custom::Shelf;
use super::variant::Entry;
use super::workshop::Workshop;
use crate::placement::{Place, Stage};
use crate::stages::Custom;
use crate::{Graph, Plan};

struct Card {
    firmware: Firmware,
    program: Program,
    counters: Option<CardCounters>,
    blocklist: Option<Blocklist>,
    selections: Option<Selections>,
    rules: Option<NicTable>,
    copies: Copies,
}

/// By ifindex. While one program replaces another, a card has both.
#[derive(Default)]
pub struct Cards {
    loaded: Vec<(u32, Card)>,
    /// What all cards have counted, those that have gone included.
    counted: Counters,
    /// Stands for the cards of all emulated ports.
    pub emulated_blocklist: Option<Blocklist>,
    blocked: Blocked,
    /// What the monitor's tables hold.
    entries: Entries,
    pub emulated_rules: Option<NicTable>,
    rules: NicRules,
    /// What the middlebox has not been told of yet.
    pub rule_hits: Vec<(rule_name, u64)>,
    stage_counts: StageCounts,
}

impl Cards {
    /// The error is the driver's reason.
    pub fn get(
        &mut self,
        ifindex: u32,
        (firmware, profile): (Firmware, &Profile),
        workshop: &Workshop,
    ) -> Result<&Program, String> {
        let known =
            self.loaded.iter().position(|(at, card)| (*at, card.firmware) == (ifindex, firmware));
        let index = known.unwrap_or(self.loaded.len());
        if known.is_none() {
            let object = workshop.shelf.link(shunt_nic::OBJECT, Entry::Front, firmware.custom);
            let object = object.map_err(|error| error.to_string())?;
            let Loaded { programs: [program], maps } =
                firmware.load(&object, workshop.secrets(), profile, ifindex)?;
            let mut selections =
                Selections::open(&maps, SELECTION_MAP).ok().filter(|_| firmware.tables != [0; _]);
            if let Some(selections) = &mut selections {
                selections.replace(&self.entries).map_err(|error| error.to_string())?;
            }
            let mut rules = NicTable::open(&maps).filter(|_| firmware.rules);
            if let Some(rules) = &mut rules {
                rules.fill(&self.rules, &mut self.rule_hits).map_err(|error| error.to_string())?;
            }
            let (counters, blocklist) = (CardCounters::open(&maps), Blocklist::open(&maps));
            let mut copies = Copies::new(firmware.custom, maps);
            copies.follow(&workshop.shelf, |_| true).map_err(|error| error.to_string())?;
            let card = Card { firmware, program, counters, blocklist, selections, rules, copies };
            self.loaded.push((ifindex, card));
        }
        Ok(&self.loaded[index].1.program)
    }

    pub fn fill_selections(&mut self, entries: &Entries) -> crate::Result<()> {
        self.entries.clone_from(entries);
        let mut tables = self.loaded.iter_mut().filter_map(|(_, card)| card.selections.as_mut());
        Ok(tables.try_for_each(|table| table.replace(entries))?)
    }

    /// Copies to the cards what the maps of the `wanted` stages hold.
    pub fn follow_stages(
        &mut self,
        shelf: &Shelf,
        wanted: impl Fn(&Custom) -> bool,
    ) -> crate::Result<()> {
        self.loaded.iter_mut().try_for_each(|(_, card)| card.copies.follow(shelf, &wanted))
    }

    /// Reads the cards.
    pub fn stage_counts(&mut self, shelf: &Shelf) -> &StageCounts {
        for (_, card) in &mut self.loaded {
            card.copies.collect(shelf, &mut self.stage_counts);
        }
        &self.stage_counts
    }

    fn rule_tables(&mut self) -> (impl Iterator<Item = &mut NicTable>, &mut Vec<(rule_name, u64)>) {
        let of_cards = self.loaded.iter_mut().filter_map(|(_, card)| card.rules.as_mut());
        (of_cards.chain(&mut self.emulated_rules), &mut self.rule_hits)
    }

    /// Before the host's rules change, which they must not if this fails.
    pub fn withdraw_rules(&mut self, wanted: &NicRules) -> shunt_middlebox::Result<()> {
        let (mut tables, hits) = self.rule_tables();
        tables.try_for_each(|table| table.withdraw(wanted, hits))
    }

    /// What a card does not take, the host applies.
    pub fn fill_rules(&mut self, wanted: NicRules) {
        let (tables, hits) = self.rule_tables();
        tables.for_each(|table| drop(table.fill(&wanted, hits)));
        self.rules = wanted;
    }

    /// Reads the hits, and returns the serials of the rules that are on some card.
    pub fn collect_rules(&mut self) -> BTreeSet<u32> {
        let (tables, hits) = self.rule_tables();
        let mut serials = BTreeSet::new();
        for table in tables {
            table.collect(hits);
            serials.extend(table.serials());
        }
        serials
    }

    /// Frees what no card runs. The kernel takes a program's id away when its device goes.
    pub fn keep_only_attached(&mut self, graph: &Graph, shelf: &Shelf) {
        let attached: BTreeMap<u32, u32> = graph
            .ports
            .iter()
            .filter_map(|port| Some((port.link.ifindex, port.link.own_programs()[1]?)))
            .collect();
        let runs = |ifindex: &u32, card: &Card| attached.get(ifindex) == Some(&card.program.id);
        if self.loaded.iter().any(|(ifindex, card)| !runs(ifindex, card)) {
            self.collect();
            self.blocked();
            self.collect_rules();
            self.stage_counts(shelf);
            self.loaded.retain(|(ifindex, card)| runs(ifindex, card));
        }
    }

    /// Each blocklist with its card's ifindex, and what they have dropped so far.
    fn blocklists(
        &mut self,
    ) -> (impl Iterator<Item = (Option<u32>, &mut Blocklist)>, &mut Blocked) {
        let of_cards = self
            .loaded
            .iter_mut()
            .filter_map(|(ifindex, card)| Some((Some(*ifindex), card.blocklist.as_mut()?)));
        (
            of_cards.chain(self.emulated_blocklist.iter_mut().map(|list| (None, list))),
            &mut self.blocked,
        )
    }

    pub fn fill_blocklists(&mut self, graph: &Graph, plan: &Plan) -> crate::Result<()> {
        let (mut lists, blocked) = self.blocklists();
        lists.try_for_each(|(card, list)| {
            let ports = graph.ports.iter().zip(&plan.interfaces).filter(|(_, plan)| {
                plan.place_of(Stage::Blocklist) == Some(Place::Nic)
                    && card.is_none_or(|card| card == plan.ifindex)
            });
            list.replace(&graph.filter, &Vec::from_iter(ports.map(|(port, _)| port)), blocked)
        })
    }

    /// Nothing can be done about a card that does not answer.
    pub fn clear_blocklists(&mut self) {
        self.blocklists().0.for_each(|(_, list)| drop(list.clear()));
    }

    /// Reads the cards.
    pub fn blocked(&mut self) -> &Blocked {
        let (lists, blocked) = self.blocklists();
        lists.for_each(|(_, list)| list.collect(blocked));
        blocked
    }

    /// Reads the cards, which is slow, and returns the total.
    pub fn collect(&mut self) -> Counters {
        for counters in self.loaded.iter_mut().filter_map(|(_, card)| card.counters.as_mut()) {
            counters.add_news_to(&mut self.counted);
        }
        self.counted
    }
}
