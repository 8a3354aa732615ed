//! An application's totals since it was first used, within a bound.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::tally::Sum;
use crate::abi::flow_key;
use crate::{Moment, Row};

/// Beyond this, the lighter half is forgotten.
const MAX_LINES: usize = 65536;

#[derive(Default)]
pub struct Ledger(BTreeMap<flow_key, Line>);

struct Line {
    packets: u64,
    bytes: u64,
    first_seen: f64,
}

impl Ledger {
    pub fn add<'a>(&mut self, sums: impl Iterator<Item = (&'a flow_key, &'a Sum)>, now: Moment) {
        for (key, sum) in sums {
            let first_seen = now.time_at(sum.first_seen);
            let line = self.0.entry(*key).or_insert(Line { packets: 0, bytes: 0, first_seen });
            line.packets += sum.packets;
            line.bytes += sum.bytes;
        }
        if self.0.len() > MAX_LINES {
            let lighter: Vec<flow_key> =
                self.heaviest().skip(MAX_LINES / 2).map(|(key, _)| *key).collect();
            for key in &lighter {
                self.0.remove(key);
            }
        }
    }

    fn heaviest(&self) -> impl Iterator<Item = (&flow_key, &Line)> {
        let mut lines = Vec::from_iter(&self.0);
        lines.sort_by_key(|(_, line)| Reverse((line.bytes, line.packets)));
        lines.into_iter()
    }

    pub fn rows(&self, most: usize, describe: impl Fn(&flow_key) -> String) -> Vec<Row> {
        let row = |(key, &Line { packets, bytes, first_seen })| Row {
            flow: describe(key),
            packets,
            bytes,
            first_seen,
        };
        self.heaviest().take(most).map(row).collect()
    }
}
