//! Keeps the deployment in step with the kernel.

mod capture;
mod foresight;
mod inquiries;
mod middlebox;
mod monitor;
mod servers;
mod stages;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use shunt_middlebox::{Machine, Middlebox};

pub(crate) use self::foresight::read_once;
pub use self::foresight::{plan, read_configuration};
pub use self::middlebox::RuleSummary;
use crate::deploy::Pipeline;
use crate::graph::{Monitoring, Wishes};
use crate::introspect::{Depth, Watcher};
use crate::placement::{Attach, InterfacePlan, Offload};
use crate::probe::Kernel;
use crate::stages::{Custom, Resident, Store};
use crate::steering::Registry;
use crate::{Claim, Doing, Error, Graph, Options, Plan, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often to look whether a scan of the routes has ended.
const SCAN_INTERVAL: Duration = Duration::from_millis(5);
const SYNC_LIMIT: Duration = Duration::from_secs(20);
/// Each step in attaching takes a round, and a card can refuse each of its stages in turn.
const MAX_ROUNDS: usize = 12;
const TIDY_INTERVAL: Duration = Duration::from_secs(1);
/// Why a bridge or a VLAN device has no program.
const BELOW: &str = "its frames come in by the ports below it";

fn new_middlebox(kernel: &Kernel, options: &Options) -> Middlebox {
    let machine = Machine { hz: kernel.hz, cpus: kernel.cpus };
    Middlebox::new(options.middlebox.clone(), options.rule_journal.clone(), machine)
}

fn wishes(options: &Options) -> Wishes {
    let monitoring = options.monitor.as_ref().map(|settings| Monitoring::of(settings, 1));
    Wishes {
        hook: options.hook,
        nic: options.nic,
        monitoring: monitoring.unwrap_or_default(),
        ..Default::default()
    }
}

/// Dropping an engine ends its lease, and leaves its programs attached.
pub struct Engine {
    options: Options,
    watcher: Watcher,
    pipeline: Pipeline,
    middlebox: Middlebox,
    registry: Registry,
    stages: Vec<Resident>,
    store: Store,
    /// The stage that is being added.
    newcomer: Option<Arc<Custom>>,
    graph: Graph,
    plan: Plan,
    attaches: bool,
    /// The tables or hooks may not match the snapshot.
    unsettled: bool,
    /// The rules for cards were chosen while some port could take them.
    has_nic: bool,
    /// The last round left nothing to do.
    caught_up: bool,
    /// It ended with steps left to take.
    is_attaching: bool,
    next_poll: Instant,
    next_tidying: Instant,
    wishes: Wishes,
    schedule: monitor::Schedule,
}

impl Engine {
    /// Returns once packets are accelerated. From then on, call [`Engine::run_for`], or
    /// [`Engine::wait`] and [`Engine::step`]: 2 s after the last step, Linux forwards again.
    /// It takes over the middlebox's rules and the added stages that its predecessor has left.
    pub fn start(_: &Claim, options: Options) -> Result<Self> {
        let mut engine = Self::prepare(options.with_kept_state()?)?;
        engine.deploy()?;
        Ok(engine)
    }

    /// Reads the configuration and fills the tables, but attaches nothing. It inherits only with
    /// [`Options::with_kept_state`].
    pub fn prepare(options: Options) -> Result<Self> {
        let kernel = Kernel::probe()?;
        let watcher = Watcher::open(&kernel)?;
        let pipeline = Pipeline::new(&kernel, &watcher.survey()?, &options)?;
        watcher.wait_for_scan();
        let mut engine = Self {
            wishes: wishes(&options),
            schedule: Default::default(),
            middlebox: new_middlebox(&kernel, &options),
            registry: Registry::open()?,
            stages: Vec::new(),
            newcomer: None,
            store: Store(options.stage_file.clone()),
            options,
            watcher,
            pipeline,
            graph: Graph::default(),
            plan: Plan::default(),
            attaches: false,
            unsettled: true,
            has_nic: false,
            caught_up: false,
            is_attaching: false,
            next_poll: Instant::now(),
            next_tidying: Instant::now(),
        };
        if let Some(settings) = engine.options.monitor.clone() {
            engine.put_in_force(settings)?;
        }
        engine.catch_up(Depth::Poll)?;
        engine.options.check(&engine.graph)?;
        let links = middlebox::links(&engine.watcher.snapshot, &engine.options);
        engine.middlebox.restore(&links, engine.options.is_rehearsal)?;
        if engine.middlebox.maps().is_some() {
            engine.settle_middlebox(None)?;
            engine.unsettled = true;
            engine.catch_up(Depth::Poll)?;
        }
        engine.restore_stages()?;
        Ok(engine)
    }

    /// Attaches, taking over the programs that an earlier shunt left. Fails if it was told to
    /// attach somewhere and could do so nowhere.
    pub fn deploy(&mut self) -> Result<()> {
        if self.options.nic.is_some() && self.options.offload != Offload::Emulated {
            return Err(Error::remediable(
                "a card can be assumed only in emulation",
                "--offload emulated",
            ));
        }
        let mirrors = self.monitor_settings().mirror;
        self.require_a_way_in().and(self.check_mirrors(&mirrors))?;
        self.take_over_stages()?;
        (self.attaches, self.unsettled) = (true, true);
        self.catch_up(Depth::Poll)?;
        self.require_a_way_in().and(self.check_mirrors(&mirrors))
    }

    fn require_a_way_in(&self) -> Result<()> {
        let interfaces = || self.plan.interfaces.iter();
        if interfaces().any(|plan| plan.attach.has_stages()) {
            return Ok(());
        }
        match interfaces().find(|plan| plan.attach == Attach::Failed) {
            Some(failed) => Err(cannot_accelerate(failed)),
            None => Ok(()),
        }
    }

    /// What a prefix must start with for this deployment to believe it.
    pub fn prefix_tag(&self) -> u32 {
        self.pipeline.prefix_tag()
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Call [`Engine::step`] when one of these is readable, or [`Engine::patience`] has passed.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.watcher.fds().chain([self.pipeline.connections.as_fd()])
    }

    /// Until it is time for a step, one of `others` is readable, or `limit` has passed.
    pub fn wait(&self, others: &[BorrowedFd<'_>], limit: Duration) -> Result<()> {
        let fds = self.fds().chain(others.iter().copied());
        let mut fds = Vec::from_iter(fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        match poll(&mut fds, Timespec::try_from(self.patience().min(limit)).ok().as_ref()) {
            Err(Errno::INTR) => Ok(()),
            outcome => outcome.map(drop).doing("wait for changes"),
        }
    }

    /// Follows the configuration for so long, or until a step fails.
    pub fn run_for(&mut self, span: Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            self.step()?;
            let Some(left) = span.checked_sub(began.elapsed()) else { return Ok(()) };
            self.wait(&[], left)?;
        }
    }

    /// Whether the last step left nothing to do.
    pub fn is_current(&self) -> bool {
        self.caught_up
    }

    pub fn patience(&self) -> Duration {
        let next = self.schedule.next_turn.map_or(self.next_poll, |turn| turn.min(self.next_poll));
        let until_poll = next.saturating_duration_since(Instant::now());
        if self.watcher.is_scanning() || self.is_attaching {
            until_poll.min(SCAN_INTERVAL)
        } else {
            until_poll
        }
    }

    /// After an error all traffic is Linux's until a later step succeeds.
    pub fn step(&mut self) -> Result<()> {
        self.step_monitor()?;
        if Instant::now() >= self.next_tidying {
            self.next_tidying = Instant::now() + TIDY_INTERVAL;
            self.pipeline.collect_from_cards();
            self.pipeline.rules.free_former()?;
            self.pipeline.forget_spares(&self.graph, &self.plan);
            self.middlebox.sweep()?;
            // Anyone may write the maps of a stage in C. A card that does not answer is about to go.
            drop(self.pipeline.copy_to_cards(|stage| stage.schema.is_none()));
        }
        self.pipeline.connections.hand_over()?;
        let depth = if Instant::now() >= self.next_poll { Depth::Poll } else { Depth::Announced };
        if depth == Depth::Announced
            && self.caught_up
            && !self.unsettled
            && !self.watcher.has_news()
        {
            return Ok(());
        }
        self.catch_up(depth).map(drop)
    }

    /// Returns once the fast path reflects every change made before the call.
    pub fn sync(&mut self) -> Result<()> {
        let deadline = Instant::now() + SYNC_LIMIT;
        // A scan that is running now may have begun before the change, so a second can follow.
        let mut forced_rounds = 2;
        while Instant::now() < deadline {
            if self.watcher.is_scanning() {
                thread::sleep(SCAN_INTERVAL);
                self.step()?;
                continue;
            }
            let snapshot = &self.watcher.snapshot;
            let incomplete = snapshot.routes.incomplete || snapshot.firewall.incomplete;
            if forced_rounds == 0 && !incomplete {
                return self.pipeline.connections.hand_over();
            }
            if self.catch_up(Depth::Everything)? {
                forced_rounds =
                    if self.watcher.is_scanning() { forced_rounds.max(1) - 1 } else { 0 };
            }
        }
        Err(Error::remediable(
            format!("shunt has not caught up with the configuration in {} s", SYNC_LIMIT.as_secs()),
            "sync again once it has stopped changing",
        ))
    }

    /// Returns whether nothing was left to do.
    fn catch_up(&mut self, depth: Depth) -> Result<bool> {
        if depth >= Depth::Poll {
            self.next_poll = Instant::now() + POLL_INTERVAL;
        }
        self.caught_up = false;
        for _ in 0..MAX_ROUNDS {
            // Attaching to many ports takes longer than a lease.
            let overdue = Instant::now() >= self.next_poll;
            let depth = if overdue { depth.max(Depth::Poll) } else { depth };
            self.is_attaching = false;
            match self.round(depth) {
                Ok(false) => {}
                Ok(true) => {
                    self.caught_up = true;
                    return Ok(true);
                }
                Err(error) => {
                    self.pipeline.end_lease();
                    self.watcher.distrust_everything();
                    self.unsettled = true;
                    return Err(error);
                }
            }
        }
        Ok(false)
    }

    /// Tables first, then their generation, then the lease; the hooks last, since they are slow.
    fn round(&mut self, depth: Depth) -> Result<bool> {
        let refresh = self.watcher.refresh(depth)?;
        if depth >= Depth::Poll {
            self.follow_servers();
        }
        let replan = std::mem::take(&mut self.unsettled) || refresh.snapshot_changed;
        if replan {
            self.follow_middlebox()?;
            self.wishes.refused = self.pipeline.xdp_refusals().collect();
            self.graph = Graph::rebuild(&self.watcher.snapshot, Some(&self.graph), &self.wishes);
            self.plan = Plan::build(&self.graph, &self.options, self.pipeline.card_refusals());
            self.require_newcomer()?;
            self.pipeline.fill_tables(&self.graph, &self.plan)?;
        }
        self.pipeline.update_neighbours(&refresh.neighbours)?;
        self.pipeline.update_stations(&refresh.stations)?;
        if self.pipeline.fdb.has_room_again() {
            self.watcher.distrust_stations();
        }
        let wildcards = if refresh.caught_up { &self.graph.wildcards } else { &Default::default() };
        self.pipeline.set_wildcards(wildcards, refresh.survey.route_generation as u32);
        self.pipeline.publish(self.watcher.generation(), replan || refresh.routing_changed);
        if depth >= Depth::Poll && refresh.caught_up {
            self.pipeline.renew_lease(refresh.survey.jiffies);
        }
        self.is_attaching =
            replan && self.attaches && self.pipeline.attach(&self.graph, &mut self.plan)?;
        if self.is_attaching {
            self.watcher.distrust_links();
            self.unsettled = true;
        } else if replan && self.attaches {
            self.answer_servers();
        }
        Ok(refresh.caught_up && !self.unsettled)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.pipeline.end_lease();
        self.leave_monitor();
        self.pipeline.cards().collect_rules();
        self.credit_nic_hits();
    }
}

fn cannot_accelerate(plan: &InterfacePlan) -> Error {
    without_program("cannot accelerate", plan)
}

fn without_program(problem: &str, plan: &InterfacePlan) -> Error {
    let why = plan.left_to_linux.as_ref();
    Error::remediable(
        format!("{problem} {}: {}", plan.name, why.map_or(BELOW, |why| &why.detail)),
        why.and_then(|why| why.remedy.as_deref()).unwrap_or("another interface"),
    )
}
