//! Half-open TCP: collects the handshakes that were never finished, and names their victim.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::Zeroable;
use shunt_loader::{Maps, SharedArray};

use super::blame::{Weights, blame, within};
use super::ledger::Ledger;
use super::tally::{Counts, Sum};
use super::{Analysis, AppSettings, Period, alert};
use crate::abi::{self, flow_key, handshake};
use crate::{Alert, Result, Row, flow};

const DEFAULT_TIMEOUT_SECONDS: f64 = 5.0;
const DEFAULT_THRESHOLD: u64 = 200;
/// With a full table each handshake in it stands for many, but a few prove nothing.
const LEAST_SAMPLE: u64 = 16;
/// A busy server loses some handshakes on any day.
const FINISHED_FOR_EACH_UNFINISHED: u64 = 4;

pub struct HalfOpen {
    handshakes: SharedArray<handshake>,
    /// The intervals of the last two timeouts.
    window: VecDeque<Round>,
    ledger: Ledger,
}

struct Round {
    seconds: f64,
    unfinished: Weights,
    finished: Weights,
    tracked: u64,
    refused: u64,
}

impl HalfOpen {
    const PLACES: usize = (abi::HANDSHAKE_SETS * abi::HANDSHAKE_WAYS) as usize;

    pub fn open(maps: &Maps) -> Result<Self> {
        let handshakes = maps.shared::<abi::handshake_set>("handshakes")?.flatten();
        Ok(Self { handshakes, window: VecDeque::new(), ledger: Ledger::default() })
    }

    /// Takes out the handshakes that began `timeout` seconds before `now`, or earlier.
    fn collect(&self, now: u64, timeout: f64) -> BTreeMap<flow_key, Sum> {
        let mut unfinished: BTreeMap<flow_key, Sum> = BTreeMap::new();
        for place in 0..Self::PLACES {
            let entry = self.handshakes.load(place);
            // Signed, since a SYN can come while this runs.
            let age = ((now / 1_000_000) as u32).wrapping_sub((entry.state >> 32) as u32) as i32;
            if entry.state == 0 || f64::from(age) < timeout * 1e3 {
                continue;
            }
            self.handshakes.store(place, &handshake { state: 0, ..entry });
            let key = flow_key {
                destination: entry.server,
                destination_port: entry.port,
                version: entry.version as u8,
                ..Zeroable::zeroed()
            };
            let first_seen = now.saturating_sub(age as u64 * 1_000_000);
            let sum = unfinished.entry(key).or_insert(Sum { first_seen, ..Sum::default() });
            (sum.packets, sum.first_seen) = (sum.packets + 1, sum.first_seen.min(first_seen));
        }
        unfinished
    }

    fn total(&self, part: fn(&Round) -> &Weights) -> Weights {
        let mut total = Weights::new();
        for (&address, weight) in self.window.iter().flat_map(part) {
            *total.entry(address).or_default() += weight;
        }
        total
    }

    fn judge(&self, threshold: u64) -> Vec<Alert> {
        let Some(latest) = self.window.back().filter(|round| !round.unfinished.is_empty()) else {
            return Vec::new();
        };
        let sum = |part: fn(&Round) -> u64| self.window.iter().map(part).sum::<u64>() as f64;
        let scale = 1.0 + sum(|round| round.refused) / sum(|round| round.tracked).max(1.0);
        let sample = ((threshold as f64 / scale).ceil() as u64).max(LEAST_SAMPLE.min(threshold));
        let finished = self.total(|round| &round.finished);
        let mut unfinished = self.total(|round| &round.unfinished);
        unfinished.retain(|host, count| {
            *finished.get(host).unwrap_or(&0) <= FINISHED_FOR_EACH_UNFINISHED * *count
        });
        let mut victims = blame(&unfinished, sample);
        victims.retain(|&(target, _)| within(&latest.unfinished, target) > 0);
        let describe = |(target, unfinished)| {
            let about = if scale > 1.01 { "about " } else { "" };
            let count = (unfinished as f64 * scale).round();
            alert("syn-flood", target, format!("{about}{count} handshakes were not finished"))
        };
        victims.into_iter().map(describe).collect()
    }
}

fn by_server(sums: &BTreeMap<flow_key, Sum>) -> Weights {
    let mut weights = Weights::new();
    for (key, sum) in sums {
        *weights.entry(flow::address(key.destination, key.version)).or_default() += sum.packets;
    }
    weights
}

impl Analysis for HalfOpen {
    fn close(
        &mut self,
        counts: &Counts,
        period: &Period,
        settings: &AppSettings,
    ) -> Result<Vec<Alert>> {
        let timeout = settings.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        let unfinished = self.collect(period.end.nanoseconds, timeout);
        self.ledger.add(unfinished.iter(), period.end);
        while self.window.iter().skip(1).map(|round| round.seconds).sum::<f64>() >= 2.0 * timeout {
            self.window.pop_front();
        }
        self.window.push_back(Round {
            seconds: period.seconds,
            unfinished: by_server(&unfinished),
            finished: by_server(&counts.sums),
            tracked: counts.of(abi::APP_TRACKED),
            refused: counts.of(abi::APP_REFUSED),
        });
        Ok(self.judge(settings.threshold.unwrap_or(DEFAULT_THRESHOLD)))
    }

    fn rows(&self, most: usize, _: &AppSettings) -> Vec<Row> {
        self.ledger.rows(most, |key| {
            let server = flow::address(key.destination, key.version);
            format!("tcp to {server} dport {}", u16::from_be(key.destination_port))
        })
    }

    /// The rest of each open handshake will go unseen.
    fn rest(&mut self) {
        for place in 0..Self::PLACES {
            self.handshakes.fill(place, &[Zeroable::zeroed()]);
        }
        self.window.clear();
    }
}
