//! Traffic accounting: its key, its totals, and alerts for heavy hitters.

use std::cmp::Reverse;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use shunt_loader::Knobs;

use super::ledger::Ledger;
use super::tally::{Counts, Sum};
use super::{Analysis, AppSettings, Period, alert};
use crate::abi::{self, flow_key};
use crate::ipfix::Flow;
use crate::{Alert, Result, Row, Talker, flow};

const TALKERS: usize = 50;

/// Prefix lengths for IPv4 and for IPv6.
type Lengths = [u8; 2];

/// The parts of the 5-tuple to count by, such as `source/24/48 protocol`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Key {
    text: String,
    source: Option<Lengths>,
    destination: Option<Lengths>,
    protocol: bool,
    source_port: bool,
    destination_port: bool,
}

crate::policy::written_as_text!(Key);

impl Default for Key {
    fn default() -> Self {
        Self {
            text: "destination".into(),
            source: None,
            destination: Some([32, 128]),
            protocol: false,
            source_port: false,
            destination_port: false,
        }
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let mut key = Self { text: text.trim().into(), destination: None, ..Self::default() };
        let words =
            text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
        for word in words.chain(key.text.is_empty().then_some("")) {
            let (field, lengths) = word.split_once('/').unwrap_or((word, "32/128"));
            let (four, six) = lengths.split_once('/').unwrap_or((lengths, "64"));
            let length = |text: &str, most| text.parse().ok().filter(|&length: &u8| length <= most);
            let lengths = length(four, 32).zip(length(six, 128)).map(Lengths::from);
            let lengths = lengths.ok_or(format!("`{word}` needs lengths up to /32/128"));
            match (field, word) {
                ("source", _) => key.source = Some(lengths?),
                ("destination", _) => key.destination = Some(lengths?),
                (_, "protocol") => key.protocol = true,
                (_, "sport") => key.source_port = true,
                (_, "dport") => key.destination_port = true,
                _ => {
                    let fields = "source, destination, protocol, sport or dport";
                    return Err(format!("expected {fields}; found `{word}`"));
                }
            }
        }
        Ok(key)
    }
}

impl Key {
    pub(super) fn add_to(&self, knobs: Knobs) -> Knobs {
        let words = |family: usize| {
            let address =
                |lengths: Option<Lengths>| flow::mask(lengths.map_or(0, |both| both[family]));
            bytemuck::cast::<_, [u64; 5]>(flow_key {
                source: address(self.source),
                destination: address(self.destination),
                source_port: if self.source_port { !0 } else { 0 },
                destination_port: if self.destination_port { !0 } else { 0 },
                protocol: if self.protocol { !0 } else { 0 },
                version: !0,
                kind: 0,
            })
        };
        let all = (abi::KNOB_ACCOUNT_IPV4..)
            .zip(words(0))
            .chain((abi::KNOB_ACCOUNT_IPV6..).zip(words(1)));
        all.fold(knobs, |knobs, (id, word)| knobs.with(id, word))
    }

    /// The source and the destination, where they are counted.
    fn prefixes(&self, key: &flow_key) -> [Option<IpNet>; 2] {
        [(self.source, key.source), (self.destination, key.destination)].map(|(lengths, words)| {
            Some(flow::prefix(
                flow::address(words, key.version),
                lengths?[usize::from(key.version == 6)],
            ))
        })
    }

    pub(super) fn flows(&self, counts: &Counts, period: &Period) -> Vec<Flow> {
        let flow = |(key, sum): (&flow_key, &Sum)| {
            let [source, destination] = self.prefixes(key);
            Flow {
                version: key.version,
                source,
                destination,
                protocol: self.protocol.then_some(key.protocol),
                source_port: self.source_port.then_some(u16::from_be(key.source_port)),
                destination_port: self
                    .destination_port
                    .then_some(u16::from_be(key.destination_port)),
                packets: sum.packets,
                bytes: sum.bytes,
                times: [period.end.time_at(sum.first_seen), period.end.time],
            }
        };
        counts.sums.iter().map(flow).collect()
    }

    pub(super) fn talkers(&self, counts: &Counts, period: &Period) -> Vec<Talker> {
        let mut sums = Vec::from_iter(&counts.sums);
        sums.sort_by_key(|(_, sum)| Reverse(sum.bytes));
        let talker = |(key, sum): (_, &Sum)| Talker {
            flow: self.describe(key),
            packets: sum.packets as f64 / period.seconds,
            bytes: sum.bytes as f64 / period.seconds,
        };
        sums.into_iter().take(TALKERS).map(talker).collect()
    }

    fn describe(&self, key: &flow_key) -> String {
        let [source, destination] = self.prefixes(key);
        let port = |is_counted: bool, word, port| {
            is_counted.then(|| format!("{word} {}", u16::from_be(port)))
        };
        let parts = [
            source.or(destination).is_none().then(|| format!("ipv{}", key.version)),
            self.protocol.then(|| flow::protocol_name(key.protocol)),
            source.map(|prefix| format!("from {}", flow::written(prefix))),
            destination.map(|prefix| format!("to {}", flow::written(prefix))),
            port(self.source_port, "sport", key.source_port),
            port(self.destination_port, "dport", key.destination_port),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(" ")
    }
}

#[derive(Default)]
pub struct Accounting(Ledger);

impl Analysis for Accounting {
    fn close(
        &mut self,
        counts: &Counts,
        period: &Period,
        settings: &AppSettings,
    ) -> Result<Vec<Alert>> {
        self.0.add(counts.sums.iter(), period.end);
        let rate = |count: u64| (count as f64 / period.seconds) as u64;
        let exceeds =
            |count, threshold: Option<u64>| threshold.is_some_and(|least| rate(count) >= least);
        let mut heavy = Vec::from_iter(counts.sums.iter().filter(|(_, sum)| {
            exceeds(sum.packets, settings.threshold) || exceeds(sum.bytes, settings.threshold_bytes)
        }));
        heavy.sort_by_key(|(_, sum)| Reverse(sum.bytes));
        let by = settings.by.clone().unwrap_or_default();
        let alerts = heavy.into_iter().map(|(key, sum)| {
            let [source, destination] = by.prefixes(key);
            let everywhere = flow::prefix(flow::address([0; 4], key.version), 0);
            let (packets, bytes) = (rate(sum.packets), rate(sum.bytes));
            let message =
                format!("{}: {packets} packets and {bytes} bytes a second", by.describe(key));
            Alert {
                source: source.map(flow::written),
                ..alert("heavy-hitter", destination.or(source).unwrap_or(everywhere), message)
            }
        });
        Ok(alerts.collect())
    }

    fn rows(&self, most: usize, settings: &AppSettings) -> Vec<Row> {
        let by = settings.by.clone().unwrap_or_default();
        self.0.rows(most, |key| by.describe(key))
    }
}
