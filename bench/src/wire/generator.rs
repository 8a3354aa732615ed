//! Pktgen and testpmd, each of which sends the frames of a capture over and over.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::console::Console;
use super::testbed::GeneratorSide;
use crate::instance::is_on_path;
use crate::traffic::{self, Traffic};

const SCRIPT: &str = include_str!("../../pktgen/trials.lua");

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Tool {
    Pktgen,
    /// It cannot pace or time frames, so it only measures under full load
    Testpmd,
}

impl Tool {
    pub fn program(self) -> &'static str {
        if self == Self::Pktgen { "pktgen" } else { "dpdk-testpmd" }
    }

    pub fn choose(wanted: Option<Self>) -> Result<Self> {
        let tools = wanted.map_or(vec![Self::Pktgen, Self::Testpmd], |tool| vec![tool]);
        let names = Vec::from_iter(tools.iter().map(|tool| tool.program())).join(" or ");
        let found = tools.into_iter().find(|tool| is_on_path(tool.program()));
        found.with_context(|| format!("there is no {names} on PATH; Debian's dpdk-dev has testpmd"))
    }
}

#[derive(Clone, Copy)]
pub struct Load {
    /// Of the link's speed.
    pub percent: f64,
    /// After so many it stops by itself.
    pub frames: u64,
    pub has_probes: bool,
}

pub trait Generator {
    /// The link's speed, if it can keep to a share of that.
    fn megabits(&self) -> Option<f64>;
    fn start(&mut self, load: Load) -> Result<()>;
    fn stop(&mut self) -> Result<()>;
    /// The frames sent and received so far, once the last have arrived.
    fn count(&mut self) -> Result<[u64; 2]>;
    /// In the last trial, in nanoseconds.
    fn delays(&self) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }
}

pub struct Pktgen {
    console: Console,
    megabits: f64,
    samples: PathBuf,
}

impl Pktgen {
    /// Probes go to `mac`. Its files go into `folder`.
    pub fn new(side: &GeneratorSide, capture: &Path, mac: [u8; 6], folder: &Path) -> Result<Self> {
        let (script, samples) = (folder.join("trials.lua"), folder.join("samples"));
        fs::write(&script, SCRIPT)?;
        let [out, back] = side.port_numbers();
        let cores = match side.cores[1..] {
            [sender, receiver] => format!("[{receiver}:{sender}]"),
            _ => side.cores[1].to_string(),
        };
        let mut command = side.home.command(Tool::Pktgen.program());
        command.current_dir(folder).args(side.eal_arguments()).args(["--", "-P", "-f"]).arg(script);
        command.arg("-s").arg(format!("{out}:{}", capture.display()));
        // It paces all ports of a core by the first.
        for port in [out, back] {
            command.arg("-m").arg(format!("{cores}.{port}"));
        }
        let mut new = Self { console: Console::start("Pktgen", command)?, megabits: 0.0, samples };
        let ((from, to), mac) = (Traffic::USUAL.ends(0), traffic::written(mac));
        let order = format!("prepare\t{out}\t{back}\t{mac}\t{}\t{}\tsamples", from.ip(), to.ip());
        new.megabits = new.ask(&order)?.parse()?;
        Ok(new)
    }

    fn ask(&mut self, order: &str) -> Result<String> {
        Ok(self.console.ask(order, "@@")?.1)
    }
}

impl Generator for Pktgen {
    fn megabits(&self) -> Option<f64> {
        Some(self.megabits)
    }

    fn start(&mut self, Load { percent, frames, has_probes }: Load) -> Result<()> {
        let probes = if has_probes { "on" } else { "off" };
        self.ask(&format!("start\t{percent:.6}\t{frames}\t{probes}")).map(drop)
    }

    fn stop(&mut self) -> Result<()> {
        self.ask("stop").map(drop)
    }

    fn count(&mut self) -> Result<[u64; 2]> {
        let answer = self.ask("count")?;
        let (sent, received) = answer.split_once(' ').context("Pktgen has no counters")?;
        Ok([sent.parse()?, received.parse()?])
    }

    fn delays(&self) -> Result<Vec<u64>> {
        let text = fs::read_to_string(&self.samples).context("Pktgen wrote no samples")?;
        Ok(text.lines().filter_map(|line| line.parse().ok()).collect())
    }
}
