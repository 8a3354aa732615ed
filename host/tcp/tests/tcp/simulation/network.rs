//! Two hosts, and everything that a path can do to their packets.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use shunt_tcp::Micros;

use crate::packet::{FIN, RST, SYN, Segment, too_big};
use crate::random::Random;
use crate::{MS, SECOND};

/// Chances are in percent.
#[derive(Clone, Debug, Default)]
pub struct Path {
    pub delay: Micros,
    pub loss: u64,
    /// The chance that a loss starts an outage of up to a round trip.
    pub bursts: u64,
    pub reordering: u64,
    pub duplication: u64,
    pub corruption: u64,
    pub mtu: Option<u16>,
    pub is_black_hole: bool,
    /// Packets arrive only at multiples of this, and so in batches.
    pub batch: Micros,
}

impl Path {
    pub fn random(random: &mut Random) -> Self {
        Self {
            delay: random.pick(&[20, 500, 5 * MS, 40 * MS, 150 * MS]),
            loss: random.pick(&[0, 1, 5, 5, 12]),
            bursts: random.pick(&[0, 0, 20]),
            reordering: random.pick(&[0, 0, 3, 30]),
            duplication: random.pick(&[0, 0, 2, 20]),
            corruption: random.pick(&[0, 0, 2]),
            mtu: random.percent(25).then(|| random.within(1280..=1499) as u16),
            is_black_hole: random.percent(40),
            batch: random.pick(&[0, 100, 2 * MS]),
        }
    }
}

/// How often each thing was seen, by name.
#[derive(Debug, Default)]
pub struct Tally(pub BTreeMap<&'static str, u64>);

impl Tally {
    pub fn add(&mut self, name: &'static str, count: impl Into<u64>) {
        *self.0.entry(name).or_default() += count.into();
    }
}

/// The last segment from one end of a connection.
#[derive(Clone, Copy)]
struct Last {
    time: Micros,
    ack: u32,
    window: u16,
}

pub struct Network {
    path: Path,
    random: Random,
    /// Toward each host, by time of arrival and order of sending.
    flying: [BTreeMap<(Micros, u64), Vec<u8>>; 2],
    serial: u64,
    outage_ends: [Micros; 2],
    last: HashMap<(SocketAddr, SocketAddr), Last>,
    pub is_traced: bool,
    pub tally: Tally,
}

impl Network {
    pub fn new(path: Path, seed: u64) -> Self {
        Self {
            path,
            random: Random(seed),
            flying: Default::default(),
            serial: 0,
            outage_ends: [0; 2],
            last: HashMap::new(),
            is_traced: false,
            tally: Tally::default(),
        }
    }

    pub fn next_arrival(&self, host: usize) -> Option<Micros> {
        self.flying[host].first_key_value().map(|(key, _)| key.0)
    }

    pub fn arrivals(&mut self, host: usize, now: Micros) -> Vec<Vec<u8>> {
        let later = self.flying[host].split_off(&(now + 1, 0));
        std::mem::replace(&mut self.flying[host], later).into_values().collect()
    }

    pub fn send(&mut self, sender: usize, now: Micros, packet: Vec<u8>) {
        let mut segment = Segment::parse(&packet);
        let silence = self.observe(now, &segment);
        let fate = self.carry(sender, now, silence, packet);
        self.tally.add(fate, 1u8);
        if self.is_traced {
            let length = std::mem::take(&mut segment.payload).len();
            let Segment { from, to, flags, seq, ack, window, sacks, .. } = segment;
            println!(
                "{now} {from} > {to} {flags:#04x} {seq}+{length} ack {ack} win {window} {sacks:?} {fate}"
            );
        }
    }

    /// Returns how long the sender had been silent.
    fn observe(&mut self, now: Micros, segment: &Segment) -> Micros {
        let length = segment.payload.len();
        let is_plain = !segment.has(SYN | FIN | RST);
        let is_probe = self.last.get(&(segment.to, segment.from)).is_some_and(|peer| {
            peer.window == 0
                && length <= 1
                && segment.seq.wrapping_add(1 - length as u32) == peer.ack
        });
        self.tally.add("payload bytes", length as u64);
        self.tally.add("SACKs", !segment.sacks.is_empty());
        self.tally.add("zero windows", is_plain && segment.window == 0);
        self.tally.add("window probes", is_plain && is_probe);
        let last = Last { time: now, ack: segment.ack, window: segment.window };
        self.last.insert((segment.from, segment.to), last).map_or(0, |last| now - last.time)
    }

    fn carry(
        &mut self,
        sender: usize,
        now: Micros,
        silence: Micros,
        mut packet: Vec<u8>,
    ) -> &'static str {
        let Path { delay, .. } = self.path;
        if let Some(mtu) = self.path.mtu.filter(|&mtu| packet.len() > mtu.into()) {
            if self.path.is_black_hole {
                return "swallowed";
            }
            self.deliver(sender, now + delay, too_big(&packet, mtu));
            return "too big";
        }
        // A sender that has backed off this far is spared, or bad luck could rightly time it out.
        if silence < 3 * SECOND {
            if now < self.outage_ends[sender] {
                return "lost in a burst";
            }
            if self.random.percent(self.path.loss) {
                if self.random.percent(self.path.bursts) {
                    self.outage_ends[sender] = now + self.random.within(1..=2 * delay);
                }
                return "lost";
            }
            if self.random.percent(self.path.corruption) {
                let bit = self.random.next() as usize % (packet.len() * 8);
                packet[bit / 8] ^= 1 << (bit % 8);
                self.deliver(1 - sender, now + delay, packet);
                return "corrupted";
            }
        }
        let (mut fate, mut arrival) = ("carried", now + delay);
        if self.random.percent(self.path.duplication) {
            let lag = self.random.pick(&[0, delay, 10 * delay, SECOND]);
            self.deliver(1 - sender, arrival + lag, packet.clone());
            fate = "duplicated";
        }
        if self.random.percent(self.path.reordering) {
            arrival += self.random.within(1..=3 * delay);
            fate = "reordered";
        }
        self.deliver(1 - sender, arrival, packet);
        fate
    }

    fn deliver(&mut self, host: usize, time: Micros, packet: Vec<u8>) {
        self.serial += 1;
        self.flying[host]
            .insert((time.next_multiple_of(self.path.batch.max(1)), self.serial), packet);
    }
}
