//! The benchmarks, and the demo that is built from the same rig.

mod connections;
mod containers;
mod contender;
mod costs;
mod cpus;
mod daemon;
mod demo;
mod flannel;
mod forward;
mod host_half;
mod instance;
mod interrupt;
mod latency;
mod middlebox;
mod monitor;
mod namespace;
mod offload;
mod paths;
mod records;
mod report;
mod rig;
mod routes;
mod rulesets;
mod server;
mod size;
mod stages;
mod suite;
mod summary;
mod traffic;
mod turns;
mod usage;
mod wire;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use crate::report::Report;

shunt_loader::include_abi!();

/// Measures shunt in network namespaces of its own, which touch no real interface.
#[derive(Parser)]
#[command(name = "shunt-bench")]
struct Line {
    #[command(subcommand)]
    command: Command,
    /// Also write the results to this file
    #[arg(long, global = true, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Run every benchmark, and keep the results and plots in a folder
    All(suite::Settings),
    /// Compare routing, filtering, NAT, bridging and VXLAN by shunt, Linux and their peers
    Forward(Box<forward::Settings>),
    /// Compare round-trip times under load
    Latency(latency::Settings),
    /// Find the highest rate without loss with a DPDK generator, here or on a testbed
    Wire(wire::Settings),
    /// Measure what each built-in stage costs
    Costs(turns::Turns),
    /// Measure the daemon's reaction times, start, memory and idle load
    Daemon(daemon::Settings),
    /// Compare real sockets between containers, and time the acceleration of new ones
    Containers(containers::Settings),
    /// Measure what the monitor and its applications cost, and how well it counts flows
    Monitor(monitor::Settings),
    /// Compare the middlebox with iptables and nftables, and time changes of its rules
    Middlebox(middlebox::Settings),
    /// Compare the HTTP server with nginx, and measure it flooded, polling and idle
    Server(server::Settings),
    #[command(hide = true)]
    ServePrimes(server::handler::Settings),
    /// Measure what custom stages cost
    Stages(stages::Settings),
    /// Measure how much of the host's work a NIC takes over
    Offload(offload::Settings),
}

/// Runs what the command line asks for.
pub fn benchmark() -> Result<()> {
    let line = Line::parse();
    take_over()?;
    ensure!(line.run()?, "a target was missed");
    Ok(())
}

/// For `shunt demo`.
pub fn demo() -> Result<()> {
    take_over()?;
    demo::run()
}

fn take_over() -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "making namespaces needs root: use sudo");
    interrupt::catch()?;
    cpus::leave_loop_cpu()
}

impl Line {
    /// Returns whether every target was met.
    fn run(&self) -> Result<bool> {
        self.json.iter().try_for_each(|path| report::check_writable(path))?;
        let nothing = |()| Report::of_values(Vec::new());
        let report = match &self.command {
            Command::All(settings) => suite::run(settings),
            Command::Forward(settings) => forward::run(settings),
            Command::Latency(settings) => latency::run(settings),
            Command::Wire(settings) => wire::run(settings),
            Command::Costs(turns) => costs::run(turns),
            Command::Daemon(settings) => daemon::run(settings),
            Command::Containers(settings) => containers::run(settings),
            Command::Monitor(settings) => monitor::run(settings),
            Command::Middlebox(settings) => middlebox::run(settings),
            Command::Server(settings) => server::run(settings),
            Command::ServePrimes(settings) => server::handler::serve(settings).map(nothing),
            Command::Stages(settings) => stages::run(settings),
            Command::Offload(settings) => offload::run(settings),
        }?;
        self.json.iter().try_for_each(|path| report.write(path))?;
        Ok(report.met)
    }
}
