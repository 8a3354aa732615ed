//! DNS flows: finds query floods and amplification, and blocks their flows if told to.

use std::cmp::Reverse;
use std::net::IpAddr;

use shunt_helpers::Mirror;
use shunt_loader::Maps;

use super::blame::{Weights, blame};
use super::ledger::Ledger;
use super::tally::{Counts, Sum};
use super::{Analysis, AppSettings, Period, alert};
use crate::abi::{DNS_BY_DESTINATION, DNS_BY_SOURCE, DNS_RESPONSE, flow_key};
use crate::flow::{self, UDP};
use crate::{Alert, Result, Row};

const DEFAULT_QUERIES_A_SECOND: u64 = 1000;
const DEFAULT_BYTES_A_SECOND: u64 = 250_000;
/// Responses are amplified once they have this many times the bytes of the queries.
const AMPLIFICATION: u64 = 10;
/// A flow with fewer packets a second may have lost its queries to a full table.
const LEAST_TO_BLOCK: f64 = 10.0;

pub struct Dns {
    /// By flow, when its block ends.
    blocks: Mirror<flow_key, u64>,
    ledger: Ledger,
}

/// One interval's counts, with the flows that its alerts are about.
struct Inquest<'a> {
    counts: &'a Counts,
    period: &'a Period,
    culprits: Vec<flow_key>,
}

impl Inquest<'_> {
    /// The entries of one `kind`, the heaviest first.
    fn of_kind(&self, kind: u32) -> Vec<(flow_key, Sum)> {
        let sums = self.counts.sums.iter().filter(|(key, _)| u32::from(key.kind) == kind);
        let mut sums: Vec<_> = sums.map(|(key, sum)| (*key, *sum)).collect();
        sums.sort_by_key(|(_, sum)| Reverse(sum.packets));
        sums
    }

    /// What went the other way: the responses to these queries, or the queries for these responses.
    fn opposite(&self, key: &flow_key) -> Sum {
        let sums = DNS_BY_SOURCE | DNS_BY_DESTINATION;
        let flipped = DNS_RESPONSE | if u32::from(key.kind) & sums == 0 { 0 } else { sums };
        let (source, destination, kind) = (key.destination, key.source, key.kind ^ flipped as u16);
        self.counts
            .sums
            .get(&flow_key { source, destination, kind, ..*key })
            .copied()
            .unwrap_or_default()
    }

    /// The packets of one `kind` that may belong to any address: those that NAT has parted from their
    /// opposites, and all UDP from this machine's own sockets, which no ingress hook sees.
    fn unplaced(&self, kind: u32) -> u64 {
        let senders = self.of_kind(kind | DNS_BY_SOURCE).into_iter();
        let parted = senders.filter(|(key, _)| self.opposite(key).packets == 0);
        self.period.datagrams_sent + parted.map(|(_, sum)| sum.packets).sum::<u64>()
    }

    /// Whether the server of these responses had queries to match, though not from their address.
    fn was_asked_by_another(&self, key: &flow_key, sum: &Sum) -> bool {
        let server =
            flow_key { destination: [0; 4], kind: key.kind | DNS_BY_SOURCE as u16, ..*key };
        let queries = self.opposite(&server).packets + self.period.datagrams_sent;
        self.opposite(key).packets == 0 && 2 * queries >= sum.packets
    }

    fn rate(&self, count: u64) -> u64 {
        (count as f64 / self.period.seconds) as u64
    }

    fn query_floods(&mut self, threshold: u64) -> Vec<Alert> {
        let mut alerts = Vec::new();
        let mut explained = Weights::new();
        for (key, sum) in self.of_kind(0) {
            let rate = self.rate(sum.packets);
            if rate >= threshold {
                let client = flow::address(key.source, key.version);
                let message = format!("{rate} queries a second from {client}");
                let found = alert("dns-query-flood", destination(&key).into(), message);
                alerts.push(Alert { source: Some(client.to_string()), ..found });
                *explained.entry(destination(&key)).or_default() += sum.packets;
                self.culprits.push(key);
            }
        }
        let unplaced = self.unplaced(DNS_RESPONSE);
        for (key, sum) in self.of_kind(DNS_BY_DESTINATION) {
            let others =
                sum.packets.saturating_sub(*explained.get(&destination(&key)).unwrap_or(&0));
            let rate = self.rate(others);
            if rate >= threshold && 2 * (self.opposite(&key).packets + unplaced) < sum.packets {
                let message = format!("{rate} queries a second from many, most of them unanswered");
                alerts.push(alert("dns-query-flood", destination(&key).into(), message));
            }
        }
        alerts
    }

    fn is_amplified(&self, (key, sum): &(flow_key, Sum)) -> bool {
        key.protocol == UDP && sum.bytes > AMPLIFICATION * self.opposite(key).bytes
    }

    fn amplification(&mut self, threshold: u64) -> Vec<Alert> {
        let hosts = self.of_kind(DNS_RESPONSE | DNS_BY_DESTINATION).into_iter();
        let unplaced = self.unplaced(0);
        let hosts = hosts.filter(|host| self.is_amplified(host) && host.1.packets > 2 * unplaced);
        let weights: Weights =
            hosts.map(|(key, sum)| (destination(&key), self.rate(sum.bytes))).collect();
        let victims = blame(&weights, threshold);
        for flow @ (key, sum) in self.of_kind(DNS_RESPONSE) {
            if sum.packets as f64 >= LEAST_TO_BLOCK * self.period.seconds
                && self.is_amplified(&flow)
                && !self.was_asked_by_another(&key, &sum)
                && victims.iter().any(|(victim, _)| victim.contains(&destination(&key)))
            {
                self.culprits.push(key);
            }
        }
        let describe = |(victim, rate)| {
            let message = format!("{rate} bytes of responses a second, far more than its queries");
            alert("dns-amplification", victim, message)
        };
        victims.into_iter().map(describe).collect()
    }
}

fn destination(key: &flow_key) -> IpAddr {
    flow::address(key.destination, key.version)
}

impl Dns {
    pub fn open(maps: &Maps) -> Result<Self> {
        Ok(Self { blocks: Mirror::open(maps, "blocks")?, ledger: Ledger::default() })
    }
}

impl Analysis for Dns {
    fn close(
        &mut self,
        counts: &Counts,
        period: &Period,
        settings: &AppSettings,
    ) -> Result<Vec<Alert>> {
        let flows = counts.sums.iter().filter(|(key, _)| u32::from(key.kind) <= DNS_RESPONSE);
        self.ledger.add(flows, period.end);
        let mut inquest = Inquest { counts, period, culprits: Vec::new() };
        let mut alerts =
            inquest.amplification(settings.threshold_bytes.unwrap_or(DEFAULT_BYTES_A_SECOND));
        alerts.extend(inquest.query_floods(settings.threshold.unwrap_or(DEFAULT_QUERIES_A_SECOND)));

        let now = period.end.nanoseconds;
        self.blocks.retain(|_, &ends| ends > now)?;
        if let Some(seconds) = settings.block {
            for key in inquest.culprits {
                if self.blocks.has_room_for(&key) {
                    self.blocks.set(key, now + (seconds * 1e9) as u64)?;
                }
            }
        }
        Ok(alerts)
    }

    fn rows(&self, most: usize, _: &AppSettings) -> Vec<Row> {
        self.ledger.rows(most, |key| {
            let (protocol, source) =
                (flow::protocol_name(key.protocol), flow::address(key.source, key.version));
            let port = if key.kind == 0 { "dport" } else { "sport" };
            format!("{protocol} from {source} to {} {port} 53", destination(key))
        })
    }

    fn blocks(&self) -> bool {
        self.blocks.entries().len() > 0
    }
}
