use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, kill_process};
use serde::Serialize;
use shunt_host::Claim;

use crate::cli::Format;
use crate::control::{Client, Request};
use crate::output::report;

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Default, Serialize)]
struct Stopped {
    daemon_stopped: bool,
    detached: Vec<String>,
}

pub fn stop(format: Format) -> Result<()> {
    let mut stopped = Stopped::default();
    let deadline = Instant::now() + PATIENCE;
    let claim = loop {
        if let Some(claim) = Claim::take()? {
            break claim;
        }
        if let Some(client) = Client::connect()? {
            stopped.detached.extend(end_daemon(client)?);
            stopped.daemon_stopped = true;
        }
        ensure!(
            Instant::now() < deadline,
            "the daemon, or a program that uses libshunt, does not end"
        );
        thread::sleep(Duration::from_millis(10));
    };
    stopped.detached.extend(claim.remove_everything()?);

    report(format, &stopped, |stopped| {
        let daemon =
            if stopped.daemon_stopped { "stopped the daemon" } else { "no daemon was running" };
        match stopped.detached.as_slice() {
            [] => vec![format!("{daemon}; nothing was attached")],
            names => vec![format!("{daemon}; detached from {}", names.join(", "))],
        }
    })
}

/// Returns the interfaces that it detached from. One that is frozen is killed, which is safe.
fn end_daemon(client: Client) -> Result<Vec<String>> {
    let pid = client.daemon_pid();
    client.call(Request::Stop).or_else(|error| {
        match pid.map(|pid| kill_process(pid, Signal::KILL)) {
            Some(Ok(()) | Err(rustix::io::Errno::SRCH)) => Ok(Vec::new()),
            Some(Err(errno)) => Err(errno).context("cannot end the daemon"),
            None => Err(error),
        }
    })
}
