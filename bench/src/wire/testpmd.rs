//! testpmd as a generator: it forwards from a capture to one port, and from the other to nowhere.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::console::Console;
use super::generator::{Generator, Load, Tool};
use super::testbed::GeneratorSide;
use crate::interrupt;

/// Attached last, so that they have these numbers whatever the real ones are.
const CAPTURE_PORT: u16 = 2;
const NULL_PORT: u16 = 3;
const DRAIN: Duration = Duration::from_millis(200);
/// For the ports' rings; the capture has its own on top.
const BUFFERS: usize = 16_384;

pub struct Testpmd {
    console: Console,
    ports: [u16; 2],
}

impl Testpmd {
    pub fn new(side: &GeneratorSide, capture: &Path, frames: usize) -> Result<Self> {
        let mut command = side.home.command("stdbuf");
        command.current_dir(capture.with_file_name(""));
        command.args(["-oL", Tool::Testpmd.program()]).args(side.eal_arguments());
        command.args(["--", "--interactive", "--no-mlockall", "--no-flush-rx"]);
        command.arg(format!("--nb-cores={}", side.cores.len() - 1));
        command.arg(format!("--total-num-mbufs={}", BUFFERS + frames));
        let ports @ [out, back] = side.port_numbers();
        let mut new = Self { console: Console::start("testpmd", command)?, ports };
        let file = capture.file_name().unwrap_or_default().display();
        new.order(&format!(
            "port attach net_pcap0,rx_pcap={file},infinite_rx=1
             port attach net_null0,no-rx=1
             port start all
             set portlist {CAPTURE_PORT},{out},{back},{NULL_PORT}"
        ))?;
        Ok(new)
    }

    /// Its prompt ends no line, so a harmless command follows.
    fn order(&mut self, commands: &str) -> Result<String> {
        let done = &format!("NIC statistics for port {NULL_PORT}");
        Ok(self.console.ask(&format!("{commands}\nshow port stats {NULL_PORT}"), done)?.0)
    }

    fn counter(&mut self, port: u16, name: &str) -> Result<u64> {
        let said = self.order(&format!("show port stats {port}"))?;
        let value = said.rsplit_once(name).and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(value.with_context(|| format!("testpmd shows no {name}"))?.parse()?)
    }
}

impl Generator for Testpmd {
    fn megabits(&self) -> Option<f64> {
        None
    }

    fn start(&mut self, _: Load) -> Result<()> {
        self.order("start").map(drop)
    }

    fn stop(&mut self) -> Result<()> {
        self.order("stop").map(drop)
    }

    /// What was still under way is received with the next trial.
    fn count(&mut self) -> Result<[u64; 2]> {
        interrupt::sleep(DRAIN)?;
        Ok([
            self.counter(self.ports[0], "TX-packets:")?,
            self.counter(self.ports[1], "RX-packets:")?,
        ])
    }
}
