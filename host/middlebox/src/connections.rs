//! Reads the connection table, which can take seconds, and so needs nothing else meanwhile.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::kernel::Directions;
use crate::{Middlebox, Result, abi};

/// How many are listed unless all are asked for.
const FIRST_FEW: usize = 100;

#[derive(Debug, Serialize, Deserialize)]
pub struct Connections {
    pub count: usize,
    pub capacity: u32,
    pub connections: Vec<Connection>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Connection {
    pub protocol: String,
    pub state: String,
    pub rules: Vec<usize>,
    /// Seconds.
    pub expires_in: u64,
    pub original: Tuple,
    pub reply: Tuple,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tuple {
    pub source: IpAddr,
    pub source_port: u16,
    pub destination: IpAddr,
    pub destination_port: u16,
}

pub struct Reader {
    table: Option<Directions>,
    capacity: u32,
    /// By serial.
    numbers: HashMap<u32, usize>,
    timeouts: [u64; 4],
    hz: u64,
    now: u64,
}

impl Middlebox {
    /// `now` is in jiffies.
    pub fn connections(&self, now: u64) -> Result<Reader> {
        let stateful = (1..).zip(&self.book.held).filter(|(_, held)| held.rule.is_stateful);
        let table = self.kernel.as_ref().and_then(|kernel| kernel.directions.as_ref());
        Ok(Reader {
            table: table.map(Directions::try_clone).transpose()?,
            capacity: self
                .kernel
                .as_ref()
                .map_or(self.settings.connections.0, |kernel| kernel.most_directions() / 2),
            numbers: stateful.map(|(number, held)| (held.name.serial, number)).collect(),
            timeouts: self.settings.timeouts.in_jiffies(self.machine.hz),
            hz: self.machine.hz,
            now,
        })
    }
}

impl Reader {
    pub fn read(&self, all: bool) -> Result<Connections> {
        let mut found = Connections { count: 0, capacity: self.capacity, connections: Vec::new() };
        let Some(table) = &self.table else { return Ok(found) };
        table.for_each(|key, direction| {
            let names = direction.rules.iter().take(direction.rule_count.into());
            let rules: Option<Vec<usize>> =
                names.map(|name| self.numbers.get(&name.serial).copied()).collect();
            let Some(mut rules) =
                rules.filter(|_| u32::from(direction.flags) & abi::DIRECTION_REPLY == 0)
            else {
                return Ok(());
            };
            let (protocol, state, timeout) = classify(direction);
            let is_listed = all || found.count < FIRST_FEW;
            let mut end = direction.last_seen + self.timeouts[timeout as usize];
            if is_listed || end < self.now {
                let twin =
                    table.get(&direction.twin)?.filter(|twin| twin.cookie == direction.cookie);
                end = end
                    .max(twin.map_or(0, |twin| twin.last_seen) + self.timeouts[timeout as usize]);
            }
            let Some(left) = end.checked_sub(self.now) else { return Ok(()) };
            found.count += 1;
            if is_listed {
                rules.sort_unstable();
                let (original, reply, state) = (tuple(key), tuple(&direction.twin), state.into());
                found.connections.push(Connection {
                    protocol,
                    state,
                    rules,
                    expires_in: left / self.hz,
                    original,
                    reply,
                });
            }
            Ok(())
        })?;
        found.connections.sort_by(|one, other| one.original.cmp(&other.original));
        Ok(found)
    }
}

/// Its protocol and state, and the time-out that `timeout_of()` gives it.
fn classify(direction: &abi::direction) -> (String, &'static str, u32) {
    let [seen, by_twin] = [direction.seen, direction.seen_by_twin].map(u32::from);
    let (state, of_tcp) = if (seen | by_twin) & (abi::SEEN_FIN | abi::SEEN_RST) != 0 {
        ("closing", abi::TIMEOUT_TCP)
    } else if seen & by_twin & abi::SEEN_ACK != 0 {
        ("established", abi::TIMEOUT_ESTABLISHED)
    } else {
        ("opening", abi::TIMEOUT_TCP)
    };
    match direction.twin.protocol {
        6 => ("tcp".into(), state, of_tcp),
        17 => ("udp".into(), state, abi::TIMEOUT_UDP),
        1 | 58 => ("icmp".into(), state, abi::TIMEOUT_ICMP),
        other => (other.to_string(), state, abi::TIMEOUT_UDP),
    }
}

fn tuple(key: &abi::flow_key) -> Tuple {
    let address = |words: [u32; 4]| match key.version {
        4 => Ipv4Addr::from(words[0].to_ne_bytes()).into(),
        _ => Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(words)).into(),
    };
    Tuple {
        source: address(key.source),
        source_port: u16::from_be(key.source_port),
        destination: address(key.destination),
        destination_port: u16::from_be(key.destination_port),
    }
}
