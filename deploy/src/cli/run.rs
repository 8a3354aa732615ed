//! The arguments of `run` and `plan`, and the settings that they make with the file.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use shunt_host::Options;
use shunt_host::placement::{Hook, Offload};
use shunt_nic::{PROFILES, Profile};

use super::{choice, monitor};
use crate::config::Config;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    setup: Setup,
    /// Attach nothing: report what would be accelerated, and any packet that Linux treats otherwise
    #[arg(long)]
    shadow: bool,
    /// Serve Prometheus metrics and health probes by HTTP [without a value: 127.0.0.1:9748]
    #[arg(long, value_name = "ADDRESS:PORT", num_args = 0..=1, require_equals = true, default_missing_value = "127.0.0.1:9748")]
    metrics: Option<SocketAddr>,
}

pub struct Settings {
    pub options: Options,
    pub shadow: bool,
    pub metrics: Option<SocketAddr>,
}

impl Run {
    pub fn settings(&self) -> Result<Settings> {
        let file = self.setup.file()?;
        let (shadow, metrics) = (self.shadow || file.shadow, self.metrics.or(file.metrics));
        let options = self.setup.options_from(file)?;
        if !shadow {
            return Ok(Settings { options, shadow, metrics });
        }
        // Without what Linux has no twin of.
        let Options { interfaces, offload, hook, nic, .. } = options;
        let options =
            Options { interfaces, offload, hook, nic, is_rehearsal: true, ..Default::default() };
        Ok(Settings { options, shadow, metrics })
    }

    /// Fails if they would not even give a plan.
    pub fn checked_settings(&self) -> Result<Settings> {
        let settings = self.settings()?;
        shunt_host::plan(&settings.options)?;
        Ok(settings)
    }
}

#[derive(Args)]
pub struct Setup {
    /// The interfaces to take packets from [default: all, also those that appear later]
    #[arg(value_name = "IFACE")]
    interfaces: Vec<String>,
    /// Where the NIC stages run [default: auto]
    #[arg(long, value_name = "MODE", value_parser = choice::<Offload>(Offload::WORDS))]
    offload: Option<Offload>,
    /// Let the NIC apply blocklists and a server's filter; a removed entry lingers there until the daemon acts
    #[arg(long)]
    offload_drops: bool,
    /// Where to attach; auto takes XDP where that is faster, and otherwise TC [default: auto]
    #[arg(long, value_parser = choice::<Hook>(Hook::WORDS))]
    hook: Option<Hook>,
    /// Treat every port as one of this SmartNIC; `run` takes it only with --offload emulated
    #[arg(long, value_name = "PROFILE", value_parser = profile())]
    nic: Option<&'static Profile>,
    /// Monitor what this interface receives, and forward none of it; may be repeated
    #[arg(long, value_name = "IFACE")]
    mirror: Vec<String>,
    #[command(flatten)]
    telemetry: monitor::TelemetryFlag,
    /// A TOML file with these settings; the command line overrides it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Setup {
    pub fn options(&self) -> Result<Options> {
        self.options_from(self.file()?)
    }

    fn file(&self) -> Result<Config> {
        Ok(self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default())
    }

    fn options_from(&self, file: Config) -> Result<Options> {
        let stages = self.config.as_deref().map(|path| file.compile_stages(path)).transpose()?;
        let mut monitor = file.monitor;
        if !self.mirror.is_empty() {
            monitor.get_or_insert_default().mirror.clone_from(&self.mirror);
        }
        if let Some(telemetry) = &self.telemetry.telemetry {
            monitor.get_or_insert_default().telemetry = telemetry.clone();
        }
        Ok(Options {
            monitor,
            hash_key: file.hash_key,
            middlebox: file.middlebox,
            stages: stages.unwrap_or_default(),
            interfaces: if self.interfaces.is_empty() {
                file.interfaces
            } else {
                self.interfaces.clone()
            },
            offload: self.offload.unwrap_or(file.offload),
            offload_drops: self.offload_drops || file.offload_drops,
            hook: self.hook.unwrap_or(file.hook),
            nic: self.nic,
            ..Default::default()
        }
        .with_kept_state()?)
    }
}

fn profile() -> impl TypedValueParser<Value = &'static Profile> {
    PossibleValuesParser::new(PROFILES.map(|profile| profile.name))
        .try_map(|name| Profile::named(&name).ok_or("no such profile"))
}
