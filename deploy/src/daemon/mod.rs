//! `shunt run`: waits for announcements, commands and signals, and hands them to the engine.

mod alert_hook;
mod newsroom;
mod rules;
mod stages;

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use shunt_host::placement::{Attach, Place};
use shunt_host::stages::StageReport;
use shunt_host::{Engine, Error, Options, Plan, probe};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::low_level::pipe;
use tracing::{Level, info, warn};

use self::newsroom::Newsroom;
use crate::control::{Call, Client, Request, Runtime, Server};
use crate::output::{obstacle_lines, printable};

/// After a change the daemon rests as long as it worked, within these bounds, so a burst coalesces.
const MIN_REST: Duration = Duration::from_millis(1);
const MAX_REST: Duration = Duration::from_millis(20);

enum Ending {
    /// Leave the programs attached for the next daemon.
    Leave,
    Remove(Option<Call>),
}

pub fn run(options: Options) -> Result<()> {
    crate::output::start_log();
    probe::require_privileges()?;
    let Some(runtime) = Runtime::claim()? else { bail!(already_running()) };
    let interrupted = on_signals(&[SIGINT])?;
    let terminated = on_signals(&[SIGTERM, SIGHUP])?;
    // Commands that come during the start wait for it.
    let server = Server::start(runtime.listen()?)?;

    let named = !options.interfaces.is_empty();
    let mut engine = Engine::prepare(options)?;
    engine.deploy()?;
    let newsroom = Newsroom::new()?;
    let daemon =
        Daemon { engine, newsroom, server, interrupted, terminated, named, said: Vec::new() };

    match daemon.serve()? {
        Ending::Leave => info!(
            "Linux forwards everything; `shunt stop` removes the programs, with any middlebox rules and custom stages"
        ),
        Ending::Remove(caller) => {
            let removed = shunt_host::remove_leftovers().map_err(anyhow::Error::from);
            let removed = removed.and_then(|names| runtime.forget_additions().and(Ok(names)));
            drop(runtime);
            if let Some(replying) = caller.and_then(|caller| caller.reply(removed.as_ref())) {
                // The reply must be out before the process ends.
                let _ = replying.join();
            }
            removed?;
            info!("stopped, and removed everything");
        }
    }
    Ok(())
}

struct Daemon {
    engine: Engine,
    newsroom: Newsroom,
    server: Server,
    interrupted: UnixStream,
    terminated: UnixStream,
    named: bool,
    /// What was last logged about the state, so that only changes are.
    said: Vec<(Level, String)>,
}

impl Daemon {
    /// Consumes the engine, so the lease has ended when this returns.
    fn serve(mut self) -> Result<Ending> {
        self.announce(None);
        self.engine.rule_warnings(0).iter().for_each(|warning| warn!("{}", printable(warning)));
        info!("running; `shunt status` shows the traffic, and Ctrl-C stops");
        loop {
            self.wait()?;
            if self.interrupted.read(&mut [0]).is_ok() {
                return Ok(Ending::Remove(None));
            }
            if self.terminated.read(&mut [0]).is_ok() {
                return Ok(Ending::Leave);
            }

            let began = Instant::now();
            let failure = self.engine.step().err();
            let rest = if failure.is_some() { MAX_REST } else { began.elapsed() };
            self.announce(failure);
            self.newsroom.publish(&mut self.engine);
            let Some((request, call)) = self.server.next_call() else {
                thread::sleep(rest.clamp(MIN_REST, MAX_REST));
                continue;
            };
            let engine = &mut self.engine;
            match request {
                Request::Stop => return Ok(Ending::Remove(Some(call))),
                Request::Sync => call.reply(engine.sync()),
                Request::Status => call.reply(engine.status()),
                Request::Counters => call.reply(engine.sync().map(|()| engine.fast_counts())),
                Request::Plan => call.reply(engine.sync().map(|()| engine.plan())),
                Request::Monitor(request) => {
                    self.newsroom.serve(engine, request, call);
                    continue;
                }
                Request::Rule(request) => {
                    rules::serve(engine, request, call);
                    continue;
                }
                Request::Stage(request) => {
                    stages::serve(engine, request, call);
                    continue;
                }
                Request::Trace(packet) => {
                    call.reply(engine.trace(&packet.interface, |to, from| packet.frame(to, from)))
                }
            };
        }
    }

    fn wait(&self) -> io::Result<()> {
        let own = [self.server.as_fd(), self.interrupted.as_fd(), self.terminated.as_fd()];
        let fds = self.engine.fds().chain(own);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let patience = Timespec::try_from(self.engine.patience()).map_err(io::Error::other)?;
        match poll(&mut fds, Some(&patience)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn announce(&mut self, failure: Option<Error>) {
        let mut state = describe(self.engine.plan(), self.named);
        state
            .extend(failure.map(|error| (Level::WARN, format!("Linux forwards for now: {error}"))));
        let refusal = self.engine.refusal_of_apps();
        state.extend(
            refusal.map(|why| (Level::WARN, format!("some ports run no application: {why}"))),
        );
        for StageReport { name, warnings, .. } in self.engine.list_stages() {
            state.extend(warnings.iter().map(|why| (Level::WARN, format!("stage {name}: {why}"))));
        }
        if state == self.said {
            return;
        }
        for (level, text) in state.iter().filter(|line| !self.said.contains(line)) {
            match *level {
                Level::WARN => warn!("{}", printable(text)),
                _ => info!("{}", printable(text)),
            }
        }
        self.said = state;
    }
}

/// A line for each interface that the operator would expect to hear about.
fn describe(plan: &Plan, named: bool) -> Vec<(Level, String)> {
    let mut lines = Vec::new();
    for interface in plan.interfaces.iter().filter(|interface| interface.selected) {
        let name = &interface.name;
        if let Some(why) = &interface.left_to_linux {
            let expected = interface.attach != Attach::Failed && !named;
            let text = obstacle_lines("", &format!("{name} is left to Linux: "), why).join("\n");
            if name != "lo" || named {
                lines.push((if expected { Level::INFO } else { Level::WARN }, text));
            }
            continue;
        }
        let Some(hook) = interface.attach.hook() else { continue };
        let hook = hook.to_string().to_uppercase();
        let at = |place| interface.stages.iter().filter(move |placed| placed.place == place);
        let running: Vec<_> = at(Place::Nic).chain(at(Place::Host)).map(|p| p.label()).collect();
        let offload = interface.offload;
        lines.push((
            Level::INFO,
            format!("{name}: {hook}, offload {offload}: {}", running.join(", ")),
        ));
        for moved in at(Place::Host).filter(|placed| interface.degraded.contains(&placed.stage)) {
            lines.push((
                Level::WARN,
                format!("{name}: {} runs on the host: {}", moved.label(), moved.reason),
            ));
        }
        for held in at(Place::Linux) {
            let text = format!("{name}: {} stays with Linux: {}", held.label(), held.reason);
            lines.push((Level::INFO, text));
        }
        for obstacle in &interface.egress {
            let lead = format!("{name}: what leaves here stays with Linux: ");
            lines.push((Level::INFO, obstacle_lines("", &lead, obstacle).join("\n")));
        }
    }
    lines
}

/// A stream that becomes readable when one of `signals` arrives.
fn on_signals(signals: &[i32]) -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    for &signal in signals {
        pipe::register(signal, writer.try_clone()?)?;
    }
    Ok(reader)
}

fn already_running() -> Error {
    let pid = Client::connect().ok().flatten().and_then(|client| client.daemon_pid());
    let pid = pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
    Error::remediable(
        format!("shunt is already running in this network namespace{pid}"),
        "shunt status to see it, or shunt stop to end it",
    )
}
