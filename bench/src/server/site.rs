//! A contender: one server on one core, on a link of its own.

use std::env;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::client::{Connection, Page};
use super::link::{Link, Receiving, SERVICE, kernel_thread};
use super::meter::{self, Spent};
use super::wrk::{self, Report};
use crate::instance::find_on_path;
use crate::instance::shunt_path;
use crate::{cpus, interrupt};

const START_LIMIT: Duration = Duration::from_secs(30);
const NGINX_CONFIG: &str = include_str!("nginx.conf");

/// The 64-byte file.
pub fn file(closes: bool) -> Page {
    Page { target: "/file.txt".into(), body: "0123456789abcdef".repeat(4), closes }
}

/// Debian's, which is unpacked beside the build, or else the one on `PATH`.
fn nginx_path() -> Result<PathBuf> {
    let unpacked = env::current_exe()?.with_file_name("../nginx/usr/sbin/nginx");
    Some(unpacked)
        .filter(|file| file.is_file())
        .or_else(|| find_on_path("nginx"))
        .context("no nginx\n  try: scripts/install-packages bench")
}

pub struct Site {
    pub name: &'static str,
    pub link: Link,
    child: Child,
    pub napi_thread: Option<u32>,
    /// The server, and the kernel's threads that work for it.
    processes: Vec<u32>,
    folder: TempDir,
}

impl Site {
    pub fn shunt(name: &'static str, options: &[&str]) -> Result<Self> {
        Self::start(name, Receiving::Napi, &file(false), |link, folder| {
            let mut command = link.server_command(shunt_path()?);
            command.arg("serve").arg(folder.path()).args(options);
            command.args(["--dev", &link.device, "--listen", &SERVICE.to_string()]);
            Ok(command)
        })
    }

    pub fn nginx(name: &'static str, receiving: Receiving) -> Result<Self> {
        Self::start(name, receiving, &file(false), |link, folder| {
            let config = folder.path().join("nginx.conf");
            fs::write(&config, NGINX_CONFIG)?;
            let mut command = link.server_command(nginx_path()?);
            command.args(["-e", "stderr", "-p"]).arg(folder.path()).arg("-c").arg(config);
            Ok(command)
        })
    }

    /// Returns once the server that `command` starts has answered with `page`.
    pub fn start(
        name: &'static str,
        receiving: Receiving,
        page: &Page,
        command: impl FnOnce(&Link, &TempDir) -> Result<Command>,
    ) -> Result<Self> {
        let (link, folder, file) = (Link::new()?, TempDir::new()?, file(false));
        fs::write(folder.path().join(&file.target[1..]), file.body)?;
        let log = File::create(folder.path().join("log"))?;
        let child = command(&link, &folder)?.stdout(Stdio::null()).stderr(log).spawn()?;
        let processes = vec![child.id()];
        let mut site = Self { name, link, child, napi_thread: None, processes, folder };
        let deadline = Instant::now() + START_LIMIT;
        while let Err(error) = site.fetch(page) {
            if site.child.try_wait()?.is_some() || Instant::now() > deadline {
                return Err(error.context(site.last_words()));
            }
            interrupt::sleep(Duration::from_millis(20))?;
        }
        site.napi_thread = site.link.move_receiving(receiving)?;
        let softirqs = kernel_thread(|name| name == format!("ksoftirqd/{}", cpus::loop_cpu()))?;
        site.processes.extend(site.napi_thread.into_iter().chain(softirqs));
        Ok(site)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Returns the length of the answer.
    pub fn fetch(&self, page: &Page) -> Result<usize> {
        self.link.as_client(|| Connection::open(None)?.fetch(page))
    }

    /// Runs `job` as the client, and meters the server.
    pub fn meter<T: Send>(&self, job: impl FnOnce() -> Result<T> + Send) -> Result<(T, Spent)> {
        interrupt::sleep(Duration::ZERO)?;
        let outcome = self.link.as_client(|| meter::during(&self.processes, job));
        interrupt::sleep(Duration::ZERO)?;
        outcome.with_context(|| self.last_words())
    }

    /// A turn under wrk, between two answers that are checked byte by byte.
    pub fn load(&self, page: &Page) -> Result<(Report, Spent)> {
        let length = self.fetch(page).with_context(|| self.last_words())?;
        let (report, spent) = self.meter(|| wrk::run(page, length))?;
        ensure!(report.requests > 0, "{} has answered nothing", self.name);
        self.fetch(page).with_context(|| self.last_words())?;
        Ok((report, spent))
    }

    fn last_words(&self) -> String {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        format!("{}, whose log has {:?}", self.name, log.trim())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // All that it leaves goes with its namespace. One that has ended needs neither call.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
