//! A generator and a router with two cables between them: real ones from a file, or veths.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use crate::cpus;
use crate::instance::shunt_path;
use crate::namespace::Namespace;

/// Pktgen's pools take most of it.
const MEGABYTES_WITHOUT_HUGE_PAGES: &str = "4096";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Testbed {
    pub generator: GeneratorSide,
    pub router: RouterSide,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GeneratorSide {
    /// PCI addresses or virtual devices: the one that sends, and the one that receives.
    ports: [String; 2],
    /// One to manage, one to send, and perhaps one to receive.
    pub cores: Vec<usize>,
    #[serde(default)]
    eal: Vec<String>,
    #[serde(skip)]
    pub home: Home,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouterSide {
    /// What runs a command there as root.
    pub shell: Vec<String>,
    /// Where frames come in, and where they leave.
    pub ports: [String; 2],
    #[serde(default = "usual_command")]
    pub shunt: String,
    #[serde(default)]
    pub options: Vec<String>,
    /// Shell commands, run once the router is configured.
    #[serde(default)]
    pub setup: String,
    #[serde(skip)]
    pub home: Home,
}

fn usual_command() -> String {
    "shunt".into()
}

/// The namespace that stands for a machine, if one does.
#[derive(Default)]
pub struct Home(Option<Namespace>);

impl Home {
    pub fn command(&self, program: &str) -> Command {
        self.0.as_ref().map(|home| home.command(program)).unwrap_or_else(|| {
            let mut command = Command::new(program);
            command.process_group(0);
            command
        })
    }
}

impl Testbed {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&fs::read(path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let testbed: Self = toml::from_str(&shunt_p4::text::decode(bytes))
            .map_err(|error| anyhow!("{}", error.to_string().trim_end()))?;
        let Self { generator: GeneratorSide { ports: [out, back], cores, .. }, router } = &testbed;
        ensure!(
            matches!(cores.len(), 2 | 3) && BTreeSet::from_iter(cores).len() == cores.len(),
            "the generator needs two or three different `cores`"
        );
        ensure!(out != back && router.ports[0] != router.ports[1], "the two `ports` must differ");
        ensure!(
            is_virtual(out) == is_virtual(back),
            "the generator's `ports` must both be PCI addresses, or both virtual devices"
        );
        ensure!(!router.shell.is_empty(), "the router's `shell` is empty");
        Ok(testbed)
    }

    /// The router works on the sender's core, as a veth has it.
    pub fn of_namespaces() -> Result<Self> {
        let &[worker, manager, ..] = cpus::given() else { anyhow::bail!("DPDK needs two cores") };
        let (generator, router) = (Namespace::new()?, Namespace::new()?);
        generator.sysctl("ipv6/conf/default/disable_ipv6", 1)?;
        let far = router.path();
        generator.ip(&format!(
            "link add out up type veth peer in0 netns {far}
             link add back up type veth peer out0 netns {far}"
        ))?;
        // Only then does a veth take frames from XDP.
        generator.run("ethtool", "-K back gro on")?;
        let socket = |(number, port)| format!("net_af_packet{number},iface={port},framecnt=8192");
        Ok(Self {
            generator: GeneratorSide {
                ports: [(0, "out"), (1, "back")].map(socket),
                cores: vec![manager, worker],
                eal: Vec::new(),
                home: Home(Some(generator)),
            },
            router: RouterSide {
                shell: vec!["env".into()],
                ports: ["in0", "out0"].map(String::from),
                shunt: shunt_path()?.to_string_lossy().into(),
                options: Vec::new(),
                setup: String::new(),
                home: Home(Some(router)),
            },
        })
    }
}

fn is_virtual(port: &str) -> bool {
    port.starts_with("net_")
}

impl GeneratorSide {
    /// DPDK takes no port but these two, and opens no socket of its own.
    pub fn eal_arguments(&self) -> Vec<String> {
        let cores = Vec::from_iter(self.cores.iter().map(usize::to_string));
        let (list, is_virtual) = (cores.join(","), is_virtual(&self.ports[0]));
        let mut words =
            vec!["-l", &list, "--main-lcore", &cores[0], "--no-shconf", "--no-telemetry"];
        if is_virtual {
            words.extend(["--no-pci", "--no-huge", "-m", MEGABYTES_WITHOUT_HUGE_PAGES]);
        }
        for port in &self.ports {
            words.extend([if is_virtual { "--vdev" } else { "-a" }, port]);
        }
        words.into_iter().map(String::from).chain(self.eal.iter().cloned()).collect()
    }

    /// DPDK's numbers for the two ports. It counts PCI devices by their addresses.
    pub fn port_numbers(&self) -> [u16; 2] {
        let [out, back] = self.ports.each_ref().map(|port| {
            let address = port.split(',').next().unwrap_or(port).to_lowercase();
            if address.matches(':').count() == 1 { format!("0000:{address}") } else { address }
        });
        if is_virtual(&out) || out < back { [0, 1] } else { [1, 0] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../pktgen/testbed.toml");

    #[test]
    fn reads_the_example_however_it_was_saved() -> Result<()> {
        let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
        let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [EXAMPLE.as_bytes(), windows.as_bytes(), &wide] {
            let Testbed { generator, router } = Testbed::parse(bytes)?;
            let words = generator.eal_arguments().join(" ");
            assert!(words.ends_with("-a 0000:03:00.0 -a 0000:03:00.1"), "{words}");
            assert_eq!(router.setup.lines().count(), 1);
        }
        Ok(())
    }

    #[test]
    fn ports_are_numbered_by_their_addresses() -> Result<()> {
        for (first, numbers) in [("03:00.0", [0, 1]), ("0A:00.0,key=1", [1, 0])] {
            let testbed = Testbed::parse(EXAMPLE.replace("0000:03:00.0", first).as_bytes())?;
            assert_eq!(testbed.generator.port_numbers(), numbers);
        }
        Ok(())
    }

    #[test]
    fn names_a_mistake() {
        for (right, wrong, named) in [
            ("cores", "core", "unknown field `core`"),
            ("[1, 2, 3]", "[1, 1]", "different `cores`"),
            ("0000:03:00.0", "0000:03:00.1", "must differ"),
            ("0000:03:00.0", "net_tap0", "both"),
        ] {
            let error = Testbed::parse(EXAMPLE.replace(right, wrong).as_bytes()).err();
            assert!(error.is_some_and(|error| error.to_string().contains(named)), "{named}");
        }
    }
}
