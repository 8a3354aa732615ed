//! Runs the operator's command for each new alert, one at a time and off the daemon's thread.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use shunt_monitor::Alert;
use tracing::warn;

use crate::output::printable;

const QUEUE: usize = 256;
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub struct AlertHook(SyncSender<(Vec<String>, Alert)>);

impl AlertHook {
    pub fn start() -> io::Result<Self> {
        let (queue, jobs) = sync_channel::<(Vec<String>, Alert)>(QUEUE);
        thread::Builder::new().spawn(move || {
            for (command, alert) in jobs {
                if let Err(error) = deliver(&command, &alert) {
                    warn!(
                        "{}",
                        printable(&format!("the alert hook {} failed: {error}", command[0]))
                    );
                }
            }
        })?;
        Ok(Self(queue))
    }

    /// An empty `command` is none.
    pub fn run(&self, command: &[String], alert: &Alert) {
        if !command.is_empty() && self.0.try_send((command.into(), alert.clone())).is_err() {
            warn!("the alert hook is {QUEUE} alerts behind, and does not get that one");
        }
    }
}

fn deliver(command: &[String], alert: &Alert) -> Result<()> {
    let line = serde_json::to_string(alert)? + "\n";
    let mut child = Command::new(&command[0]).args(&command[1..]).stdin(Stdio::piped()).spawn()?;
    // The line fits the pipe, and the command need not read it.
    let _ = child.stdin.take().map(|mut input| input.write_all(line.as_bytes()));
    let deadline = Instant::now() + TIME_LIMIT;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "{status}");
            return Ok(());
        }
        thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    child.wait()?;
    bail!("it was ended after {} s", TIME_LIMIT.as_secs())
}
