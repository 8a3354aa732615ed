//! One application's settings.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::accounting::Key;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Accounting,
    HalfOpen,
    Dns,
    Own,
}

impl Kind {
    pub const BUILT_IN: [Self; 3] = [Self::Accounting, Self::HalfOpen, Self::Dns];

    pub fn name(self) -> &'static str {
        match self {
            Self::Accounting => "accounting",
            Self::HalfOpen => "half-open",
            Self::Dns => "dns",
            Self::Own => "own",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::BUILT_IN.into_iter().find(|kind| kind.name() == name)
    }
}

/// docs/monitoring.md says what each means for each kind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppSettings {
    pub kind: Option<Kind>,
    pub by: Option<Key>,
    pub threshold: Option<u64>,
    pub threshold_bytes: Option<u64>,
    pub ipfix: Option<SocketAddr>,
    pub timeout: Option<f64>,
    pub block: Option<f64>,
    pub source: Option<PathBuf>,
    /// What [`super::compile`] has made of `source`.
    #[serde(with = "hex")]
    pub compiled: Vec<u8>,
}

impl AppSettings {
    pub fn kind(&self, name: &str) -> Option<Kind> {
        self.kind.or(self.source.as_ref().map(|_| Kind::Own)).or(Kind::named(name))
    }

    pub(crate) fn check(&self, name: &str) -> Result<(), String> {
        use Kind::{Accounting, Dns, HalfOpen, Own};
        let kind = self.kind(name).filter(|&kind| kind != Own || self.source.is_some());
        let kind = kind.ok_or("it needs a `source`, or a `kind`: accounting, half-open or dns")?;
        let keys: [(_, _, &[Kind]); 7] = [
            ("by", self.by.is_some(), &[Accounting]),
            ("threshold", self.threshold.is_some(), &Kind::BUILT_IN),
            ("threshold_bytes", self.threshold_bytes.is_some(), &[Accounting, Dns]),
            ("ipfix", self.ipfix.is_some(), &[Accounting]),
            ("timeout", self.timeout.is_some(), &[HalfOpen]),
            ("block", self.block.is_some(), &[Dns]),
            ("source", self.source.is_some(), &[Own]),
        ];
        if let Some((key, ..)) = keys.iter().find(|(_, set, kinds)| *set && !kinds.contains(&kind))
        {
            return Err(format!("the kind {} has no setting `{key}`", kind.name()));
        }
        if [self.threshold, self.threshold_bytes].contains(&Some(0)) {
            return Err("a threshold must be at least 1".into());
        }
        if [self.timeout, self.block].iter().flatten().any(|time| !(0.1..=86400.0).contains(time)) {
            return Err("a time must be from 0.1 to 86400 seconds".into());
        }
        Ok(())
    }
}
