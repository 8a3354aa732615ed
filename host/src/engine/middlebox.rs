//! The engine's care of the middlebox: its interfaces, and the rules on cards.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use shunt_middlebox::{Change, Links, Listing, Middlebox, NicRules, Reader, Rulebook};
use shunt_nic::Profile;

use super::{BELOW, Engine, without_program};
use crate::graph::{Policing, rule_warnings};
use crate::placement::{Attach, Hook, Offload};
use crate::snapshot::{Layer, Link};
use crate::{Error, Options, Result, Snapshot};

/// How things stand after a change.
#[derive(Debug, Serialize, Deserialize)]
pub struct RuleSummary {
    pub enabled: BTreeSet<String>,
    pub rules: usize,
    pub warnings: Vec<String>,
}

pub(super) fn links(snapshot: &Snapshot, options: &Options) -> Links {
    let unsuitable = |link: &Link| {
        let is_mirror =
            options.monitor.as_ref().is_some_and(|monitor| monitor.mirror.contains(&link.name));
        let is_below = |port: &&Link| {
            port.master == Some(link.ifindex)
                || matches!(&link.layer, Layer::Vlan(vlan) if vlan.lower == Some(port.ifindex))
        };
        let (why, remedy) = match link.layer {
            _ if is_mirror => ("it is a mirror port", "another interface".into()),
            Layer::Bridge(_) | Layer::Vlan(_) => {
                let ports = Vec::from_iter(
                    snapshot.links.iter().filter(is_below).map(|port| port.name.as_str()),
                );
                (BELOW, format!("enable those: {}", ports.join(", ")))
            }
            _ if !link.could_run_tc() => {
                ("shunt takes no packets from this kind of interface", "an Ethernet port".into())
            }
            _ if options.hook == Hook::Xdp && !link.could_run_xdp() => {
                ("it has no native XDP", "--hook auto".into())
            }
            _ => return None,
        };
        Some((link.name.clone(), (why.into(), remedy)))
    };
    Links {
        ifindexes: snapshot.links.iter().map(|link| (link.name.clone(), link.ifindex)).collect(),
        unsuitable: snapshot.links.iter().filter_map(unsuitable).collect(),
        may_grow: false,
    }
}

fn may_offload(snapshot: &Snapshot, options: &Options) -> bool {
    let has_card =
        || snapshot.links.iter().any(|link| Profile::of_driver(&link.driver.name).is_some());
    match options.offload {
        Offload::Off => false,
        Offload::Emulated => true,
        _ => options.nic.is_some() || has_card(),
    }
}

/// None where no port could take them.
pub(super) fn nic_rules(book: &Rulebook, snapshot: &Snapshot, options: &Options) -> NicRules {
    if may_offload(snapshot, options) { NicRules::choose(book) } else { NicRules::default() }
}

pub(super) fn policing(book: &Rulebook, on_nic: &NicRules, options: &Options) -> Policing {
    Policing {
        enabled: book.enabled.clone(),
        unnamed: book.enabled.iter().filter(|name| !options.selects(name)).cloned().collect(),
        has_nic_rules: !on_nic.is_empty(),
    }
}

impl Engine {
    pub fn middlebox(&self) -> &Middlebox {
        &self.middlebox
    }

    /// Returns once packets meet the new rules. If they are refused, nothing has changed.
    pub fn change_rules(&mut self, change: &Change) -> Result<RuleSummary> {
        let before = self.middlebox.book().enabled.clone();
        let count = self.middlebox.book().rules().len();
        self.apply_change(change)?;
        let new = Vec::from_iter(self.middlebox.book().enabled.difference(&before).cloned());
        // A driver's refusal shows only now.
        if let (Change::Command(_), [name]) = (change, &new[..])
            && let Some(refusal) = self.why_unpoliced(name)
        {
            self.apply_change(&Change::Command(format!("disable {name}")))?;
            return Err(refusal);
        }
        let book = self.middlebox.book();
        let is_one_rule = matches!(change, Change::Command(_)) && book.rules().len() != count;
        let mut warnings = self.rule_warnings(if is_one_rule { count } else { 0 });
        if let Change::Load(file) = change
            && count > 0
            && book.rules().len() == 0
        {
            warnings.push(format!("{} has no rules, so none is left", file.name));
        }
        Ok(RuleSummary { enabled: book.enabled.clone(), rules: book.rules().len(), warnings })
    }

    fn apply_change(&mut self, change: &Change) -> Result<()> {
        let (snapshot, options, cards) =
            (&self.watcher.snapshot, &self.options, self.pipeline.cards());
        let mut chosen = None;
        let changed = self.middlebox.change(change, &links(snapshot, options), &mut |book| {
            cards.withdraw_rules(chosen.insert(nic_rules(book, snapshot, options)))
        });
        // A card's entries are brought back after a refusal too.
        let before = self.wishes.middlebox.clone();
        self.settle_middlebox(chosen.filter(|_| changed.is_ok()))?;
        changed?;
        if self.wishes.middlebox == before {
            return Ok(());
        }
        self.unsettled = true;
        self.sync()
    }

    /// Brings the programs' maps, the cards and the wishes in line with the rules.
    pub(super) fn settle_middlebox(&mut self, chosen: Option<NicRules>) -> Result<()> {
        let book = self.middlebox.book();
        let chosen =
            chosen.unwrap_or_else(|| nic_rules(book, &self.watcher.snapshot, &self.options));
        self.wishes.middlebox = policing(book, &chosen, &self.options);
        self.middlebox.maps().map_or(Ok(()), |maps| self.pipeline.use_middlebox(maps))?;
        self.pipeline.cards().fill_rules(chosen);
        self.credit_nic_hits();
        Ok(())
    }

    /// For links that have come or gone.
    pub(super) fn follow_middlebox(&mut self) -> Result<()> {
        let has_nic = may_offload(&self.watcher.snapshot, &self.options);
        let had_nic = std::mem::replace(&mut self.has_nic, has_nic);
        if self.middlebox.maps().is_none() {
            return Ok(());
        }
        self.middlebox.follow(&links(&self.watcher.snapshot, &self.options))?;
        if has_nic && !had_nic { self.settle_middlebox(None) } else { Ok(()) }
    }

    pub(super) fn credit_nic_hits(&mut self) {
        for (name, hits) in self.pipeline.cards().rule_hits.drain(..) {
            self.middlebox.add_hits(name, hits);
        }
    }

    fn why_unpoliced(&self, name: &str) -> Option<Error> {
        let plan = self.plan.interfaces.iter().find(|plan| plan.name == name)?;
        (!matches!(plan.attach, Attach::Xdp | Attach::Tc))
            .then(|| without_program("rules cannot apply on", plan))
    }

    /// Of the interfaces, and of the rules from `first_rule` on.
    pub fn rule_warnings(&self, first_rule: usize) -> Vec<String> {
        let book = self.middlebox.book();
        let unpoliced = book.enabled.iter().filter_map(|name| self.why_unpoliced(name));
        unpoliced
            .map(|error| error.to_string())
            .chain(rule_warnings(&self.watcher.snapshot, book, first_rule))
            .collect()
    }

    pub fn list_rules(&mut self) -> Result<Listing> {
        let mut on_nic = self.pipeline.cards().collect_rules();
        if !self
            .plan
            .interfaces
            .iter()
            .any(|plan| plan.firmware.is_some_and(|(firmware, _)| firmware.rules))
        {
            on_nic.clear();
        }
        self.credit_nic_hits();
        Ok(self.middlebox.list(&on_nic)?)
    }

    pub fn connections(&self) -> Result<Reader> {
        Ok(self.middlebox.connections(self.watcher.survey()?.jiffies)?)
    }
}
