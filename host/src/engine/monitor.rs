//! The engine's care of the monitor: its settings, and the clock of its intervals.

use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use shunt_monitor::{Interval, Moment, Monitor, Settings};

use super::{BELOW, Engine};
use crate::graph::Monitoring;
use crate::in_shell;
use crate::introspect::procfs;
use crate::placement::Attach;
use crate::{Error, Result};

/// How long the default policies outlast the last watcher.
const LINGER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Schedule {
    /// `None` while no intervals are kept.
    pub next_turn: Option<Instant>,
    /// Set while the monitor runs only because someone watches.
    watched_until: Option<Instant>,
    closed: Vec<Interval>,
}

impl Engine {
    pub fn monitor(&mut self) -> &mut Monitor {
        &mut self.pipeline.monitor
    }

    /// Those in force, or those that a watcher would bring.
    pub fn monitor_settings(&self) -> Settings {
        self.options.monitor.clone().unwrap_or_default()
    }

    /// Returns once the programs follow `settings`. If they are refused, nothing has changed.
    pub fn set_monitor(&mut self, settings: Settings) -> Result<()> {
        let mut new_mirrors = settings.mirror.clone();
        let former = self.monitor_settings();
        new_mirrors.retain(|name| !former.mirror.contains(name));
        self.check_mirrors(&new_mirrors)?;
        self.put_in_force(settings.clone())?;
        (self.options.monitor, self.schedule.watched_until) = (Some(settings), None);
        self.sync()?;
        // A driver's refusal shows only now.
        self.check_mirrors(&new_mirrors).or_else(|error| self.set_monitor(former).and(Err(error)))
    }

    /// A mirror port without a program would forward.
    pub(super) fn check_mirrors(&self, names: &[String]) -> Result<()> {
        for name in names {
            let plan = &self.plan.interfaces[self.graph.position(name)?];
            if self.middlebox.book().enabled.contains(name) {
                let problem = format!("{name} cannot be a mirror port while rules apply there");
                return Err(Error::remediable(
                    problem,
                    format!("shunt rule disable {}", in_shell(name)),
                ));
            }
            if matches!(plan.attach, Attach::No | Attach::Below | Attach::Failed) {
                let why = plan.left_to_linux.as_ref().map_or(BELOW, |why| &why.detail);
                let remedy = "a port that shunt plan shows with a hook";
                return Err(Error::remediable(
                    format!("{name} cannot be a mirror port: {why}"),
                    remedy,
                ));
            }
        }
        Ok(())
    }

    /// What the operator has set up stays in force, like a block. What a watcher brought does not.
    pub(super) fn leave_monitor(&self) {
        if self.schedule.watched_until.is_some() {
            self.pipeline.monitor.suspend();
        }
    }

    /// Unless the monitor has settings, this keeps the default policies in force for a minute.
    pub fn watch(&mut self) -> Result<()> {
        match &self.options.monitor {
            Some(settings) if settings.enabled => return Ok(()),
            Some(_) => {
                let remedy = "shunt monitor load FILE, with settings that enable it";
                return Err(Error::remediable("the monitor is not enabled", remedy));
            }
            None => {}
        }
        let is_new = self.schedule.watched_until.is_none();
        if is_new {
            self.put_in_force(Settings::default())?;
        }
        self.schedule.watched_until = Some(Instant::now() + LINGER);
        if is_new { self.sync() } else { Ok(()) }
    }

    /// Ends the one that is under way, if intervals are kept.
    pub fn end_interval(&mut self) -> Result<()> {
        self.schedule.next_turn = self.schedule.next_turn.map(|_| Instant::now());
        self.step_monitor()
    }

    /// Those that have ended since the last call.
    pub fn take_intervals(&mut self) -> Vec<Interval> {
        std::mem::take(&mut self.schedule.closed)
    }

    /// Why some port runs without the applications.
    pub fn refusal_of_apps(&self) -> Option<&str> {
        self.pipeline.refusal_of_apps()
    }

    pub(super) fn put_in_force(&mut self, settings: Settings) -> Result<()> {
        let (enabled, interval) = (settings.enabled, settings.interval);
        self.wishes.monitoring = self.pipeline.set_monitor(settings)?;
        self.unsettled = true;
        if self.schedule.next_turn.is_none() {
            let counters = self.pipeline.turn_interval()?;
            self.pipeline.monitor.begin(now(), counters);
        }
        let latest = Instant::now() + Duration::from_secs_f64(interval);
        self.schedule.next_turn =
            enabled.then(|| self.schedule.next_turn.unwrap_or(latest).min(latest));
        Ok(())
    }

    pub(super) fn step_monitor(&mut self) -> Result<()> {
        if self.schedule.watched_until.take_if(|until| Instant::now() > *until).is_some() {
            self.put_in_force(Settings::metrics_only())?;
            (self.wishes.monitoring, self.schedule.next_turn) = (Monitoring::default(), None);
        }
        let Some(due) = self.schedule.next_turn.filter(|&due| Instant::now() >= due) else {
            return Ok(());
        };
        // After a long delay the rhythm starts anew, or the next interval would be a sliver.
        let interval = Duration::from_secs_f64(self.pipeline.monitor.settings().interval);
        let start = if due.elapsed() < interval / 2 { due } else { Instant::now() };
        self.schedule.next_turn = Some(start + interval);
        let moment = now();
        let counters = self.pipeline.turn_interval()?;
        self.schedule.closed.push(self.pipeline.monitor.close(moment, counters)?);
        Ok(())
    }
}

fn now() -> Moment {
    let clock = clock_gettime(ClockId::Monotonic);
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Moment {
        nanoseconds: clock.tv_sec as u64 * 1_000_000_000 + clock.tv_nsec as u64,
        time: time.as_millis() as f64 / 1e3,
        datagrams_sent: procfs::datagrams_sent().unwrap_or(0),
    }
}
