//! One deployment: its maps, its programs and their hooks.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use rustix::rand::{GetRandomFlags, getrandom};
use shunt_helpers::{FdbMirror, Freshness, Hop, NeighbourMirror, RouteMirror};
use shunt_loader::{Maps, SharedArray};
use shunt_middlebox::{Middlebox, NicTable};
use shunt_monitor::policy::Selection;
use shunt_monitor::{Counters, Monitor, Settings};
use shunt_nic::{Firmware, Secrets};

use super::CONTROL_MAP;
use super::attachments::{Attachments, wanted_programs};
use super::blocklist::Blocklist;
use super::cards::Cards;
use super::connections::Connections;
use super::copies::StageCounts;
use super::custom::Shelf;
use super::mirrors::Mirrors;
use super::ports::PortTable;
use super::programs::Programs;
use super::rules::RuleImage;
use super::trace::{DryRun, DryRuns, Trace};
use super::variant::{Entry, Variant};
use super::workshop::Workshop;
use crate::capture::Whereabouts;
use crate::error::Doing;
use crate::graph::{Monitoring, Port, Wildcards};
use crate::introspect::StationChanges;
use crate::placement::{Hook, InterfacePlan, Offload, Refusals};
use crate::probe::Kernel;
use crate::stages::{Custom, Resident};
use crate::steering::Registration;
use crate::{Count, FastCounts, Graph, InterfaceStatus, Options, PerFamily, Plan, Result, abi};

const LEASE_SECONDS: u64 = 2;

pub struct Pipeline {
    programs: Programs,
    ports: PortTable,
    routes: RouteMirror,
    neighbours: NeighbourMirror,
    pub fdb: FdbMirror,
    pub rules: RuleImage,
    pub connections: Connections,
    pub monitor: Monitor,
    mirrors: Mirrors,
    shadows: DryRuns,
    control: SharedArray<abi::control>,
    attachments: Attachments,
    hz: u64,
}

impl Pipeline {
    /// Attaches nothing, and has no lease yet.
    pub fn new(kernel: &Kernel, survey: &abi::survey, options: &Options) -> Result<Self> {
        let emulates = options.offload == Offload::Emulated;
        let mut secrets = Secrets::zeroed();
        getrandom(bytemuck::bytes_of_mut(&mut secrets), GetRandomFlags::empty())
            .doing("get random numbers")?;
        secrets.hash_key = options.hash_key.unwrap_or(secrets.hash_key);
        let programs = Programs::new(Workshop::new(kernel, survey, secrets, options)?)?;
        let maps = &programs.workshop.maps;
        let mut attachments = Attachments::default();
        attachments.may_use_tc = options.hook == Hook::Auto;
        attachments.cards.emulated_blocklist =
            Blocklist::open(maps).filter(|_| emulates && options.offload_drops);
        attachments.cards.emulated_rules = NicTable::open(maps).filter(|_| emulates);
        Ok(Self {
            ports: PortTable::open(maps)?,
            routes: RouteMirror::open(maps)?,
            neighbours: NeighbourMirror::open(maps)?,
            fdb: FdbMirror::open(maps)?,
            rules: RuleImage::open(maps, kernel.cpus)?,
            connections: Connections::open(maps)?,
            monitor: Monitor::open(maps, kernel.cpus, &secrets)?,
            mirrors: Mirrors::default(),
            shadows: DryRuns::new(),
            control: maps.shared(CONTROL_MAP)?,
            attachments,
            hz: kernel.hz,
            programs,
        })
    }

    /// Puts the largest programs before the verifier.
    pub fn load_samples(&mut self) -> Result<()> {
        let fused =
            Variant { routes: PerFamily::from_fn(|_| true), veth: true, ..Default::default() };
        let firmware =
            Some(Firmware { hash: true, count: true, blocklist: true, ..Default::default() });
        self.programs.get(fused)?;
        let rules = Variant { entry: Entry::Rules, filters: true, tracks: true, ..fused };
        let stack = Variant { bridges: true, vlans: true, middlebox: true, ..rules };
        self.programs.get(rules)?;
        self.programs.get(Variant { entry: Entry::Tc, ..stack })?;
        self.programs.get(Variant {
            entry: Entry::Stack,
            encapsulates: true,
            tunnel_port: 4789,
            ..stack
        })?;
        self.programs.get(Variant { firmware, emulated: true, ..fused }).map(drop)
    }

    pub fn fill_tables(&mut self, graph: &Graph, plan: &Plan) -> Result<()> {
        self.attachments.cards.fill_blocklists(graph, plan)?;
        self.mirrors.follow(graph)?;
        self.routes.replace(&graph.tables)?;
        self.fdb.replace(&graph.stacks.tables)?;
        self.connections.set_timeouts(graph.connection_timeouts)?;
        self.rules.replace(&graph.filter)?;
        self.ports.replace(graph)
    }

    pub fn update_neighbours(&mut self, changes: &[(Hop, Option<Freshness>)]) -> Result<()> {
        Ok(changes.iter().try_for_each(|&(hop, state)| self.neighbours.update(hop, state))?)
    }

    pub fn update_stations(&mut self, changes: &StationChanges) -> Result<()> {
        if changes.is_whole {
            self.fdb.keep_only(changes.changed.keys().copied())?;
        }
        Ok(changes
            .changed
            .iter()
            .try_for_each(|(&station, &found)| self.fdb.update(station, found))?)
    }

    pub fn xdp_refusals(&self) -> impl Iterator<Item = u32> {
        self.attachments.xdp_refusals.keys().copied()
    }

    /// They are used for as long as the kernel's route generation is `routes`.
    pub fn set_wildcards(&self, wildcards: &Wildcards, routes: u32) {
        let mut suspects = [if wildcards.source_except.is_some() { 0 } else { u8::MAX };
            abi::SUSPECT_BITS as usize / 8];
        for &bit in wildcards.source_except.iter().flatten() {
            suspects[bit as usize / 8] |= 1 << (bit % 8);
        }
        let ports = if wildcards.ports { 0 } else { u32::MAX };
        let wildcards = abi::wildcards { suspects, ports, routes };
        self.control.store(0, &abi::control { wildcards, ..self.control.load(0) });
    }

    /// Declares the tables good for `generation`, and forgets cached routes if `routing_changed`.
    pub fn publish(&self, generation: u32, routing_changed: bool) {
        let control = self.control.load(0);
        let epoch = control.epoch.wrapping_add(routing_changed.into());
        self.control.store(0, &abi::control { generation, epoch, ..control });
    }

    /// `read_at` is the jiffy before the configuration was read, so a pause since then counts.
    pub fn renew_lease(&self, read_at: u64) {
        self.set_lease_end(read_at + LEASE_SECONDS * self.hz);
    }

    pub fn end_lease(&mut self) {
        self.set_lease_end(0);
        self.attachments.cards.clear_blocklists();
    }

    fn set_lease_end(&self, lease_end: u64) {
        self.control.store(0, &abi::control { lease_end, ..self.control.load(0) });
    }

    /// Notes in `plan` where it fails, and returns whether any hook changed.
    pub fn attach(&mut self, graph: &Graph, plan: &mut Plan) -> Result<bool> {
        self.attachments.apply(graph, plan, &mut self.programs, &self.ports)
    }

    /// Frees the programs that no port needs.
    pub fn forget_spares(&mut self, graph: &Graph, plan: &Plan) {
        let own = |Port { link, .. }: &Port| {
            Vec::from_iter(
                link.own_programs()[0].into_iter().chain(link.tc.own().map(|(id, _)| id)),
            )
        };
        self.programs.forget_spares(&Vec::from_iter(graph.ports.iter().flat_map(own)));
        self.shadows.retain(|kept, _| {
            let mut ports = graph.ports.iter().zip(&plan.interfaces);
            ports.any(|(port, plan)| Variant::shadow(graph, port, plan) == *kept)
        });
    }

    /// For the programs that are loaded from now on.
    pub fn use_middlebox(&mut self, maps: &Maps) -> Result<()> {
        Ok(self.programs.workshop.maps.adopt(maps, str::to_owned)?)
    }

    pub fn follow_servers(&mut self, servers: &mut BTreeMap<u32, Registration>) {
        self.programs.follow_servers(servers);
    }

    /// Those that programs may have from now on.
    pub fn use_stages<'a>(&mut self, stages: impl IntoIterator<Item = &'a Resident>) {
        self.programs.set_shelf(Shelf::of(stages));
    }

    /// Loads the programs with custom stages that `plan` needs, and attaches none.
    pub fn try_stages(&mut self, graph: &Graph, plan: &Plan) -> Result<()> {
        let ports = graph.ports.iter().zip(&plan.interfaces);
        let wanted =
            ports.flat_map(|(port, plan)| <[_; 2]>::from(wanted_programs(graph, port, plan)));
        let mut staged = wanted.flatten().filter(|variant| !variant.custom.is_empty());
        staged.try_for_each(|variant| self.programs.try_out(variant))
    }

    /// Why the program of `port` has room for nothing but its custom stages.
    pub fn why_crowded(&self, graph: &Graph, port: &Port, plan: &InterfacePlan) -> Option<&String> {
        self.programs.why_crowded(Variant::of(graph, port, plan))
    }

    pub fn copy_to_cards(&mut self, wanted: impl Fn(&Custom) -> bool) -> Result<()> {
        self.attachments.cards.follow_stages(&self.programs.workshop.shelf, wanted)
    }

    pub fn stage_counts_of_cards(&mut self) -> &StageCounts {
        self.attachments.cards.stage_counts(&self.programs.workshop.shelf)
    }

    pub fn cards(&mut self) -> &mut Cards {
        &mut self.attachments.cards
    }

    pub fn prefix_tag(&self) -> u32 {
        self.programs.workshop.secrets().tag
    }

    pub fn card_refusals(&self) -> &Refusals {
        &self.attachments.card_refusals
    }

    /// Keeps what the cards have counted, in case one goes away.
    pub fn collect_from_cards(&mut self) -> Counters {
        self.attachments.cards.collect()
    }

    pub fn counters(&mut self) -> Result<Counters> {
        let mut total = self.collect_from_cards();
        total.add_host(&self.programs.workshop.maps)?;
        Ok(total)
    }

    pub fn rule_counts(&mut self) -> FastCounts {
        let mut counts = self.rules.counts();
        for (&rule, &Count { packets, bytes }) in &self.attachments.cards.blocked().by_rule {
            counts.entry(rule).or_default().add(&shunt_nic::abi::counter { packets, bytes });
        }
        counts
    }

    /// Returns what the graph must be built with from now on.
    pub fn set_monitor(&mut self, settings: Settings) -> Result<Monitoring> {
        self.monitor.apply(settings, |linkage| self.programs.link(linkage))?;
        // A card that does not answer is about to go.
        drop(self.attachments.cards.fill_selections(self.monitor.entries()));
        Ok(Monitoring::of(self.monitor.settings(), self.programs.linkages))
    }

    pub fn refusal_of_apps(&self) -> Option<&str> {
        self.programs.refusal_of_apps.as_deref()
    }

    /// Ends an interval in the programs, and returns the counters as of then.
    pub fn turn_interval(&mut self) -> Result<Counters> {
        self.monitor.turn()?;
        // A flow that a cache has is not put into the sketch again.
        self.publish(self.control.load(0).generation, true);
        self.counters()
    }

    pub fn interface_statuses(
        &mut self,
        graph: &Graph,
        plan: &Plan,
    ) -> Result<Vec<InterfaceStatus>> {
        let blocked = self.attachments.cards.blocked().packets.clone();
        let status = |(port, plan): (_, &InterfacePlan)| {
            self.interface_status(port, plan, blocked.get(&plan.ifindex).copied().unwrap_or(0))
        };
        graph.ports.iter().zip(&plan.interfaces).map(status).collect()
    }

    fn interface_status(
        &self,
        port: &Port,
        plan: &InterfacePlan,
        blocked: u64,
    ) -> Result<InterfaceStatus> {
        let attached = port.link.xdp.as_ref().and_then(|program| self.programs.by_id(program.id));
        let attached = attached.or(self.attachments.sharing.program(&port.link));
        let on_tc = port.link.tc.own().find_map(|(id, _)| self.programs.by_id(id));
        let hook = if on_tc.is_some() { Hook::Tc } else { Hook::Xdp };
        let attached = on_tc.or(attached);
        let paths = self.ports.paths(plan.ifindex)?;
        Ok(InterfaceStatus {
            name: plan.name.clone(),
            hook: attached.map(|_| hook),
            offload: attached.map(|_| plan.offload),
            instructions: attached.map(|program| program.instructions),
            left_to_linux: plan.left_to_linux.clone(),
            fast: paths.fast + blocked,
            dropped: paths.dropped + blocked,
            consumed: paths.consumed,
            served: paths.served,
            by_shortcut: paths.by_shortcut,
            slow: paths.slow.values().sum(),
            slow_by_reason: paths.slow,
        })
    }

    /// Runs `frame` through the program of `port`, and neither sends nor counts it.
    pub fn trace(
        &self,
        graph: &Graph,
        port: &Port,
        plan: &InterfacePlan,
        middlebox: &Middlebox,
        frame: &[u8],
    ) -> Result<Trace> {
        let dry_run = DryRun::new(self.programs.workshop.dry_run(Variant::of(graph, port, plan))?)?;
        let trace = dry_run.run(graph, &self.ports, plan.ifindex, frame)?;
        let maps = &dry_run.loaded.maps;
        Ok(Trace { rules: self.rules.rulings(maps)?, middlebox: middlebox.traced(maps)?, ..trace })
    }

    /// The same without the rules, and with a program that is kept for the next frame.
    pub fn shadow(
        &mut self,
        graph: &Graph,
        port: &Port,
        plan: &InterfacePlan,
        frame: &[u8],
    ) -> Result<Trace> {
        let variant = Variant::shadow(graph, port, plan);
        if !self.shadows.contains_key(&variant) {
            self.shadows.insert(variant, DryRun::new(self.programs.workshop.dry_run(variant)?)?);
        }
        self.shadows[&variant].run(graph, &self.ports, plan.ifindex, frame)
    }

    /// It changes whenever a packet may be decided differently.
    pub fn epoch(&self) -> [u32; 2] {
        let control = self.control.load(0);
        [control.epoch, control.generation]
    }

    pub fn start_capture(
        &mut self,
        filter: Selection,
        takes_slow: bool,
    ) -> Result<(u32, Whereabouts)> {
        self.programs.start_capture(filter, takes_slow)
    }

    pub fn stop_capture(&mut self) {
        self.programs.stop_capture();
    }
}
