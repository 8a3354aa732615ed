//! iperf3 and sockperf between two pods. Both ends share one core, so a rate shows cost.

use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::cluster::Pod;
use crate::{cpus, interrupt};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Load {
    Bulk,
    RequestResponse,
}

impl Load {
    pub const ALL: [Self; 2] = [Self::Bulk, Self::RequestResponse];

    /// Its name with its unit, and shunt's target in times Linux.
    pub fn describe(self) -> (&'static str, f64) {
        match self {
            Self::Bulk => ("bulk TCP, Gbit/s", 0.95),
            Self::RequestResponse => ("TCP request-response, thousands/s", 1.2),
        }
    }

    /// For one second.
    pub fn measure(self, client: &Pod, server: &Pod) -> Result<f64> {
        let address = server.address;
        let run = |command: String| {
            client.namespace.run("taskset", &format!("-c {} {command}", cpus::loop_cpu()))
        };
        if self == Self::Bulk {
            let report: serde_json::Value =
                serde_json::from_str(&run(format!("iperf3 -c {address} -t 1 -J"))?)?;
            let rate = report["end"]["sum_received"]["bits_per_second"].as_f64();
            return Ok(rate.with_context(|| format!("iperf3: {}", report["error"]))? / 1e9);
        }
        let report = run(format!("sockperf ping-pong --tcp -i {address} -t 1"))?;
        let line = report.lines().find(|line| line.contains("[Valid Duration]"));
        let field =
            |name: &str| line?.split(name).nth(1)?.split([' ', ';']).next()?.parse::<f64>().ok();
        let (count, seconds) = field("ReceivedMessages=")
            .zip(field("RunTime="))
            .with_context(|| format!("sockperf said: {report}"))?;
        Ok(count / seconds / 1e3)
    }
}

pub struct Servers(Vec<Child>);

impl Servers {
    pub fn start(pod: &Pod) -> Result<Self> {
        let mut servers = Self(Vec::new());
        for (program, arguments) in [("iperf3", "-s -B"), ("sockperf", "server --tcp -i")] {
            pod.namespace
                .run(program, "--version")
                .with_context(|| format!("install {program}"))?;
            let line = format!("-c {} {program} {arguments} {}", cpus::loop_cpu(), pod.address);
            servers.0.push(
                pod.namespace
                    .command("taskset")
                    .args(line.split(' '))
                    .stdout(Stdio::null())
                    .spawn()?,
            );
        }
        while pod.namespace.run("ss", "-Hlt")?.lines().count() < servers.0.len() {
            for server in &mut servers.0 {
                anyhow::ensure!(server.try_wait()?.is_none(), "a server ended");
            }
            interrupt::sleep(Duration::from_millis(20))?;
        }
        Ok(servers)
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        for server in &mut self.0 {
            // One that has ended needs neither.
            let _ = server.kill().and_then(|()| server.wait());
        }
    }
}
