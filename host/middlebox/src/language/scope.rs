//! The protocols that a rule's fields imply.

use super::cursor::Word;
use super::{Condition, Kind, Layer, Match, Mistake, Subject, Value};

/// In the order of `enum box_version`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Version {
    Ipv4,
    Ipv6,
    Other,
}

impl Version {
    pub const ALL: [Self; 3] = [Self::Ipv4, Self::Ipv6, Self::Other];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scope {
    versions: [bool; 3],
    pub transport: Option<Layer>,
    /// It cannot match a frame without an IP header.
    pub needs_ip: bool,
}

impl Scope {
    pub fn versions(self) -> impl Iterator<Item = Version> {
        Version::ALL.into_iter().filter(move |&version| self.versions[version as usize])
    }
}

/// Each with the first word that named it.
#[derive(Default)]
pub(super) struct Scoping<'a> {
    ether_type: Option<Word<'a>>,
    network: Option<(Word<'a>, Layer)>,
    transport: Option<(Word<'a>, Layer)>,
}

impl<'a> Scoping<'a> {
    pub fn add(&mut self, word: Word<'a>, subject: Subject) -> Result<(), Mistake> {
        let layer = subject.layer();
        if layer == Layer::Frame {
            self.ether_type = self
                .ether_type
                .take()
                .or((subject.kind() == Some(Kind::EtherType)).then_some(word));
            return Ok(());
        }
        let known = if layer.is_transport() { &mut self.transport } else { &mut self.network };
        let (first, rival) = known.get_or_insert((word.clone(), layer));
        if *rival != layer {
            let (name, first, rival) = (layer.name(), first.lower(), rival.name());
            return Err(word.wrong(format!("{subject} is for {name}, but {first} is for {rival}")));
        }
        Ok(())
    }

    pub fn finish(self, matches: &[Match], is_stateful: bool) -> Result<Scope, Mistake> {
        let of = |kind| matches.iter().filter(move |test| test.subject.kind() == Some(kind));
        let passes = |ether_type| of(Kind::EtherType).all(|test| test.passes(ether_type));
        let network = self.network.as_ref().map(|(_, layer)| *layer);
        let transport = self.transport.as_ref().map(|(_, layer)| *layer);
        let needs_ip = network.or(transport).is_some() || is_stateful;
        let is_open = self.ether_type.is_some() && network.is_none();
        let is_just_ip = |test: &Match| {
            matches!(test.test, Some((Condition::Equal, Value::Number(0x0800 | 0x86dd))))
                && !test.is_negated
        };
        let versions = [
            network != Some(Layer::Ipv6) && passes(0x0800),
            (network == Some(Layer::Ipv6) || is_open) && passes(0x86dd),
            is_open && !needs_ip && !of(Kind::EtherType).any(is_just_ip),
        ];
        if let Some(word) = self.ether_type.filter(|_| versions == [false; 3]) {
            return Err(match self.network.or(self.transport) {
                Some((word, layer)) => word.wrong(format!(
                    "{} is for {}, which net-proto excludes",
                    word.lower(),
                    layer.name()
                )),
                None if is_stateful => word.wrong("only IPv4 and IPv6 have connections"),
                None => word.wrong("no frame has two values of net-proto"),
            });
        }
        if let Some((word, layer)) = self.transport
            && let Some(test) = of(Kind::Protocol).find(|test| excludes(test, layer))
        {
            return Err(word.wrong(format!(
                "{} is for {}, which \"{test}\" excludes",
                word.lower(),
                layer.name()
            )));
        }
        Ok(Scope { versions, transport, needs_ip })
    }
}

/// IPv6 may have an extension header before any transport.
fn excludes(test: &Match, transport: Layer) -> bool {
    let is_ipv4 = test.subject.layer() == Layer::Ipv4;
    let number = match transport {
        Layer::Tcp => 6,
        Layer::Udp => 17,
        _ if is_ipv4 => 1,
        _ => 58,
    };
    !test.passes(number)
        && (is_ipv4 || ![0, 43, 44, 51, 60].into_iter().any(|header| test.passes(header)))
}
