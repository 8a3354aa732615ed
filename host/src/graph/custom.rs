//! Which custom stages each port gets.

use std::sync::Arc;

use crate::snapshot::Link;
use crate::stages::Custom;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Staging {
    /// In the order in which they were added.
    pub stages: Vec<Arc<Custom>>,
    /// Those that get a stage which names no device; empty for all.
    pub interfaces: Vec<String>,
}

impl Staging {
    pub fn selects(&self, link: &Link) -> bool {
        self.interfaces.is_empty() || self.interfaces.contains(&link.name)
    }

    pub fn wanted_on<'a>(&'a self, link: &'a Link) -> impl Iterator<Item = &'a Custom> {
        self.stages.iter().map(Arc::as_ref).filter(|stage| {
            stage.devices.contains(&link.name) || (stage.devices.is_empty() && self.selects(link))
        })
    }

    pub fn covers(&self, link: &Link) -> bool {
        self.wanted_on(link).next().is_some()
    }
}
