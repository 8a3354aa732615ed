//! Selections of records, such as `udp to 192.0.2.0/24 port 53`.

use std::net::IpAddr;
use std::str::FromStr;

use bytemuck::Zeroable;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::abi::flow_key;
use crate::flow::{self, PROTOCOLS, TCP, UDP};

const WORDS: &str = "from, to, host, sport, dport, port, proto, ipv4, ipv6, or a protocol";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Selection {
    text: String,
    /// One, or more where a word stands for either direction.
    pub(crate) entries: Vec<Entry>,
}

super::written_as_text!(Selection);

#[derive(Debug, Clone, Copy, PartialEq, Zeroable)]
pub struct Entry {
    pub mask: flow_key,
    pub value: flow_key,
}

#[derive(Clone, Copy)]
enum Test {
    Source(IpNet),
    Destination(IpNet),
    SourcePort(u16),
    DestinationPort(u16),
    Protocol(u8),
    Version(u8),
}

impl Entry {
    /// `None` if it tests that field already.
    fn with(mut self, test: Test) -> Option<Self> {
        fn set<T: Default + PartialEq>(place: (&mut T, &mut T), new: (T, T)) -> Option<()> {
            (*place.0 == T::default()).then(|| (*place.0, *place.1) = new)
        }
        let address = |prefix: IpNet| {
            let is_host = prefix.prefix_len() == prefix.max_prefix_len();
            let mask = if is_host { flow::WHOLE } else { flow::mask(prefix.prefix_len()) };
            (mask, flow::words(prefix.network()))
        };
        let (mask, value) = (&mut self.mask, &mut self.value);
        match test {
            Test::Source(prefix) => set((&mut mask.source, &mut value.source), address(prefix)),
            Test::Destination(prefix) => {
                set((&mut mask.destination, &mut value.destination), address(prefix))
            }
            Test::SourcePort(port) => {
                set((&mut mask.source_port, &mut value.source_port), (!0, port.to_be()))
            }
            Test::DestinationPort(port) => {
                set((&mut mask.destination_port, &mut value.destination_port), (!0, port.to_be()))
            }
            Test::Protocol(number) => set((&mut mask.protocol, &mut value.protocol), (!0, number)),
            Test::Version(version) if value.version == version => Some(()),
            Test::Version(version) => set((&mut mask.version, &mut value.version), (!0, version)),
        }?;
        match test {
            Test::Source(prefix) | Test::Destination(prefix) => {
                self.with(Test::Version(if prefix.addr().is_ipv4() { 4 } else { 6 }))
            }
            _ => Some(self),
        }
    }

    fn asks_for_absent_ports(&self) -> bool {
        self.mask.source_port | self.mask.destination_port != 0
            && ![0, TCP, UDP].contains(&self.value.protocol)
    }
}

impl Selection {
    /// The mask and the value of each entry, as the words of a flow key.
    pub fn words(&self) -> impl Iterator<Item = [[u64; 5]; 2]> {
        self.entries.iter().map(|entry| [entry.mask, entry.value].map(bytemuck::cast))
    }
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split_whitespace();
        let text = Vec::from_iter(words.clone()).join(" ");
        let mut entries = vec![Entry::zeroed()];
        while let Some(word) = words.next() {
            let tests = tests(&word.to_lowercase(), &mut words)?;
            let narrowed = |entry: Entry| tests.iter().filter_map(move |&test| entry.with(test));
            entries = entries.into_iter().flat_map(narrowed).collect();
            if entries.is_empty() {
                return Err(format!("`{word}` repeats or contradicts an earlier part of `{text}`"));
            }
        }
        if entries.iter().any(Entry::asks_for_absent_ports) {
            return Err(format!("only TCP and UDP have ports, so `{text}` selects nothing"));
        }
        Ok(Self { text, entries })
    }
}

/// A record must pass one of them.
fn tests<'a>(word: &str, rest: &mut impl Iterator<Item = &'a str>) -> Result<Vec<Test>, String> {
    fn operand<T>(
        (word, text): (&str, Option<&str>),
        what: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<T, String> {
        let found = text.map_or("the end".into(), |text| format!("`{text}`"));
        text.and_then(read).ok_or(format!("expected {what} after `{word}`, found {found}"))
    }
    let protocol =
        |text: &str| PROTOCOLS.iter().find(|p| text.eq_ignore_ascii_case(p.0)).map(|p| p.1);
    match word {
        "from" | "to" | "host" | "net" => {
            let read = |text: &str| text.parse().or(text.parse::<IpAddr>().map(IpNet::from)).ok();
            let prefix = operand((word, rest.next()), "an address or a prefix", read)?;
            Ok(directions(word, ["from", "to"], [Test::Source(prefix), Test::Destination(prefix)]))
        }
        "sport" | "dport" | "port" => {
            let read = |text: &str| text.parse().ok().filter(|&port| port != 0);
            let port = operand((word, rest.next()), "a port from 1 to 65535", read)?;
            let tests = [Test::SourcePort(port), Test::DestinationPort(port)];
            Ok(directions(word, ["sport", "dport"], tests))
        }
        "proto" => {
            let read = |text: &str| protocol(text).or(text.parse().ok().filter(|&n| n != 0));
            Ok(vec![Test::Protocol(operand(
                (word, rest.next()),
                "a protocol from 1 to 255",
                read,
            )?)])
        }
        "ipv4" => Ok(vec![Test::Version(4)]),
        "ipv6" => Ok(vec![Test::Version(6)]),
        _ => match protocol(word) {
            Some(number) => Ok(vec![Test::Protocol(number)]),
            None => Err(format!("expected {WORDS}; found `{word}`")),
        },
    }
}

/// The one test that `word` names, or else both.
fn directions(word: &str, names: [&str; 2], tests: [Test; 2]) -> Vec<Test> {
    names.iter().position(|&name| name == word).map_or(tests.into(), |side| vec![tests[side]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_for_either_direction_doubles_the_entries() {
        for (text, entries) in [
            ("", 1),
            ("TCP  dport 80", 1),
            ("port 53", 2),
            ("host 10.0.0.1 port 53", 4),
            ("host 10.0.0.1 host 10.0.0.2", 2),
            ("ipv6 from ::1 to 2001:db8::/32", 1),
        ] {
            assert_eq!(text.parse::<Selection>().unwrap().entries.len(), entries, "{text}");
        }
    }

    #[test]
    fn names_each_mistake() {
        for (text, said) in [
            ("prot 6", "found `prot`"),
            ("to", "found the end"),
            ("to 10.0.0.256", "found `10.0.0.256`"),
            ("port 65536", "found `65536`"),
            ("tcp udp", "`udp` repeats or contradicts"),
            ("from 10.0.0.1 to ::1", "`to` repeats or contradicts"),
            ("icmp port 7", "only TCP and UDP"),
        ] {
            let error = text.parse::<Selection>().unwrap_err();
            assert!(error.contains(said), "{text}: {error}");
        }
    }
}
