//! Keeps the loaded variants of the host program, for as long as they are of use.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use shunt_loader::Program;
use shunt_monitor::apps::Linkage;
use shunt_monitor::policy::Selection;

use super::custom::Shelf;
use super::linked::Linked;
use super::prefixes::Prefixes;
use super::tap::Tap;
use super::variant::{Entry, Variant};
use super::workshop::Workshop;
use crate::capture::Whereabouts;
use crate::stages::refusal;
use crate::steering::Registration;
use crate::{PerFamily, Result};

/// A program that is on no hook is kept for so long, in case a change is undone.
const SPARE_LIFE: Duration = Duration::from_secs(5);

struct Kept {
    program: Program,
    last_used: Instant,
}

pub struct Programs {
    pub workshop: Workshop,
    pub prefixes: Prefixes,
    loaded: BTreeMap<Variant, Kept>,
    /// How many captures there have been.
    taps: u32,
    /// How often applications have been linked in.
    pub linkages: u32,
    /// Why some program runs without them.
    pub refusal_of_apps: Option<String>,
    /// Those that run their custom stages but accelerate nothing, and why.
    crowded: BTreeMap<Variant, String>,
    refused: BTreeMap<Variant, String>,
}

impl Programs {
    pub fn new(workshop: Workshop) -> Result<Self> {
        Ok(Self {
            prefixes: Prefixes::new(&workshop.maps, workshop.secrets().tag)?,
            workshop,
            loaded: BTreeMap::new(),
            taps: 0,
            linkages: 0,
            refusal_of_apps: None,
            crowded: BTreeMap::new(),
            refused: BTreeMap::new(),
        })
    }

    /// Changes nothing if the verifier refuses the applications, which it is shown under the
    /// largest stack frame that they can be called from.
    pub fn link(&mut self, linkage: Linkage) -> Result<()> {
        let linked = Linked::new(linkage)?;
        if linked.linkage.has_own_apps {
            let routes = PerFamily { ipv4: true, ipv6: false };
            let largest = Variant { entry: Entry::Tc, routes, ..Variant::default() };
            self.workshop.load_with(largest, &linked)?;
        }
        self.workshop.linked = linked;
        (self.linkages, self.refusal_of_apps) = (self.linkages + 1, None);
        Ok(())
    }

    /// Returns the [`Variant::capture`] of the programs that feed it.
    pub fn start_capture(
        &mut self,
        filter: Selection,
        takes_slow: bool,
    ) -> Result<(u32, Whereabouts)> {
        let tap = Tap::new(self.workshop.plain.object(Entry::Router), filter, takes_slow)?;
        let whereabouts = tap.maps.ids().map(|(name, id)| (name.into(), id)).collect();
        self.stop_capture();
        (self.workshop.tap, self.taps) = (Some(tap), self.taps + 1);
        Ok((self.taps, whereabouts))
    }

    pub fn stop_capture(&mut self) {
        self.workshop.tap = None;
        self.loaded.retain(|variant, _| variant.capture == 0);
    }

    /// Forgets the programs that have other stages.
    pub fn set_shelf(&mut self, shelf: Shelf) {
        self.loaded.retain(|variant, _| shelf.has(variant.custom));
        self.crowded.retain(|variant, _| shelf.has(variant.custom));
        self.refused.retain(|variant, _| shelf.has(variant.custom));
        self.workshop.shelf = shelf;
    }

    /// Leaves out those that have ended by now.
    pub fn follow_servers(&mut self, servers: &mut BTreeMap<u32, Registration>) {
        let mut known = std::mem::take(&mut self.workshop.servers);
        servers.retain(|_, server| {
            let maps = known.remove(&server.entry()).or_else(|| server.maps().ok());
            maps.map(|maps| self.workshop.servers.insert(server.entry(), maps)).is_some()
        });
        self.loaded.retain(|variant, _| !known.contains_key(&variant.server));
    }

    /// `attached` has the ids of those that are on a hook.
    pub fn forget_spares(&mut self, attached: &[u32]) {
        self.loaded.retain(|_, kept| {
            if attached.contains(&kept.program.id) {
                kept.last_used = Instant::now();
            }
            kept.last_used.elapsed() < SPARE_LIFE
        });
        self.crowded.retain(|variant, _| self.loaded.contains_key(variant));
    }

    pub fn by_id(&self, id: u32) -> Option<&Program> {
        self.loaded.values().map(|kept| &kept.program).find(|program| program.id == id)
    }

    /// Loads `variant` whole, or not at all.
    pub fn try_out(&mut self, variant: Variant) -> Result<()> {
        self.keep(variant, |programs| programs.workshop.load(variant)).map(drop)
    }

    pub fn get(&mut self, variant: Variant) -> Result<&Program> {
        self.keep(variant, |programs| programs.load_what_fits(variant))
    }

    fn keep(
        &mut self,
        variant: Variant,
        load: impl FnOnce(&mut Self) -> Result<Program>,
    ) -> Result<&Program> {
        let program =
            self.loaded.remove(&variant).map_or_else(|| load(self), |kept| Ok(kept.program))?;
        let kept = Kept { program, last_used: Instant::now() };
        Ok(&self.loaded.entry(variant).or_insert(kept).program)
    }

    fn load_what_fits(&mut self, variant: Variant) -> Result<Program> {
        let workshop = &mut self.workshop;
        let mut loaded = workshop.load(variant);
        // No application may keep a port from being accelerated.
        if let Some(error) = loaded.as_ref().err().filter(|_| variant.linkage != 0) {
            self.refusal_of_apps = Some(error.to_string());
            loaded = workshop.load_with(variant, &workshop.plain);
        }
        // Stages that fitted when they were added stay enforced when the pipeline has grown.
        if !variant.custom.is_empty()
            && let Err(error) = loaded
        {
            let why = refusal("the pipeline with its stages", error).to_string();
            loaded = workshop.load_with(variant.unaccelerated(), &workshop.plain);
            let record = if loaded.is_ok() { &mut self.crowded } else { &mut self.refused };
            record.insert(variant, why);
        }
        loaded
    }

    pub fn why_crowded(&self, variant: Variant) -> Option<&String> {
        self.crowded.get(&variant)
    }

    /// Why `variant` cannot be had, if its custom stages are the cause.
    pub fn why_refused(&mut self, variant: Variant) -> Option<&String> {
        if !variant.custom.is_empty() && !self.refused.contains_key(&variant) {
            drop(self.get(variant));
        }
        self.refused.get(&variant)
    }
}
