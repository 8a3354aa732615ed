//! The shunt that is measured.

use std::env;
use std::fs::File;
use std::io::Seek;
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process};

use crate::interrupt;
use crate::namespace::Namespace;

const START_LIMIT: Duration = Duration::from_secs(30);

/// Runs the `shunt` that was built beside this program.
pub fn shunt(router: &Namespace, arguments: &str) -> Result<String> {
    router.run(shunt_path()?, arguments)
}

pub fn shunt_path() -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name("shunt"))
}

pub fn status(router: &Namespace) -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&shunt(router, "status --json")?)?)
}

pub fn find_on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

pub fn is_on_path(program: &str) -> bool {
    find_on_path(program).is_some()
}

pub struct Daemon(Child);

impl Daemon {
    pub fn start(router: &Namespace, offload: &str) -> Result<Self> {
        Self::with(router, &["--hook", "xdp", "--offload", offload])
    }

    pub fn with(router: &Namespace, options: &[&str]) -> Result<Self> {
        let mut command = router.command(shunt_path()?);
        // Nobody reads it until the end, and a full pipe would stop the daemon.
        let mut log = File::from(memfd_create("log", MemfdFlags::CLOEXEC)?);
        command.arg("run").args(options).stderr(log.try_clone()?);
        let mut daemon = Self(command.spawn().context("cannot run shunt; build it with make")?);
        let deadline = Instant::now() + START_LIMIT;
        while let Err(error) = shunt(router, "sync") {
            if daemon.0.try_wait()?.is_some() {
                log.rewind()?;
                bail!("shunt ended: {}", std::io::read_to_string(log)?.trim());
            }
            if Instant::now() > deadline {
                return Err(error);
            }
            interrupt::sleep(Duration::from_millis(20))?;
        }
        Ok(daemon)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Nothing more can be done about one that does not end; its namespace goes with ours.
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.0), Signal::INT);
            let _ = self.0.wait();
        }
    }
}
