//! The firewall's counters, with what the fast path adds to the kernel's.

use std::collections::HashMap;

use serde::Serialize;

use crate::firewall::{CounterId, RuleName, Scope};
use crate::{Count, Result, introspect, probe};

/// From [`crate::Engine::fast_counts`].
pub type FastCounts = HashMap<CounterId, Count>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct RuleCounts {
    /// In the order of their chains. A rule with two counters comes twice, and one without never.
    pub rules: Vec<RuleCount>,
    pub named: Vec<NamedCount>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct RuleCount {
    #[serde(flatten)]
    pub rule: RuleName,
    #[serde(flatten)]
    pub count: Split,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct NamedCount {
    pub family: Scope,
    pub table: String,
    pub name: String,
    #[serde(flatten)]
    pub count: Split,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Split {
    pub kernel: Count,
    pub fast: Count,
    #[serde(flatten)]
    pub total: Count,
}

impl RuleCounts {
    /// Reads the kernel's rules and counters, and adds `fast`.
    pub fn read(fast: &FastCounts) -> Result<Self> {
        probe::require_privileges()?;
        let (tables, kernel) = introspect::read_counted()?;
        let split = |id: CounterId| {
            let [kernel, fast] =
                [&kernel, fast].map(|counts| counts.get(&id).copied().unwrap_or_default());
            let packets = kernel.packets.wrapping_add(fast.packets);
            Split {
                kernel,
                fast,
                total: Count { packets, bytes: kernel.bytes.wrapping_add(fast.bytes) },
            }
        };
        let mut all = Self::default();
        for table in &tables {
            all.rules.extend(table.rule_counters().map(|(id, chain, rule)| RuleCount {
                rule: RuleName::new(table, chain, rule),
                count: split(id),
            }));
            all.named.extend(table.counters.iter().map(|(name, id)| NamedCount {
                family: table.scope,
                table: table.name.clone(),
                name: name.clone(),
                count: split(*id),
            }));
        }
        Ok(all)
    }
}
