//! What a stage's object shows without a kernel.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};

use libbpf_rs::libbpf_sys::{BPF_MAP_TYPE_ARRAY, BPF_MAP_TYPE_PERCPU_ARRAY, BPF_MAP_TYPE_XSKMAP};
use shunt_loader::{Leaf, MapDefinition};
use shunt_nic::{AGILIO_CX, STAGE_ENTRY, Slot};
use shunt_p4::Schema;

use super::{NewStage, Placing, Position};
use crate::{Error, Result};

pub const XDP_CONTEXT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/xdp_context.bpf.o"));
pub const TC_CONTEXT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tc_context.bpf.o"));
/// In [`XDP_CONTEXT`]: it calls one stage, and does nothing else.
pub(super) const TRIAL_PROGRAM: &str = "shunt_stage";
/// The daemon reads a map one entry at a time, and must not be kept from its lease.
pub const MAX_READ_ENTRIES: u32 = 1 << 16;
const MAX_NAME: usize = 32;

pub struct Custom {
    pub name: String,
    pub object: Vec<u8>,
    pub at: Position,
    pub devices: Vec<String>,
    pub place: Placing,
    pub(crate) slot: Slot,
    /// `None` unless it is from P4.
    pub(crate) schema: Option<Schema>,
    pub(crate) maps: Vec<MapDefinition>,
    pub(crate) written_maps: Vec<String>,
    /// A second run would find the same packet, and give the same verdict.
    pub(crate) is_repeatable: bool,
    pub(crate) resizes_packet: bool,
    pub(crate) needs_xdp: bool,
    pub(crate) leaf: Option<Leaf>,
    /// Linked with [`XDP_CONTEXT`].
    pub(super) trial: Vec<u8>,
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        self.slot == other.slot
    }
}

impl Eq for Custom {}

impl fmt::Debug for Custom {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)
    }
}

impl Custom {
    /// For `bit` see [`Slot`].
    pub(crate) fn read(wanted: &NewStage, bit: u32) -> Result<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(1);
        let NewStage { name, object, at, place, .. } = wanted.clone();
        let refuse = |problem: &str, remedy: &str| {
            Err(Error::remediable(format!("stage {name:?} {problem}"), remedy))
        };
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
        if !(1..=MAX_NAME).contains(&name.len()) || !name.chars().all(is_plain) {
            let remedy = format!("--name with up to {MAX_NAME} letters, digits, - and _");
            return refuse("cannot have that name", &remedy);
        }
        if !shunt_loader::defines(&object, STAGE_ENTRY) {
            let remedy = "SHUNT_STAGE(packet) { ... }, with the header from shunt stage header";
            return refuse(&format!("has no function {STAGE_ENTRY}"), remedy);
        }
        let needs = shunt_loader::needs(&object);
        if let Some(unknown) = needs.iter().find(|name| !shunt_loader::defines(XDP_CONTEXT, name)) {
            return refuse(
                &format!("uses {unknown}, which it does not define"),
                "one file with all its code",
            );
        }
        let trial =
            shunt_loader::link([XDP_CONTEXT, &shunt_loader::rename(&object, str::to_owned)?])?;
        // Those with a dot are sections of variables.
        let (sections, maps): (Vec<_>, Vec<_>) =
            MapDefinition::all_in(&trial)?.into_iter().partition(|map| map.name.contains('.'));
        if sections.iter().any(|section| !section.name.contains(".rodata")) {
            let problem =
                "has a global variable, which would be lost whenever the pipeline changes";
            return refuse(problem, "a map, or const");
        }
        let has_sockets = maps.iter().any(|map| map.kind == BPF_MAP_TYPE_XSKMAP);
        let mut devices = Vec::new();
        for device in &wanted.devices {
            devices.extend((!devices.contains(device)).then(|| device.clone()));
        }
        if has_sockets && devices.len() != 1 {
            return refuse("has sockets, which are bound to one interface", "--dev IFACE");
        }
        let report = shunt_nic::check(&trial, TRIAL_PROGRAM, &AGILIO_CX)?;
        if at != Position::Start && report.resizes_packet {
            return refuse(
                &format!("adds or removes headers, which it cannot at {at}"),
                "--at start",
            );
        }
        Ok(Self {
            slot: Slot { serial: SERIAL.fetch_add(1, Ordering::Relaxed), bit },
            schema: Schema::of(&object)?,
            written_maps: report.written_maps,
            is_repeatable: !report.writes_packet && !report.is_random,
            resizes_packet: report.resizes_packet,
            needs_xdp: has_sockets
                || report.resizes_packet
                || needs.iter().any(|name| !shunt_loader::defines(TC_CONTEXT, name)),
            leaf: Leaf::of(&object, STAGE_ENTRY),
            name,
            object,
            at,
            devices,
            place,
            maps,
            trial,
        })
    }

    /// Each with the name that its user knows, and that of its map.
    pub(crate) fn counters(&self) -> Vec<(String, String)> {
        let of_c = self
            .maps
            .iter()
            .filter(|map| self.counts_in(map))
            .map(|map| (map.name.clone(), map.name.clone()));
        let mut all = self.schema.as_ref().map_or_else(|| of_c.collect(), Schema::counters);
        all.retain(|(_, map)| self.large_maps().all(|large| large.name != *map));
        all
    }

    pub(crate) fn large_maps(&self) -> impl Iterator<Item = &MapDefinition> {
        self.maps.iter().filter(|map| map.entries > MAX_READ_ENTRIES)
    }

    /// Of those that [`Self::counters`] leaves out.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.large_maps().filter(|map| self.counts_in(map)).map(|MapDefinition { name, .. }| {
            format!("map {name} has more than {MAX_READ_ENTRIES} cells, so shunt stage counters leaves it out")
        })
    }

    fn counts_in(&self, map: &MapDefinition) -> bool {
        [BPF_MAP_TYPE_ARRAY, BPF_MAP_TYPE_PERCPU_ARRAY].contains(&map.kind)
            && map.value_size as usize == size_of::<u64>()
            && self.written_maps.contains(&map.name)
    }

    /// A map that it writes and that is no counter, so that a card's copy would be of no use.
    pub(crate) fn state(&self) -> Option<&String> {
        let counters = self.counters();
        self.written_maps.iter().find(|name| counters.iter().all(|counter| counter.1 != **name))
    }
}
