//! One engine's time on duty: waits for announcements, commands and signals, and hands them on.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use shunt_host::{Engine, Error};
use shunt_monitor::policy::Selection;
use tracing::{info, warn};

use super::announcer::Announcer;
use super::{Daemon, rules, stages};
use crate::cli::run::Settings;
use crate::control::{Call, Overview, Request};
use crate::output::printable;
use crate::shadow::Shadow;

/// After a change the daemon rests as long as it worked, within these bounds, so a burst coalesces.
const MIN_REST: Duration = Duration::from_millis(1);
const MAX_REST: Duration = Duration::from_millis(20);

pub enum Ending {
    /// Leave the programs attached for the next daemon.
    Leave,
    Remove(Option<Call>),
    Reload(Call, Box<Settings>),
}

pub struct Shift {
    engine: Engine,
    shadow: Option<Shadow>,
    announcer: Announcer,
    /// The capture lasts until this client hangs up.
    capturer: Option<UnixStream>,
    failures: u64,
}

impl Shift {
    pub fn new(engine: Engine, shadow: Option<Shadow>, named: bool) -> Self {
        Self { engine, shadow, announcer: Announcer::new(named), capturer: None, failures: 0 }
    }

    /// Consumes the engine, so the lease has ended when this returns.
    pub fn work(mut self, daemon: &mut Daemon<'_>) -> Result<Ending> {
        self.announcer.announce(&self.engine, None);
        self.engine.rule_warnings(0).iter().for_each(|warning| warn!("{}", printable(warning)));
        let how = if self.shadow.is_some() { " as a shadow, while Linux forwards" } else { "" };
        info!("running{how}; `shunt status` shows the traffic, and Ctrl-C stops");
        let ending = loop {
            if let Some(ending) = self.turn(daemon)? {
                break ending;
            }
        };
        if self.engine.monitor().settings().apps.values().any(|app| app.ipfix.is_some()) {
            self.engine.end_interval().unwrap_or_else(|error| warn!("records are lost: {error}"));
            daemon.newsroom.publish(&mut self.engine);
        }
        self.shadow.iter().for_each(|shadow| info!("{}", shadow.report.summary()));
        Ok(ending)
    }

    fn turn(&mut self, daemon: &mut Daemon<'_>) -> Result<Option<Ending>> {
        let own = [daemon.server.as_fd(), daemon.interrupted.as_fd(), daemon.terminated.as_fd()];
        let fds = Vec::from_iter(own.into_iter().chain(self.capturer.iter().map(AsFd::as_fd)));
        self.engine.wait(&fds, self.shadow.as_ref().map_or(Duration::MAX, Shadow::patience))?;
        if daemon.interrupted.read(&mut [0]).is_ok() {
            return Ok(Some(Ending::Remove(None)));
        }
        if daemon.terminated.read(&mut [0]).is_ok() {
            return Ok(Some(Ending::Leave));
        }
        self.follow_capturer();

        let began = Instant::now();
        let stepped = match &mut self.shadow {
            Some(shadow) => shadow.step(&mut self.engine),
            None => self.engine.step(),
        };
        let rest = if stepped.is_err() { MAX_REST } else { began.elapsed() };
        self.failures += u64::from(stepped.is_err());
        self.announcer.announce(&self.engine, stepped.err());
        daemon.newsroom.publish(&mut self.engine);
        daemon.service.show_life();
        let Some((request, call)) = daemon.server.next_call() else {
            thread::sleep(rest.clamp(MIN_REST, MAX_REST));
            return Ok(None);
        };
        Ok(self.answer(daemon, request, call))
    }

    fn answer(&mut self, daemon: &mut Daemon<'_>, request: Request, call: Call) -> Option<Ending> {
        let engine = &mut self.engine;
        match request {
            Request::Stop => return Some(Ending::Remove(Some(call))),
            Request::Reload => match daemon.arguments.checked_settings() {
                Ok(settings) => return Some(Ending::Reload(call, settings.into())),
                Err(error) => drop(call.reply::<()>(Err(format!("{error:#}")))),
            },
            Request::Sync => drop(call.reply(engine.sync())),
            Request::Overview { watches } => drop(call.reply(self.overview(daemon, watches))),
            Request::Counters => drop(call.reply(engine.sync().map(|()| engine.fast_counts()))),
            Request::Plan => drop(call.reply(engine.sync().map(|()| engine.plan()))),
            Request::Trace(packet) => {
                call.reply(engine.trace(&packet.interface, |to, from| packet.frame(to, from)));
            }
            _ if self.shadow.is_some() => {
                let problem = "the daemon runs as a shadow, so no packet meets its programs";
                call.reply::<()>(Err(Error::remediable(problem, "shunt run without --shadow")));
            }
            Request::Sketch => drop(call.reply(engine.monitor().sketch())),
            Request::Capture { filter, takes_slow } => self.capture(filter, takes_slow, call),
            Request::Monitor(request) => daemon.newsroom.serve(engine, request, call),
            Request::Rule(request) => rules::serve(engine, request, call),
            Request::Stage(request) => stages::serve(engine, request, call),
        }
        None
    }

    fn overview(&mut self, daemon: &Daemon<'_>, watches: bool) -> shunt_host::Result<Overview> {
        if watches && self.shadow.is_none() {
            // With the monitor turned off there is the rest to show.
            drop(self.engine.watch());
        }
        Ok(Overview {
            status: self.engine.status()?,
            plan: self.engine.plan().clone(),
            is_current: self.engine.is_current(),
            failures: self.failures,
            digest: daemon.newsroom.digest(),
            shadow: self.shadow.as_ref().map(|shadow| shadow.report.clone()),
        })
    }

    fn capture(&mut self, filter: Selection, takes_slow: bool, call: Call) {
        self.follow_capturer();
        let started = match self.capturer {
            Some(_) => Err(Error::remediable("another capture is running", "end that one first")),
            None => self.engine.start_capture(filter, takes_slow),
        };
        if started.is_ok() {
            self.capturer = call.line();
            if self.capturer.is_none() {
                self.engine.stop_capture();
            }
        }
        call.reply(started);
    }

    fn follow_capturer(&mut self) {
        if self.capturer.take_if(|line| crate::control::has_hung_up(line)).is_some() {
            self.engine.stop_capture();
        }
    }
}
