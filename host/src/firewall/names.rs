//! Rules as the operator knows them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Backend, Chain, Scope, Table};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleName {
    pub backend: Backend,
    pub family: Scope,
    pub table: String,
    pub chain: String,
    /// From 1, as `iptables --line-numbers` counts; `None` for the policy.
    pub position: Option<usize>,
    pub handle: Option<u64>,
    pub comment: Option<String>,
}

impl RuleName {
    /// `rule` is an index into the chain's rules.
    pub fn new(table: &Table, chain: &Chain, rule: Option<usize>) -> Self {
        let found = rule.and_then(|index| chain.rules.get(index));
        Self {
            backend: table.backend,
            family: table.scope,
            table: table.name.clone(),
            chain: chain.name.clone(),
            position: rule.map(|index| index + 1),
            handle: found.and_then(|rule| rule.handle),
            comment: found.and_then(|rule| rule.comment.clone()),
        }
    }

    pub fn table_title(&self) -> String {
        table_title(self.backend, self.family, &self.table)
    }
}

pub fn table_title(backend: Backend, scope: Scope, name: &str) -> String {
    let kind = match (backend, scope) {
        (Backend::Legacy, Scope::Ip6) => "legacy ip6tables",
        (Backend::Legacy, _) => "legacy iptables",
        (Backend::Nftables, Scope::Ip) => "nftables ip",
        (Backend::Nftables, Scope::Ip6) => "nftables ip6",
        (Backend::Nftables, Scope::Inet) => "nftables inet",
        (Backend::Nftables, Scope::Netdev) => "nftables netdev",
        (Backend::Nftables, Scope::Bridge) => "nftables bridge",
    };
    format!("{kind} table {name:?}")
}

impl fmt::Display for RuleName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Some(position) => write!(out, "rule {position}")?,
            None => out.write_str("the policy")?,
        }
        self.handle.map_or(Ok(()), |handle| write!(out, " (handle {handle})"))?;
        self.comment.as_ref().map_or(Ok(()), |comment| write!(out, " {comment:?}"))?;
        write!(out, " of chain {:?} in {}", self.chain, self.table_title())
    }
}

/// What a rule does with the packets that end their way through a base chain there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ruling {
    #[serde(flatten)]
    pub rule: RuleName,
    /// `accept`, `drop` or `linux`.
    pub verdict: String,
    /// For `linux`: what only Linux can do.
    pub because: Option<String>,
}

impl fmt::Display for Ruling {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.because {
            Some(because) => write!(out, "{} needs Linux for {because}", self.rule),
            None => write!(out, "{} says {}", self.rule, self.verdict),
        }
    }
}
