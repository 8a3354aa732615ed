//! The closed-loop benchmark, and the demo that is built from the same rig.

mod connections;
mod containers;
mod contender;
mod demo;
mod flannel;
mod footprint;
mod host_half;
mod interrupt;
mod middlebox;
mod monitor;
mod namespace;
mod offload;
mod paths;
mod rig;
mod router;
mod scenarios;
mod server;
mod stages;
mod summary;
mod traffic;
mod usage;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

shunt_loader::include_abi!();

/// Measures shunt in network namespaces of its own, which touch no real interface.
#[derive(Parser)]
#[command(name = "shunt-bench")]
enum Command {
    /// Compare routing by Linux, shunt, xdp-forward (if on PATH) and a bare redirect
    Router(router::Settings),
    /// Compare filtering and masquerading by Linux and shunt, and time the loading of rules
    Firewall(scenarios::Settings),
    /// Compare bridging, routing between bridges, and VXLAN by Linux and shunt
    Switch(scenarios::Settings),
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
    /// Measure the daemon's start, memory and idle load with a full routing table
    Footprint(footprint::Settings),
    /// A short tour: the plan, the speed-up, a new route, and a flood
    Demo,
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "making namespaces needs root: use sudo");
    interrupt::catch()?;
    rig::leave_loop_cpu()?;
    match command {
        Command::Router(settings) => router::run(&settings),
        Command::Firewall(settings) => scenarios::run(settings, scenarios::FIREWALL),
        Command::Switch(settings) => scenarios::run(settings, scenarios::SWITCH),
        Command::Containers(settings) => containers::run(&settings),
        Command::Monitor(settings) => monitor::run(&settings),
        Command::Middlebox(settings) => middlebox::run(&settings),
        Command::Server(settings) => server::run(&settings),
        Command::ServePrimes(settings) => server::handler::serve(&settings),
        Command::Footprint(settings) => footprint::run(&settings),
        Command::Offload(settings) => offload::run(&settings),
        Command::Stages(settings) => stages::run(&settings),
        Command::Demo => demo::run(),
    }
}
