//! Keeps the blocklist of one card, or of the emulated ones, in step with the rules.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use shunt_helpers::Mirror;
use shunt_loader::{Maps, Table};
use shunt_nic::abi::{self, block_key, counter};

use crate::firewall::{CounterId, Filter};
use crate::graph::Port;
use crate::{Count, Family, FastCounts, Result};

pub const ENTRY_MAP: &str = "blocklist";
const COUNTER_MAP: &str = "block_counters";

/// What blocklists have dropped.
#[derive(Default)]
pub struct Blocked {
    /// By ifindex.
    pub packets: HashMap<u32, u64>,
    pub by_rule: FastCounts,
}

/// An ifindex, and the counter of a rule there.
type Owner = (u32, Option<CounterId>);

/// A port's ifindex and address, and its leading rules.
type Wish = (u32, [u8; 6], Vec<usize>);

pub struct Blocklist {
    entries: Mirror<block_key, u32>,
    counters: Table<u32, counter>,
    /// By slot. The card's counters are read as differences, and never reset.
    owners: Vec<(Option<Owner>, Count)>,
    source: Option<(Arc<Filter>, Vec<Wish>)>,
}

impl Blocklist {
    /// `None` if the program has none.
    pub fn open(maps: &Maps) -> Option<Self> {
        let (entries, counters) =
            (Mirror::open(maps, ENTRY_MAP).ok()?, maps.table(COUNTER_MAP).ok()?);
        Some(Self { entries, counters, owners: Vec::new(), source: None })
    }

    /// What does not fit is left to the host.
    pub fn replace(
        &mut self,
        filter: &Arc<Filter>,
        ports: &[&Port],
        blocked: &mut Blocked,
    ) -> Result<()> {
        let wish = |port: &&Port| {
            (port.link.ifindex, port.link.mac.unwrap_or_default(), port.blocklist.clone())
        };
        let wishes: Vec<Wish> = ports.iter().map(wish).collect();
        if self
            .source
            .as_ref()
            .is_some_and(|(known, before)| Arc::ptr_eq(known, filter) && *before == wishes)
        {
            return Ok(());
        }
        self.source = None;
        let mut entries = BTreeMap::new();
        let mut used = Vec::new();
        for (ifindex, mac, rules) in &wishes {
            for rule in rules.iter().map(|&index| &filter.leading_rules[index]) {
                // A later rule must not count what an earlier one drops.
                let Some(slot) = self.slot((*ifindex, rule.counter)) else { break };
                used.push(slot);
                let value =
                    slot as u32 | if rule.at_ingress { abi::BLOCK_COUNTS_PADDING } else { 0 };
                let room = abi::BLOCKLIST_ENTRIES as usize - entries.len();
                for &source in rule.sources.iter().take(room) {
                    let version = if rule.family == Family::Ipv4 {
                        abi::PREFIX_IPV4
                    } else {
                        abi::PREFIX_IPV6
                    };
                    let source = shunt_helpers::abi::address::from(source).words;
                    let key = block_key {
                        port_mac: bytemuck::cast(*mac),
                        version: version as u16,
                        source,
                    };
                    entries.entry(key).or_insert(value);
                }
                if rule.sources.len() > room {
                    break;
                }
            }
        }
        // The old entries go first: lingering is what does harm, and the map has no room for both.
        self.entries.retain(|key, value| entries.get(key) == Some(value))?;
        self.entries.replace(&entries)?;
        self.collect(blocked);
        for (_, owner) in
            self.owners.iter_mut().enumerate().filter(|(slot, _)| !used.contains(slot))
        {
            owner.0 = None;
        }
        self.source = Some((filter.clone(), wishes));
        Ok(())
    }

    pub fn clear(&mut self) -> Result<()> {
        self.source = None;
        Ok(self.entries.retain(|_, _| false)?)
    }

    fn slot(&mut self, owner: Owner) -> Option<usize> {
        let find = |wanted| self.owners.iter().position(|slot| slot.0 == wanted);
        let slot = find(Some(owner)).or(find(None)).unwrap_or(self.owners.len());
        if slot == self.owners.len() && slot < abi::BLOCK_COUNTERS as usize {
            self.owners.push(Default::default());
        }
        self.owners.get_mut(slot)?.0 = Some(owner);
        Some(slot)
    }

    /// A card that does not answer adds nothing now, and catches up if it answers later.
    pub fn collect(&mut self, blocked: &mut Blocked) {
        for (slot, (owner, last)) in (0..).zip(&mut self.owners) {
            let Some(((ifindex, rule), now)) =
                owner.and_then(|owner| Some((owner, self.counters.get(&slot).ok()??)))
            else {
                continue;
            };
            let news = counter {
                packets: now.packets.wrapping_sub(last.packets),
                bytes: now.bytes.wrapping_sub(last.bytes),
            };
            last.add(&news);
            *blocked.packets.entry(ifindex).or_default() += news.packets;
            if let Some(rule) = rule.filter(|_| news.packets > 0) {
                blocked.by_rule.entry(rule).or_default().add(&news);
            }
        }
    }
}
