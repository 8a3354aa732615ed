//! Loads a variant of the host program around the deployment's maps, with all that is linked in.

use std::collections::BTreeMap;

use libbpf_rs::libbpf_sys::{BPF_FUNC_xdp_adjust_head, BPF_FUNC_xdp_adjust_tail};
use shunt_loader::{Draft, Knobs, Loaded, Loader, Maps, Program};
use shunt_nic::{Firmware, Secrets};

use super::custom::Shelf;
use super::linked::Linked;
use super::tap::Tap;
use super::variant::{Constants, Entry, Variant};
use super::{PROGRAM_NAMES, TC_PROGRAM, blocklist};
use crate::placement::Offload;
use crate::probe::Kernel;
use crate::steering::ENTRY_MAP;
use crate::{Options, Result, abi};

const ARRIVAL_MAP: &str = "arrivals";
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

pub struct Workshop {
    pub maps: Maps,
    pub shelf: Shelf,
    /// By the id of each one's entry.
    pub(super) servers: BTreeMap<u32, Maps>,
    pub(super) tap: Option<Tap>,
    pub(super) plain: Linked,
    pub(super) linked: Linked,
    constants: Constants,
    /// Of the plain objects, for XDP and for TC.
    drafts: [Option<Draft>; 2],
}

impl Workshop {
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
        Ok(Self {
            maps,
            shelf: Shelf::default(),
            servers: BTreeMap::new(),
            tap: None,
            plain,
            linked: Linked::default(),
            constants,
            drafts: [Some(draft), None],
        })
    }

    pub fn secrets(&self) -> &Secrets {
        &self.constants.secrets
    }

    fn tap(&self, variant: Variant) -> Option<&Tap> {
        self.tap.as_ref().filter(|_| variant.capture != 0 && !variant.dry_run)
    }

    fn linked(&self, variant: Variant) -> &Linked {
        if variant.linkage == 0 { &self.plain } else { &self.linked }
    }

    fn knobs(&self, variant: Variant, linked: &Linked) -> Knobs {
        let knobs = linked.linkage.add_to(variant.knobs(&self.constants));
        self.shelf.add_to(Tap::add_to(self.tap(variant), knobs), variant)
    }

    /// From a draft, unless something is linked in.
    pub fn load(&mut self, variant: Variant) -> Result<Program> {
        if variant.linkage != 0 || !variant.custom.is_empty() {
            return self.load_with(variant, self.linked(variant));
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

    pub fn load_with(&self, variant: Variant, linked: &Linked) -> Result<Program> {
        self.load_whole(variant, linked).map(|Loaded { programs: [program], .. }| program)
    }

    fn load_whole(&self, variant: Variant, linked: &Linked) -> Result<Loaded<1>> {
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
        let knobs = self
            .knobs(variant, linked)
            .without_helper(BPF_FUNC_xdp_adjust_head)
            .without_helper(BPF_FUNC_xdp_adjust_tail);
        let loader = Loader::new(linked.object(variant.entry), &knobs);
        Ok(self.loader(variant, linked, loader).open(&[variant.program_name()])?)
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
        self.load_whole(variant, &self.plain)
    }
}

/// The programs that are in one object with `entry`.
fn drafted_with(entry: Entry) -> &'static [&'static str] {
    if entry == Entry::Tc { &[TC_PROGRAM] } else { &PROGRAM_NAMES[..Entry::Tc as usize] }
}
