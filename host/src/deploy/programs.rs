//! Loads the variants of the host program around one set of maps.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use libbpf_rs::libbpf_sys::{BPF_FUNC_xdp_adjust_head, BPF_FUNC_xdp_adjust_tail};
use rustix::rand::{GetRandomFlags, getrandom};
use shunt_loader::{Knobs, Loaded, Loader, Maps, Program};
use shunt_nic::{Firmware, Secrets};

use super::blocklist;
use super::variant::{Constants, Entry, Variant};
use crate::error::Doing;
use crate::probe::Kernel;
use crate::{Result, abi};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pipeline.bpf.o"));
const TC_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tc.bpf.o"));
const ARRIVAL_MAP: &str = "arrivals";
const PREFIX_MAP: &str = "shunt_prefixes";
const CACHE_MAP: &str = "route_cache";
const DECISION_MAP: &str = "decisions";
/// The maps that packets write to.
const WRITTEN_MAPS: [&str; 10] = [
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
];

pub struct Programs {
    pub maps: Maps,
    constants: Constants,
    loaded: BTreeMap<Variant, Program>,
    prefixes: Vec<abi::known_prefix>,
}

impl Programs {
    pub fn new(kernel: &Kernel, survey: &abi::survey, emulates_blocklist: bool) -> Result<Self> {
        let mut secrets = Secrets::zeroed();
        getrandom(bytemuck::bytes_of_mut(&mut secrets), GetRandomFlags::empty())
            .doing("get random numbers")?;
        let constants = Constants {
            secrets,
            kernel_casts: kernel.casts,
            generation_address: survey.generation_address,
            namespace_address: survey.namespace_address,
            generation_mask: survey.generation_mask,
            hz: kernel.hz,
            cpus: kernel.cpus,
        };
        let variant = Variant::default();
        let maps = Loader::new(OBJECT, &variant.knobs(&constants))
            .resize(CACHE_MAP, constants.cache_pairs(variant))
            .resize(ARRIVAL_MAP, 1)
            .resize(
                blocklist::ENTRY_MAP,
                if emulates_blocklist { shunt_nic::abi::BLOCKLIST_ENTRIES } else { 1 },
            )
            .load([])?
            .maps;
        let own = abi::known_prefix {
            tag: secrets.tag,
            size: size_of::<shunt_nic::abi::prefix>() as u32,
        };
        maps.table(PREFIX_MAP)?.set(&0u32, &own)?;
        Ok(Self { maps, constants, loaded: BTreeMap::new(), prefixes: vec![own] })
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

    pub fn get(&mut self, variant: Variant) -> Result<&Program> {
        if !self.loaded.contains_key(&variant) {
            let knobs = variant.knobs(&self.constants);
            let [program] = self.loader(variant, &knobs).load([variant.program_name()])?.programs;
            self.loaded.insert(variant, program);
        }
        Ok(&self.loaded[&variant])
    }

    /// A program has its own caches of decisions and arrivals, if it uses them.
    fn loader<'a>(&'a self, variant: Variant, knobs: &'a Knobs) -> Loader<'a> {
        let written =
            if variant.dry_run { &WRITTEN_MAPS[..] } else { &[DECISION_MAP, ARRIVAL_MAP] };
        let pairs = self.constants.cache_pairs(variant);
        let routes = variant.routes != Default::default();
        let decides = variant.filters || (variant.is_stacked() && routes);
        let arrives = variant.bridges || variant.vlans || variant.tunnel_port != 0;
        let loader =
            Loader::new(if variant.entry == Entry::Tc { TC_OBJECT } else { OBJECT }, knobs)
                .reuse(&self.maps, written)
                .resize(CACHE_MAP, pairs)
                .resize(DECISION_MAP, if decides { pairs } else { 1 });
        if arrives { loader } else { loader.resize(ARRIVAL_MAP, 1) }
    }

    /// For libxdp, which loads a program itself. The kernel lets no program that can resize a frame
    /// into a dispatcher whose own code cannot, and other tools make dispatchers too.
    pub fn open(&self, variant: Variant) -> Result<libbpf_rs::OpenObject> {
        let knobs = variant
            .knobs(&self.constants)
            .without_helper(BPF_FUNC_xdp_adjust_head)
            .without_helper(BPF_FUNC_xdp_adjust_tail);
        Ok(self.loader(variant, &knobs).open(&[variant.program_name()])?)
    }

    pub fn by_id(&self, id: u32) -> Option<&Program> {
        self.loaded.values().find(|program| program.id == id)
    }

    /// The same program on the same tables, but with counters and a cache of its own.
    pub fn dry_run(&self, variant: Variant) -> Result<Loaded<1>> {
        // A test run starts on the host, so the NIC's part must too.
        // Without the blocklist the filter drops the same, and names the rule.
        let firmware = variant.firmware.map(|firmware| Firmware { blocklist: false, ..firmware });
        let variant = Variant {
            dry_run: true,
            emulated: firmware.is_some() && variant.entry != Entry::Tc,
            firmware,
            ..variant
        };
        Ok(self.loader(variant, &variant.knobs(&self.constants)).load([variant.program_name()])?)
    }
}
