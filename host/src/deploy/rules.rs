//! Publishes the compiled rules, and keeps their counts from one image to the next.

use std::collections::HashSet;
use std::sync::Arc;

use bytemuck::{Zeroable, cast};
use shunt_helpers::abi::{cell, walk};
use shunt_helpers::classifier::{Banks, Pages};
use shunt_loader::Maps;
use shunt_nic::abi::counter;

use crate::firewall::{Filter, Ruling};
use crate::{Family, FastCounts, Result, SlowRule, abi};

const COUNTERS_IN_CELL: usize = size_of::<cell>() / size_of::<counter>();
const SLOW_RULES: usize = 20;

pub struct RuleImage {
    banks: Banks,
    cpus: usize,
    serial: u32,
    current: Option<Published>,
    /// The one before, on which a packet may still be counting.
    former: Option<Published>,
    /// What earlier images counted, for the rules that still exist.
    earlier: FastCounts,
}

struct Published {
    filter: Arc<Filter>,
    pages: Pages,
    first_counter_cell: usize,
}

impl RuleImage {
    pub fn open(maps: &Maps, cpus: u32) -> Result<Self> {
        Ok(Self {
            banks: Banks::open(maps)?,
            cpus: cpus as usize,
            serial: 0,
            current: None,
            former: None,
            earlier: FastCounts::new(),
        })
    }

    /// Every packet meets either the old rules or the new.
    pub fn replace(&mut self, filter: &Arc<Filter>) -> Result<()> {
        let unchanged = match &self.current {
            Some(current) => Arc::ptr_eq(&current.filter, filter),
            None => filter.headers == Default::default(),
        };
        if unchanged {
            return Ok(());
        }
        self.free_former()?;
        self.serial = self.serial.wrapping_add(1);
        let first_counter_cell = Family::ALL.len() + filter.image.cells.len();
        let headers: [cell; 2] = Family::ALL.map(|family| {
            let absent =
                abi::filter_header { flags: abi::FILTER_ABSENT as u16, ..Zeroable::zeroed() };
            let header = filter.headers[family].unwrap_or(absent);
            cast(abi::filter_header {
                serial: self.serial,
                first_counter_cell: first_counter_cell as u32,
                ..header
            })
        });
        let length =
            first_counter_cell + (filter.counters.len() / COUNTERS_IN_CELL + 1) * self.cpus;
        let pages = self.banks.publish(&[&headers, &filter.image.cells], length)?;
        self.former =
            self.current.replace(Published { filter: filter.clone(), pages, first_counter_cell });
        Ok(())
    }

    /// Apart from [`RuleImage::replace`], since it waits for the kernel.
    pub fn free_former(&mut self) -> Result<()> {
        let Some(former) = &self.former else { return Ok(()) };
        self.banks.free(&former.pages)?;
        former.add_counts(self.cpus, &mut self.earlier);
        self.former = None;
        let filter = self.current.as_ref().map(|current| &current.filter);
        if let Some(filter) =
            filter.filter(|filter| !self.earlier.is_empty() && !filter.source.incomplete)
        {
            let tables = || filter.source.rules.tables.iter();
            let of_rules = tables().flat_map(|table| table.rule_counters()).map(|(id, ..)| id);
            let named = tables().flat_map(|table| &table.counters).map(|&(_, id)| id);
            let living: HashSet<_> =
                of_rules.chain(named).chain(filter.counters.iter().copied()).collect();
            self.earlier.retain(|id, _| living.contains(id));
        }
        Ok(())
    }

    /// Only those above zero.
    pub fn counts(&self) -> FastCounts {
        let mut counts = self.earlier.clone();
        for image in self.current.iter().chain(&self.former) {
            image.add_counts(self.cpus, &mut counts);
        }
        counts
    }

    pub fn slow_rules(&self) -> Vec<SlowRule> {
        let deferring =
            self.current.as_ref().filter(|current| current.filter.deferrals().next().is_some());
        let Some(Published { filter, .. }) = deferring else { return Vec::new() };
        let counts = self.counts();
        let mut slow: Vec<_> = filter
            .deferrals()
            .filter_map(|(id, label)| Some((counts.get(&id)?.packets, label)))
            .collect();
        slow.sort_by_key(|&(packets, _)| std::cmp::Reverse(packets));
        let name = |(packets, label)| Some(SlowRule { ruling: filter.ruling(label)?, packets });
        slow.into_iter().take(SLOW_RULES).filter_map(name).collect()
    }

    /// What the one walk in the `maps` of a dry run has noted.
    pub fn rulings(&self, maps: &Maps) -> Result<Vec<Ruling>> {
        let walks = maps.table::<u32, walk>("walks")?.get_per_cpu(&0)?;
        let labels = walks.iter().flat_map(|walk| {
            let (noted, room) = (walk.labelled as usize, walk.labels.len());
            (noted.saturating_sub(room)..noted).map(move |nth| walk.labels[nth % room])
        });
        Ok(labels.filter_map(|label| self.current.as_ref()?.filter.ruling(label)).collect())
    }
}

impl Published {
    fn add_counts(&self, cpus: usize, counts: &mut FastCounts) {
        for (number, &id) in (1..).zip(&self.filter.counters) {
            let first = self.first_counter_cell + number / COUNTERS_IN_CELL * cpus;
            for index in first..first + cpus {
                let counters: [counter; COUNTERS_IN_CELL] = cast(self.pages.load(index));
                let counter = counters[number % COUNTERS_IN_CELL];
                if counter.packets > 0 {
                    counts.entry(id).or_default().add(&counter);
                }
            }
        }
    }
}
