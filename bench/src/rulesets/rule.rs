//! A 5-tuple rule, and how iptables and nft spell it.

use std::fmt;
use std::net::Ipv4Addr;

use anyhow::Result;

use crate::namespace::Namespace;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Network {
    first: u32,
    length: u32,
}

impl Network {
    pub const ANY: Self = Self { first: 0, length: 0 };

    pub fn around(address: u32, length: u32) -> Self {
        Self { first: address & u32::MAX.unbounded_shl(32 - length), length }
    }

    pub fn span(self) -> (u32, u32) {
        (self.first, self.first | u32::MAX.unbounded_shr(self.length))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", Ipv4Addr::from_bits(self.first), self.length)
    }
}

/// The first and the last.
pub type Ports = (u16, u16);
pub const ANY_PORT: Ports = (0, u16::MAX);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub source: Network,
    pub destination: Network,
    pub protocol: Option<&'static str>,
    pub source_ports: Ports,
    pub destination_ports: Ports,
    pub accepts: bool,
}

impl Rule {
    pub const DROP_ALL: Self = Self {
        source: Network::ANY,
        destination: Network::ANY,
        protocol: None,
        source_ports: ANY_PORT,
        destination_ports: ANY_PORT,
        accepts: false,
    };

    fn line(&self, tool: Tool) -> String {
        let ([start, source, destination, by_protocol], verdicts, dash) = match tool {
            Tool::Iptables => (["-A FORWARD", "-s", "-d", "-p"], ["-j DROP", "-j ACCEPT"], ':'),
            Tool::Nft => (["", "ip saddr", "ip daddr", "ip protocol"], ["drop", "accept"], '-'),
        };
        let mut line = String::from(start);
        for (word, network) in [(source, self.source), (destination, self.destination)] {
            if network != Network::ANY {
                line += &format!(" {word} {network}");
            }
        }
        if let Some(protocol) = self.protocol {
            line += &format!(" {by_protocol} {protocol}");
            let lead = if tool == Tool::Nft { format!("{protocol} ") } else { "--".into() };
            for (word, ports) in [("sport", self.source_ports), ("dport", self.destination_ports)] {
                match ports {
                    ANY_PORT => {}
                    (first, last) if first == last => line += &format!(" {lead}{word} {first}"),
                    (first, last) => line += &format!(" {lead}{word} {first}{dash}{last}"),
                }
            }
        }
        format!("{line} {}\n", verdicts[usize::from(self.accepts)])
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tool {
    Iptables,
    Nft,
}

impl Tool {
    pub fn name(self) -> &'static str {
        if self == Self::Nft { "nft -f" } else { "iptables-restore" }
    }

    /// Replaces the forwarding rules in one commit. What matches none is accepted.
    pub fn load(self, router: &Namespace, rules: &[Rule]) -> Result<()> {
        let lines: String = rules.iter().map(|rule| rule.line(self)).collect();
        match self {
            Self::Iptables => {
                router.feed("iptables-restore", "", &format!("*filter\n{lines}COMMIT\n"))
            }
            Self::Nft => {
                let chain = "chain forward {\ntype filter hook forward priority 0";
                let script = format!("flush ruleset\ntable ip bench {{\n{chain}\n{lines}}}\n}}\n");
                router.feed("nft", "-f -", &script)
            }
        }
    }
}
