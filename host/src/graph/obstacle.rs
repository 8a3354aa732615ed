use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Family, Reason};

/// Something in the configuration that keeps traffic with Linux.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    /// What the affected packets are counted under.
    pub reason: Reason,
    /// `None` for both.
    pub family: Option<Family>,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Obstacle {
    pub(crate) fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, family: None, detail: detail.into(), remedy: None }
    }

    pub(crate) fn only(self, family: impl Into<Option<Family>>) -> Self {
        Self { family: family.into(), ..self }
    }

    pub(crate) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub fn holds(&self, family: Family) -> bool {
        self.family.is_none_or(|only| only == family)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.family {
            Some(family) => write!(out, "{family}: {}", self.detail),
            None => out.write_str(&self.detail),
        }
    }
}
