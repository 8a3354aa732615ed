//! The ways to forward that are compared.

use std::cell::Cell;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::connections::Connections;
use crate::forward::{Case, Scenario};
use crate::instance::{Daemon, is_on_path, shunt};
use crate::namespace::Namespace;
use crate::paths::{Paths, require_fast};
use crate::rig::Rig;

/// Under a long list of rules Linux needs tens of milliseconds for one batch of frames.
const LONG_LIST: u32 = 2000;
const MIN_SLOW_TURN: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Hook {
    Xdp,
    Tc,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Offload {
    Off,
    Emulated,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// With iptables, where there are rules.
    Linux,
    /// Linux with an nftables set in place of the list.
    Sets,
    Flowtable,
    XdpForward,
    Shunt {
        hook: Hook,
        offload: Offload,
        monitors: bool,
    },
    Ceiling,
}

impl Kind {
    /// The one that the targets are for.
    pub const SHUNT: Self = Self::Shunt { hook: Hook::Xdp, offload: Offload::Off, monitors: true };

    /// What this machine lacks for it.
    pub fn missing(self) -> Result<Option<&'static str>> {
        Ok(match self {
            Self::XdpForward => (!is_on_path("xdp-forward")).then_some("it is not on PATH"),
            Self::Flowtable => {
                let script = "table inet t { flowtable f { hook ingress priority 0; }; }";
                Namespace::new()?.feed("nft", "-f -", script).err().map(|_| "this kernel has none")
            }
            _ => None,
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&match *self {
            Self::Linux => "Linux".into(),
            Self::Sets => "nftables set".into(),
            Self::Flowtable => "nftables flowtable".into(),
            Self::XdpForward => "xdp-forward".into(),
            Self::Shunt { hook, offload, monitors } => {
                let traits = [
                    (hook == Hook::Tc, ", TC"),
                    (offload == Offload::Emulated, ", emulated NIC"),
                    (!monitors, ", no monitor"),
                ];
                traits.iter().filter(|one| one.0).fold("shunt".to_owned(), |name, one| name + one.1)
            }
            Self::Ceiling => "bare redirect".into(),
        })
    }
}

/// Each has a router of its own, so that they can take turns without being set up again.
pub struct Contender {
    pub kind: Kind,
    pub case: Case,
    daemons: Vec<Daemon>,
    far_node: Option<Namespace>,
    connections: Option<Connections>,
    /// What went which way before the first turn.
    before: Paths,
    /// About how many packets the turns have had.
    packets: Cell<f64>,
    pub rig: Rig,
}

impl Contender {
    pub fn new(kind: Kind, case: Case) -> Result<Self> {
        Self::set_up(kind, case).with_context(|| format!("cannot set up {kind} for: {case}"))
    }

    fn set_up(kind: Kind, case: Case) -> Result<Self> {
        let mut rig = Rig::without_routes(case.cores)?;
        let (mut far_node, mut connections) = (None, None);
        if kind == Kind::Ceiling {
            rig.bypass_routing()?;
        } else {
            far_node = case.build(&mut rig)?;
            case.load_rules(&rig.router, kind)?;
            let translates = case.scenario == Scenario::Nat;
            if translates || kind == Kind::Flowtable {
                connections = Some(Connections::open(&rig, &case.traffic(), translates)?);
            }
        }
        let (daemons, before, packets) = Default::default();
        let mut new = Self { kind, case, daemons, far_node, connections, before, packets, rig };
        match kind {
            Kind::XdpForward => drop(new.rig.router.run("xdp-forward", "load in0 out0")?),
            Kind::Shunt { hook, offload, monitors } => new.start_shunt(hook, offload, monitors)?,
            _ => {}
        }
        Ok(new)
    }

    fn start_shunt(&mut self, hook: Hook, offload: Offload, monitors: bool) -> Result<()> {
        let config = tempfile::NamedTempFile::new()?;
        fs::write(&config, if monitors { "" } else { "[monitor]\nenabled = false\n" })?;
        let [hook, offload] =
            [format!("{hook:?}"), format!("{offload:?}")].map(|word| word.to_lowercase());
        let options =
            ["--hook", &hook, "--offload", &offload, "--config", &config.path().to_string_lossy()];
        self.daemons =
            self.nodes().map(|node| Daemon::with(node, &options)).collect::<Result<_>>()?;
        // A bridge learns its sender from the first frames, and TCP is handed over after some.
        self.rig.measure(&self.case.traffic(), Duration::ZERO)?;
        self.nodes().try_for_each(|node| shunt(node, "sync").map(drop))?;
        self.before = Paths::of_all(self.nodes())?;
        Ok(())
    }

    fn nodes(&self) -> impl Iterator<Item = &Namespace> {
        self.far_node.iter().chain([&self.rig.router])
    }

    /// Takes a turn, and returns its packets a second.
    pub fn rate(&self, turn: Duration) -> Result<f64> {
        let is_slow = self.kind == Kind::Linux && self.case.rules >= LONG_LIST;
        let turn = if is_slow { turn.max(MIN_SLOW_TURN) } else { turn };
        let rate = self.rig.measure(&self.case.traffic(), turn).and_then(|rate| {
            self.connections.iter().try_for_each(|connections| connections.check(&self.rig))?;
            Ok(rate)
        });
        let rate = rate.with_context(|| format!("{}: {}", self.case, self.kind))?;
        self.packets.set(self.packets.get() + rate * turn.as_secs_f64());
        Ok(rate)
    }

    /// The share of its packets that passed Linux's forwarding by, if it is meant to do that.
    pub fn fast_share(&self) -> Result<Option<f64>> {
        Ok(match self.kind {
            Kind::Shunt { .. } => {
                Some(Paths::of_all(self.nodes())?.since(self.before).fast_share())
            }
            Kind::Flowtable | Kind::XdpForward => {
                let opening = if self.connections.is_some() { 3 * self.case.flows } else { 0 };
                let slow =
                    self.rig.router.forwarded(self.case.family)?.saturating_sub(opening.into());
                Some((1.0 - slow as f64 / self.packets.get()).max(0.0))
            }
            _ => None,
        })
    }

    pub fn check_paths(&self) -> Result<()> {
        require_fast(self.fast_share()?.unwrap_or(1.0)).with_context(|| self.kind.to_string())
    }
}
