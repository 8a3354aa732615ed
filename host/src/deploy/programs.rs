//! Loads the variants of the host program around one set of maps.

use std::collections::BTreeMap;

use libbpf_rs::libbpf_sys::{BPF_FUNC_xdp_adjust_head, BPF_FUNC_xdp_adjust_tail};
use shunt_loader::{Draft, Knobs, Loaded, Loader, Maps, Program};
use shunt_monitor::apps::Linkage;
use shunt_monitor::policy::Selection;
use shunt_nic::{Firmware, Secrets};

use super::custom::Shelf;
use super::linked::Linked;
use super::tap::Tap;
use super::variant::{Constants, Entry, Variant};
use super::{PROGRAM_NAMES, TC_PROGRAM, blocklist};
use crate::capture::Whereabouts;
use crate::placement::Offload;
use crate::probe::Kernel;
use crate::stages::refusal;
use crate::steering::{ENTRY_MAP, Registration};
use crate::{Options, PerFamily, Result, abi};

const ARRIVAL_MAP: &str = "arrivals";
const PREFIX_MAP: &str = "shunt_prefixes";
const CACHE_MAP: &str = "route_cache";
const DECISION_MAP: &str = "decisions";
const SHORTCUT_MAP: &str = "shortcuts";
const ANNEX_MAP: &str = "annexes";
/// The maps that packets write to.
const WRITTEN_MAPS: [&str; 14] = [
    "box_work",
    shunt_middlebox::TRACE_MAP,
    "host_counters",
    "nic_counters",
    "sketch",
    "port_stats",
    "dry_run_egress",
    "inquiries",
    "walks",
    CACHE_MAP,
    DECISION_MAP,
    ARRIVAL_MAP,
    SHORTCUT_MAP,
    ANNEX_MAP,
];

pub struct Programs {
    pub maps: Maps,
    constants: Constants,
    /// Of the plain objects, for XDP and for TC.
    drafts: [Option<Draft>; 2],
    loaded: BTreeMap<Variant, Program>,
    prefixes: Vec<abi::known_prefix>,
    /// By the id of each one's entry.
    servers: BTreeMap<u32, Maps>,
    tap: Option<Tap>,
    /// How many there have been.
    taps: u32,
    plain: Linked,
    linked: Linked,
    /// How often applications have been linked in.
    pub linkages: u32,
    /// Why some program runs without them.
    pub refusal_of_apps: Option<String>,
    pub shelf: Shelf,
    /// Those that run their custom stages but accelerate nothing, and why.
    crowded: BTreeMap<Variant, String>,
    refused: BTreeMap<Variant, String>,
}

impl Programs {
    pub fn new(
        kernel: &Kernel,
        survey: &abi::survey,
        secrets: Secrets,
        options: &Options,
    ) -> Result<Self> {
        let constants = Constants {
            secrets,
            kernel_casts: kernel.casts,
            generation_address: survey.generation_address,
            namespace_address: survey.namespace_address,
            generation_mask: survey.generation_mask,
            hz: kernel.hz,
            cpus: kernel.cpus,
        };
        let (variant, emulates) = (Variant::default(), options.offload == Offload::Emulated);
        let plain = Linked::default();
        let (draft, maps) = Loader::new(plain.object(variant.entry), &Knobs::default())
            .resize(CACHE_MAP, constants.cache_pairs(variant))
            .resize(ARRIVAL_MAP, 1)
            .resize(shunt_middlebox::LARGE_MAPS[0], 1)
            .resize(shunt_middlebox::LARGE_MAPS[1], 1)
            .resize(
                shunt_middlebox::NIC_RULE_MAP,
                if emulates { shunt_nic::abi::NIC_RULES } else { 1 },
            )
            .resize(
                blocklist::ENTRY_MAP,
                if emulates && options.offload_drops {
                    shunt_nic::abi::BLOCKLIST_ENTRIES
                } else {
                    1
                },
            )
            .draft(drafted_with(variant.entry))?;
        let own = abi::known_prefix {
            tag: secrets.tag,
            size: size_of::<shunt_nic::abi::whole_prefix>() as u32,
        };
        maps.table(PREFIX_MAP)?.set(&0u32, &own)?;
        Ok(Self {
            maps,
            constants,
            drafts: [Some(draft), None],
            loaded: BTreeMap::new(),
            prefixes: vec![own],
            servers: BTreeMap::new(),
            tap: None,
            taps: 0,
            plain,
            linked: Linked::default(),
            linkages: 0,
            refusal_of_apps: None,
            shelf: Shelf::default(),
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
            self.load(Variant { entry: Entry::Tc, routes, ..Variant::default() }, &linked)?;
        }
        // The latest may be attached for a while yet.
        self.loaded.retain(|variant, _| [0, self.linkages].contains(&variant.linkage));
        (self.linked, self.linkages, self.refusal_of_apps) = (linked, self.linkages + 1, None);
        Ok(())
    }

    /// Returns the [`Variant::capture`] of the programs that feed it.
    pub fn start_capture(
        &mut self,
        filter: Selection,
        takes_slow: bool,
    ) -> Result<(u32, Whereabouts)> {
        let tap = Tap::new(self.plain.object(Entry::Router), filter, takes_slow)?;
        let whereabouts = tap.maps.ids().map(|(name, id)| (name.into(), id)).collect();
        self.stop_capture();
        (self.tap, self.taps) = (Some(tap), self.taps + 1);
        Ok((self.taps, whereabouts))
    }

    pub fn stop_capture(&mut self) {
        self.tap = None;
        self.loaded.retain(|variant, _| variant.capture == 0);
    }

    fn tap(&self, variant: Variant) -> Option<&Tap> {
        self.tap.as_ref().filter(|_| variant.capture != 0 && !variant.dry_run)
    }

    /// Forgets the programs that have other stages.
    pub fn set_shelf(&mut self, shelf: Shelf) {
        self.loaded.retain(|variant, _| shelf.has(variant.custom));
        self.crowded.retain(|variant, _| shelf.has(variant.custom));
        self.refused.retain(|variant, _| shelf.has(variant.custom));
        self.shelf = shelf;
    }

    /// Loads `variant` whole, or not at all.
    pub fn try_out(&mut self, variant: Variant) -> Result<()> {
        if !self.loaded.contains_key(&variant) {
            let program = self.load_quickly(variant)?;
            self.loaded.insert(variant, program);
        }
        Ok(())
    }

    pub fn why_crowded(&self, variant: Variant) -> Option<&String> {
        self.crowded.get(&variant)
    }

    /// Leaves out those that have ended by now.
    pub fn follow_servers(&mut self, servers: &mut BTreeMap<u32, Registration>) {
        let mut known = std::mem::take(&mut self.servers);
        servers.retain(|_, server| {
            let maps = known.remove(&server.entry()).or_else(|| server.maps().ok());
            maps.map(|maps| self.servers.insert(server.entry(), maps)).is_some()
        });
        self.loaded.retain(|variant, _| !known.contains_key(&variant.server));
    }

    pub fn secrets(&self) -> &Secrets {
        &self.constants.secrets
    }

    /// Has our programs also strip every prefix that the host program `predecessor` strips.
    /// Returns whether there was room for them all.
    pub fn inherit_prefixes(&mut self, predecessor: u32) -> Result<bool> {
        let theirs = Program::from_id(predecessor)?.table::<u32, abi::known_prefix>(PREFIX_MAP);
        let ours = self.maps.table(PREFIX_MAP)?;
        for index in 0..abi::KNOWN_PREFIXES {
            let prefix = theirs.as_ref().map(|table| table.get(&index)).transpose()?.flatten();
            let is_new =
                |prefix: &abi::known_prefix| prefix.size != 0 && !self.prefixes.contains(prefix);
            let Some(prefix) = prefix.filter(is_new) else { continue };
            if self.prefixes.len() == ours.capacity() {
                return Ok(false);
            }
            ours.set(&(self.prefixes.len() as u32), &prefix)?;
            self.prefixes.push(prefix);
        }
        Ok(theirs.is_some())
    }

    /// Why `variant` cannot be had, if its custom stages are the cause.
    pub fn why_refused(&mut self, variant: Variant) -> Option<&String> {
        if !variant.custom.is_empty() && !self.refused.contains_key(&variant) {
            drop(self.get(variant));
        }
        self.refused.get(&variant)
    }

    pub fn get(&mut self, variant: Variant) -> Result<&Program> {
        if !self.loaded.contains_key(&variant) {
            let mut loaded = self.load_quickly(variant);
            // No application may keep a port from being accelerated.
            if let Some(error) = loaded.as_ref().err().filter(|_| variant.linkage != 0) {
                self.refusal_of_apps = Some(error.to_string());
                loaded = self.load(variant, &self.plain).map(only_program);
            }
            // Stages that fitted when they were added stay enforced when the pipeline has grown.
            if !variant.custom.is_empty()
                && let Err(error) = loaded
            {
                let why = refusal("the pipeline with its stages", error).to_string();
                loaded = self.load(variant.unaccelerated(), &self.plain).map(only_program);
                let record = if loaded.is_ok() { &mut self.crowded } else { &mut self.refused };
                record.insert(variant, why);
            }
            self.loaded.insert(variant, loaded?);
        }
        Ok(&self.loaded[&variant])
    }

    fn linked(&self, variant: Variant) -> &Linked {
        if variant.linkage == 0 { &self.plain } else { &self.linked }
    }

    fn knobs(&self, variant: Variant, linked: &Linked) -> Knobs {
        let knobs = linked.linkage.add_to(variant.knobs(&self.constants));
        self.shelf.add_to(Tap::add_to(self.tap(variant), knobs), variant)
    }

    /// From a draft, unless something is linked in.
    fn load_quickly(&mut self, variant: Variant) -> Result<Program> {
        if variant.linkage != 0 || !variant.custom.is_empty() {
            return self.load(variant, self.linked(variant)).map(only_program);
        }
        let Variant { entry, .. } = variant;
        let (name, hook) = (variant.program_name(), usize::from(entry == Entry::Tc));
        let (object, knobs) = (self.plain.object(entry), self.knobs(variant, &self.plain));
        let loader = |variant| self.loader(variant, &self.plain, Loader::new(object, &knobs));
        if let Some(draft) = self.drafts[hook].as_ref().filter(|draft| draft.offers(name)) {
            return Ok(loader(variant).load_from(draft, name)?);
        }
        let (draft, _) = loader(Variant::default()).draft(drafted_with(entry))?;
        let program = loader(variant).load_from(&draft, name);
        self.drafts[hook] = Some(draft);
        Ok(program?)
    }

    fn load(&self, variant: Variant, linked: &Linked) -> Result<Loaded<1>> {
        let knobs = self.knobs(variant, linked);
        let object =
            self.shelf.link(linked.object(variant.entry), variant.entry, variant.custom)?;
        let loader = self.loader(variant, linked, Loader::new(&object, &knobs));
        Ok(self.shelf.lend_maps(loader, variant).load_pruned(variant.program_name())?)
    }

    /// A program has its own caches of decisions, arrivals and shortcuts, if it uses them.
    fn loader<'a>(
        &'a self,
        variant: Variant,
        linked: &'a Linked,
        loader: Loader<'a>,
    ) -> Loader<'a> {
        let written = if variant.dry_run {
            &WRITTEN_MAPS[..]
        } else {
            &[DECISION_MAP, ARRIVAL_MAP, SHORTCUT_MAP, ANNEX_MAP, ENTRY_MAP]
        };
        let pairs = self.constants.cache_pairs(variant);
        let shortcuts = self.constants.shortcuts(variant);
        let routes = variant.routes != Default::default();
        let decides = variant.filters || (variant.is_stacked() && routes);
        let arrives = variant.bridges || variant.vlans || variant.tunnel_port != 0;
        let loader = loader
            .reuse(&linked.linkage.maps, &[])
            .reuse(&self.maps, written)
            .resize(CACHE_MAP, pairs)
            .resize(ARRIVAL_MAP, if arrives { 1 << abi::ARRIVAL_BITS } else { 1 })
            .resize(SHORTCUT_MAP, shortcuts)
            .resize(ANNEX_MAP, if variant.filters { shortcuts } else { 1 })
            .resize(DECISION_MAP, if decides { pairs } else { 1 });
        let server = self.servers.get(&variant.server);
        let tap = self.tap(variant).map(|tap| &tap.maps);
        server.into_iter().chain(tap).fold(loader, |loader, maps| loader.reuse(maps, &[]))
    }

    /// For libxdp, which loads a program itself. The kernel lets no program that can resize a frame
    /// into a dispatcher whose own code cannot, and other tools make dispatchers too.
    pub fn open(&self, variant: Variant) -> Result<libbpf_rs::OpenObject> {
        let linked = self.linked(variant);
        let knobs = (self.knobs(variant, linked))
            .without_helper(BPF_FUNC_xdp_adjust_head)
            .without_helper(BPF_FUNC_xdp_adjust_tail);
        let loader = Loader::new(linked.object(variant.entry), &knobs);
        Ok(self.loader(variant, linked, loader).open(&[variant.program_name()])?)
    }

    pub fn by_id(&self, id: u32) -> Option<&Program> {
        self.loaded.values().find(|program| program.id == id)
    }

    /// The same program on the same tables, but with counters and a cache of its own.
    pub fn dry_run(&self, variant: Variant) -> Result<Loaded<1>> {
        // A test run starts on the host, so the NIC's part must too.
        // Without the NIC's rules the host does the same, and names the rule.
        let firmware = variant.firmware.map(|firmware| Firmware {
            blocklist: false,
            rules: false,
            shield: Default::default(),
            custom: Default::default(),
            ..firmware
        });
        let variant = Variant {
            dry_run: true,
            emulated: firmware.is_some() && variant.entry != Entry::Tc,
            firmware,
            ..variant
        };
        self.load(variant, &self.plain)
    }
}

/// The programs that are in one object with `entry`.
fn drafted_with(entry: Entry) -> &'static [&'static str] {
    if entry == Entry::Tc { &[TC_PROGRAM] } else { &PROGRAM_NAMES[..Entry::Tc as usize] }
}

fn only_program(Loaded { programs: [program], .. }: Loaded<1>) -> Program {
    program
}
