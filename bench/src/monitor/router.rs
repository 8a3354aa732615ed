//! A router whose shunt has settings for its monitor.

use std::fs;
use std::time::Duration;

use anyhow::Result;

use super::{PREFIXES, TRAFFIC};
use crate::instance::{Daemon, shunt};
use crate::paths::{Paths, require_fast};
use crate::rig::Rig;

const APP: &str = concat!(
    include_str!("../../bpf/app.h"),
    "SHUNT_APP(record, packet, end) { work(record->flow.destination[0], record->bytes); return SHUNT_PASS; }"
);

pub struct Router {
    _daemon: Daemon,
    pub rig: Rig,
}

impl Router {
    /// `settings` follow `[monitor]`.
    pub fn new(settings: &str) -> Result<Self> {
        Self::with_apps(settings, &[], "")
    }

    /// Adds an application for each number of `accesses`, with a policy `appN` that has `terms`.
    pub fn with_apps(settings: &str, accesses: &[u32], terms: &str) -> Result<Self> {
        let (folder, mut text) = (tempfile::tempdir()?, format!("[monitor]\n{settings}\n"));
        for (n, accesses) in accesses.iter().enumerate() {
            let source = format!("#include \"shunt_app.h\"\n#define ACCESSES {accesses}\n{APP}");
            fs::write(folder.path().join(format!("app{n}.c")), source)?;
            text += &format!(
                "[monitor.apps.app{n}]\nsource = 'app{n}.c'\n\
                 [[monitor.policy]]\nname = 'app{n}'\napps = ['app{n}']\n{terms}\n"
            );
        }
        let config = folder.path().join("shunt.toml");
        fs::write(&config, text)?;
        let rig = Rig::new(PREFIXES)?;
        let options = ["--hook", "xdp", "--offload", "off", "--config", &config.to_string_lossy()];
        Ok(Self { _daemon: Daemon::with(&rig.router, &options)?, rig })
    }

    pub fn switch(&self, app: usize, running: bool) -> Result<()> {
        let verb = if running { "start" } else { "stop" };
        shunt(&self.rig.router, &format!("monitor {verb} app{app}")).map(drop)
    }

    /// In nanoseconds a packet, for the whole loop.
    pub fn cost(&self, turn: Duration) -> Result<f64> {
        Ok(1e9 / self.rig.measure(&TRAFFIC, turn)?)
    }

    pub fn check_paths(&self) -> Result<()> {
        require_fast(Paths::read(&self.rig.router)?.fast_share())
    }
}
