//! Publishes the compiled rules, and keeps their counts from one image to the next.

use std::collections::HashSet;
use std::sync::Arc;

use bytemuck::{Zeroable, cast};
use shunt_helpers::abi::{cell, walk};
use shunt_loader::{InnerArray, Maps, Table};
use shunt_nic::abi::counter;

use crate::firewall::{Filter, Ruling};
use crate::{Family, FastCounts, Result, SlowRule, abi};

const COUNTERS_IN_CELL: usize = size_of::<cell>() / size_of::<counter>();
const SLOW_RULES: usize = 20;

pub struct RuleImage {
    slot: Table<u32, i32>,
    cpus: usize,
    serial: u32,
    current: Option<Published>,
    /// What earlier images counted, for the rules that still exist.
    earlier: FastCounts,
}

struct Published {
    filter: Arc<Filter>,
    cells: InnerArray<cell>,
    first_counter_cell: usize,
}

impl RuleImage {
    pub fn open(maps: &Maps, cpus: u32) -> Result<Self> {
        let slot = maps.table("rule_image")?;
        Ok(Self { slot, cpus: cpus as usize, serial: 0, current: None, earlier: FastCounts::new() })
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
        let cells =
            InnerArray::create("rule_cells", &[&headers, &filter.image.cells], length as u32)?;
        cells.publish(&self.slot)?;

        self.earlier = self.counts();
        self.current = Some(Published { filter: filter.clone(), cells, first_counter_cell });
        if !self.earlier.is_empty() && !filter.source.incomplete {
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
        let Some(Published { filter, cells, first_counter_cell }) = &self.current else {
            return counts;
        };
        for (number, &id) in (1..).zip(&filter.counters) {
            let first = first_counter_cell + number / COUNTERS_IN_CELL * self.cpus;
            for index in first..first + self.cpus {
                let counter = cast::<_, [counter; COUNTERS_IN_CELL]>(cells.load(index))
                    [number % COUNTERS_IN_CELL];
                if counter.packets > 0 {
                    counts.entry(id).or_default().add(&counter);
                }
            }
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
