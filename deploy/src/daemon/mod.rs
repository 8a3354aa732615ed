//! `shunt run`: starts an engine, replaces it on a reload, and ends it.

mod alert_hook;
mod announcer;
mod exporter;
mod ipfix;
mod newsroom;
mod rules;
mod service;
mod shift;
mod stages;

use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};
use shunt_host::{Claim, Engine, Error};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tracing::{info, warn};

use self::exporter::Exporter;
use self::newsroom::Newsroom;
use self::service::Service;
use self::shift::{Ending, Shift};
use crate::cli::run::{Run, Settings};
use crate::control::{Call, Client, Server};
use crate::output::printable;
use crate::shadow::Shadow;
use crate::signals::on_signals;

/// All that outlasts a reload.
struct Daemon<'a> {
    arguments: &'a Run,
    claim: Claim,
    server: Server,
    interrupted: UnixStream,
    terminated: UnixStream,
    newsroom: Newsroom,
    service: Service,
    exporter: Option<Exporter>,
}

pub fn run(arguments: &Run) -> Result<()> {
    let mut settings = arguments.settings()?;
    crate::output::start_log();
    let Some(claim) = Claim::take()? else { bail!(already_running()) };
    let mut daemon = Daemon {
        arguments,
        interrupted: on_signals(&[SIGINT])?,
        terminated: on_signals(&[SIGTERM, SIGHUP])?,
        // Commands that come during the start wait for it.
        server: Server::start(&claim)?,
        claim,
        newsroom: Newsroom::new().context("cannot start a thread")?,
        service: Service::default(),
        exporter: None,
    };
    let mut shift = daemon.start(&settings)?;
    loop {
        daemon.service.ready();
        match shift.work(&mut daemon)? {
            Ending::Reload(caller, new) => shift = daemon.reload(caller, *new, &mut settings)?,
            Ending::Remove(caller) => return daemon.remove(caller),
            Ending::Leave if settings.shadow => return Ok(()),
            Ending::Leave => {
                info!(
                    "Linux forwards everything; `shunt stop` removes the programs, with any middlebox rules and custom stages"
                );
                return Ok(());
            }
        }
    }
}

impl Daemon<'_> {
    fn start(&mut self, settings: &Settings) -> Result<Shift> {
        if self.exporter.as_ref().map(|exporter| exporter.address) != settings.metrics {
            self.exporter = None;
            self.exporter = settings.metrics.map(Exporter::start).transpose()?;
        }
        let options = settings.options.clone();
        let named = !options.interfaces.is_empty();
        if !settings.shadow {
            return Ok(Shift::new(Engine::start(&self.claim, options)?, None, named));
        }
        if self.claim.has_additions() {
            let problem =
                "a shadow cannot keep the middlebox's rules and the custom stages in force";
            bail!(Error::remediable(problem, "shunt stop, to remove them"));
        }
        if let names @ [_, ..] = &self.claim.remove_everything()?[..] {
            info!("detached from {}", printable(&names.join(", ")));
        }
        Ok(Shift::new(Engine::prepare(options)?, Some(Shadow::default()), named))
    }

    /// Goes back to the `current` settings if the new ones cannot be put in force.
    fn reload(&mut self, caller: Call, new: Settings, current: &mut Settings) -> Result<Shift> {
        match self.start(&new) {
            Ok(shift) => {
                info!("the settings have been read again");
                *current = new;
                caller.reply(Ok::<_, String>(()));
                Ok(shift)
            }
            Err(error) => {
                warn!("the former settings stay: {}", printable(&format!("{error:#}")));
                let shift = self.start(current);
                caller.reply::<()>(Err(format!("{error:#}")));
                shift
            }
        }
    }

    fn remove(self, caller: Option<Call>) -> Result<()> {
        let removed = self.claim.remove_everything();
        drop(self.claim);
        if let Some(replying) = caller.and_then(|caller| caller.reply(removed.as_ref())) {
            // The reply must be out before the process ends.
            let _ = replying.join();
        }
        removed?;
        info!("stopped, and removed everything");
        Ok(())
    }
}

fn already_running() -> Error {
    let pid = Client::connect().ok().flatten().and_then(|client| client.daemon_pid());
    let pid = pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
    Error::remediable(
        format!("shunt is already running in this network namespace{pid}"),
        "shunt status to see it, or shunt stop to end it",
    )
}
