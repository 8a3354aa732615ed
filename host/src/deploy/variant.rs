//! Specialisation: from an interface's plan to the constants of its program.

use libbpf_rs::libbpf_sys::BPF_FUNC_tail_call;
use shunt_loader::Knobs;
use shunt_middlebox::Machine;
use shunt_monitor::abi as monitor;
use shunt_nic::{Chain, Firmware, Secrets, TelemetryFilter};

use crate::graph::Port;
use crate::placement::{Hook, InterfacePlan, Offload, Stage};
use crate::stages::Position;
use crate::{Graph, PerFamily, abi};

/// Those for XDP are in the order of [`super::PROGRAM_NAMES`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry {
    #[default]
    Router,
    Rules,
    Stack,
    Front,
    Tc,
}

/// All that differs between the programs of one deployment. Interfaces that agree share one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant {
    pub entry: Entry,
    /// `None` where every stage is fused into the host program.
    pub firmware: Option<Firmware>,
    pub emulated: bool,
    pub strips_former: bool,
    pub routes: PerFamily<bool>,
    pub filters: bool,
    pub tracks: bool,
    pub veth: bool,
    pub bridges: bool,
    pub vlans: bool,
    pub encapsulates: bool,
    /// The UDP port to decapsulate, or 0.
    pub tunnel_port: u16,
    pub dry_run: bool,
    /// A dry run of traffic that Linux has forwarded.
    pub is_shadow: bool,
    /// See [`Graph::capture`].
    pub capture: u32,
    /// It has neither counters nor the sketch.
    pub is_blind: bool,
    pub is_mirror: bool,
    pub telemetry: Option<TelemetryFilter>,
    /// See [`crate::graph::Monitoring::linkage`].
    pub linkage: u32,
    pub replays: bool,
    pub middlebox: bool,
    /// See [`crate::graph::Server::entry`]; 0 for none.
    pub server: u32,
    /// Those of the NIC come first, and so have the same slots there.
    pub custom: Chain,
    /// By position, a bit for each of those slots.
    pub custom_at: [u8; 3],
    /// So many of the first have counted the packet on the NIC, and run again for their verdict.
    pub repeats: usize,
    /// The only custom stage is small enough to be copied in, which spares the calls.
    pub inlines_stage: bool,
}

impl Variant {
    /// The program that forwards.
    pub fn of(graph: &Graph, port: &Port, plan: &InterfacePlan) -> Self {
        let has = |stage| port.stages.contains(&stage);
        let stacked = [
            Stage::Vlan,
            Stage::Bridge,
            Stage::Decapsulate,
            Stage::Encapsulate,
            Stage::VlanOut,
            Stage::BridgeOut,
        ];
        let custom = || port.stages.iter().filter_map(|stage| stage.among(&graph.custom));
        let custom_at = [Position::Start, Position::Middle, Position::End].map(|at| {
            custom().enumerate().map(|(index, stage)| u8::from(stage.at == at) << index).sum()
        });
        let stages = Self {
            custom: custom().map(|stage| stage.slot).collect(),
            custom_at,
            inlines_stage: custom().count() == 1 && custom().all(|stage| stage.leaf.is_some()),
            // Also while the stage is held, so that a hold comes and goes without a new program.
            routes: PerFamily::from_fn(|family| has(Stage::route(family))),
            filters: has(Stage::Filter),
            tracks: has(Stage::Conntrack),
            bridges: has(Stage::Bridge),
            vlans: has(Stage::Vlan),
            encapsulates: has(Stage::Encapsulate),
            tunnel_port: if has(Stage::Decapsulate) { graph.stacks.tunnel_port } else { 0 },
            is_blind: !has(Stage::Sketch),
            is_mirror: has(Stage::Consume),
            middlebox: has(Stage::Middlebox),
            server: port.server.as_ref().map_or(0, |server| server.entry),
            telemetry: graph.monitoring.telemetry,
            linkage: graph.monitoring.linkage,
            capture: graph.capture,
            ..Self::default()
        };
        if port.hook == Some(Hook::Tc) {
            // It gets no prefix, so of the NIC's work it is spared only the counting.
            let counted = plan.firmware.is_some_and(|(firmware, _)| firmware.count);
            let firmware = counted.then(|| Firmware { count: true, ..Default::default() });
            let repeats = plan.firmware.map_or(0, |(firmware, _)| firmware.custom.slots().count());
            return Self { entry: Entry::Tc, firmware, repeats, ..stages };
        }
        let Self { firmware, emulated, strips_former, .. } = Self::front(plan);
        let entry = if stacked.into_iter().any(has) {
            Entry::Stack
        } else if stages.filters {
            Entry::Rules
        } else {
            Entry::Router
        };
        Self { entry, firmware, emulated, strips_former, veth: port.link.is_veth(), ..stages }
    }

    pub fn shadow(graph: &Graph, port: &Port, plan: &InterfacePlan) -> Self {
        Self { is_shadow: true, ..Self::of(graph, port, plan) }
    }

    /// The program on XDP for a port that forwards on TC.
    pub fn front(plan: &InterfacePlan) -> Self {
        Self {
            entry: Entry::Front,
            // The queue is the card's business alone.
            firmware: plan.firmware.map(|(firmware, _)| Firmware { queues: 0, ..firmware }),
            emulated: plan.offload == Offload::Emulated,
            strips_former: plan.offload == Offload::Hw,
            custom: plan.firmware.map(|(firmware, _)| firmware.custom).unwrap_or_default(),
            ..Self::default()
        }
    }

    /// With the stages that must run, and none that only accelerates.
    pub fn unaccelerated(self) -> Self {
        Self {
            entry: if matches!(self.entry, Entry::Rules | Entry::Stack) {
                Entry::Router
            } else {
                self.entry
            },
            routes: PerFamily::default(),
            filters: false,
            tracks: false,
            bridges: false,
            vlans: false,
            encapsulates: false,
            tunnel_port: 0,
            ..self
        }
    }

    pub fn program_name(self) -> &'static str {
        if self.entry == Entry::Tc {
            super::TC_PROGRAM
        } else {
            super::PROGRAM_NAMES[self.entry as usize]
        }
    }

    pub fn is_stacked(self) -> bool {
        matches!(self.entry, Entry::Stack | Entry::Tc)
    }

    /// Whether a stage that cannot be left out or repeated comes before forwarding.
    fn has_forerunners(self) -> bool {
        let prefix = self.firmware.is_some() || self.strips_former;
        let monitor = self.telemetry.is_some() || self.is_mirror || self.replays;
        let calls_stage = !self.custom.is_empty() && !self.inlines_stage;
        prefix || monitor || calls_stage || self.middlebox || self.server != 0
    }

    pub fn knobs(self, constants: &Constants) -> Knobs {
        let firmware = self.firmware.unwrap_or_default();
        let telemetry = self.telemetry.or(firmware.telemetry).unwrap_or_default();
        let machine = Machine { hz: constants.hz, cpus: constants.cpus };
        let knobs =
            machine.knobs(telemetry.add_to(firmware.knobs(&constants.secrets)), self.middlebox);
        // Even a dead tail call gives every function a longer prologue.
        let knobs = if self.server == 0 { knobs.without_helper(BPF_FUNC_tail_call) } else { knobs };
        let at_start = self.custom.slots().take(self.custom_at[0].count_ones() as usize);
        let jiffy_bits = |per_second: u64| (constants.hz / per_second).max(1).ilog2();
        let shortcut_bits = constants.shortcut_bits(self);
        let shortcut_life =
            if self.entry == Entry::Router { ROUTE_LIFE_PER_SECOND } else { CACHE_LIFE_PER_SECOND };
        (abi::KNOB_STAGES_AT_START..)
            .zip(self.custom_at)
            .fold(self.custom.add_to(knobs), |all, (id, slots)| all.with(id, slots))
            .with(abi::KNOB_START_BITS, at_start.map(|slot| slot.bit).sum::<u32>())
            .with(shunt_helpers::abi::KNOB_SHADOW, self.is_shadow)
            .with(abi::KNOB_STEER, self.server != 0)
            .with(
                abi::KNOB_HOST_TELEMETRY,
                self.telemetry.is_some() && firmware.telemetry.is_none(),
            )
            .with(monitor::KNOB_SKETCH, !self.is_blind)
            .with(monitor::KNOB_MIRROR, self.is_mirror)
            .with(monitor::KNOB_REPLAY, self.replays)
            .with(abi::KNOB_EMULATE_NIC, self.emulated)
            .with(abi::KNOB_EXPECT_PREFIX, self.firmware.is_some())
            .with(abi::KNOB_STRIP_FORMER, self.strips_former)
            .with(abi::KNOB_HOST_HASH, !firmware.hash)
            .with(abi::KNOB_HOST_COUNT, !firmware.count && !self.is_blind)
            .with(abi::KNOB_ROUTE_IPV4, self.routes.ipv4)
            .with(abi::KNOB_ROUTE_IPV6, self.routes.ipv6)
            .with(abi::KNOB_VETH, self.veth)
            .with(abi::KNOB_TRACK, self.tracks)
            .with(abi::KNOB_CPUS, constants.cpus)
            .with(shunt_helpers::abi::KNOB_HZ, constants.hz)
            .with(abi::KNOB_STACKED, self.is_stacked())
            .with(abi::KNOB_FILTER, self.filters)
            .with(abi::KNOB_BRIDGE, self.bridges)
            .with(abi::KNOB_VLAN, self.vlans)
            .with(abi::KNOB_TUNNEL_PORT, self.tunnel_port.to_be())
            .with(abi::KNOB_ENCAPSULATE, self.encapsulates)
            .with(abi::KNOB_NAMESPACE, constants.namespace_address)
            .with(shunt_helpers::abi::KNOB_DRY_RUN, self.dry_run)
            .with(shunt_helpers::abi::KNOB_KERNEL_CASTS, constants.kernel_casts)
            .with(abi::KNOB_GENERATION_ADDRESS, constants.generation_address)
            .with(abi::KNOB_GENERATION_MASK, constants.generation_mask)
            .with(abi::KNOB_CACHE_BITS, constants.cache_bits(self))
            .with(abi::KNOB_CACHE_JIFFY_BITS, jiffy_bits(CACHE_LIFE_PER_SECOND))
            .with(abi::KNOB_SHORTCUT_BITS, shortcut_bits)
            .with(abi::KNOB_SHORTCUT_JIFFY_BITS, jiffy_bits(shortcut_life))
            .with(abi::KNOB_SHORTCUT_FIRST, shortcut_bits != 0 && !self.has_forerunners())
            .with(shunt_helpers::abi::KNOB_NUDGE_JIFFIES, constants.hz * NUDGE_SECONDS)
    }
}

/// A cached route lives at most 20 ms.
const CACHE_LIFE_PER_SECOND: u64 = 50;
const CACHE_ENTRIES_PER_CPU: u32 = 1 << 14;
/// A plain router's shortcut lives at most 200 ms, less than a poll. Others must keep stations and
/// connections fresh.
const ROUTE_LIFE_PER_SECOND: u64 = 5;
/// With rules, each has an annex three times its size.
const SHORTCUTS_PER_CPU: u32 = 1 << 15;
/// 32 MiB, however many CPUs there are.
const CACHE_ENTRIES: u32 = 1 << 19;
/// Linux's default `delay_first_probe_time`.
const NUDGE_SECONDS: u64 = 5;

/// What every program of one deployment has in common.
pub struct Constants {
    pub secrets: Secrets,
    pub kernel_casts: bool,
    pub generation_address: u64,
    pub namespace_address: u64,
    pub generation_mask: u32,
    pub hz: u64,
    pub cpus: u32,
}

impl Constants {
    fn cache_bits(&self, variant: Variant) -> u32 {
        let entries = if variant.dry_run { 0 } else { CACHE_ENTRIES / self.cpus };
        entries.clamp(4, CACHE_ENTRIES_PER_CPU).ilog2()
    }

    /// 0 for a program without shortcuts. They need the kernel's route generation.
    fn shortcut_bits(&self, variant: Variant) -> u32 {
        let forwards = variant.routes.ipv4 || variant.bridges;
        let is_watched = variant.dry_run || variant.capture != 0;
        if !self.kernel_casts || !forwards || variant.entry == Entry::Tc || is_watched {
            return 0;
        }
        let entries = (CACHE_ENTRIES / self.cpus).clamp(16, SHORTCUTS_PER_CPU);
        (if variant.filters { entries / 4 } else { entries }).ilog2()
    }

    /// The size of the `shortcuts` map, and of `annexes` where there are rules.
    pub fn shortcuts(&self, variant: Variant) -> u32 {
        match self.shortcut_bits(variant) {
            0 => 1,
            bits => self.cpus << bits,
        }
    }

    /// The size of the `route_cache` map, and of `decisions`, which has half as many entries.
    pub fn cache_pairs(&self, variant: Variant) -> u32 {
        self.cpus << (self.cache_bits(variant) - 1)
    }
}
