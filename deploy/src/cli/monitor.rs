//! The arguments of `shunt monitor` and `shunt replay`.

use std::path::PathBuf;

use clap::{Args, Subcommand, value_parser};
use shunt_monitor::Telemetry;
use shunt_monitor::policy::{Condition, Mode, Policy, Selection};

#[derive(Args)]
pub struct Monitor {
    #[command(subcommand)]
    pub action: Option<Action>,
    /// End after this many intervals
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Print JSON; while watching, one line for each interval
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Action {
    /// List the policies and applications, and which of them run
    List,
    /// Show the heaviest lines of an application's table
    Show {
        #[arg(default_value = "accounting")]
        app: String,
        #[arg(long, value_name = "N", default_value_t = 20)]
        top: usize,
    },
    /// Add a policy, or replace the one of that name
    Add {
        name: String,
        /// An application to send the records to; may be repeated, in the order of visits
        #[arg(long = "app", value_name = "APP", required = true, value_delimiter = ',')]
        apps: Vec<String>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Compile your own application, and add a policy of the same name for it
    Attach {
        /// C that includes shunt_app.h
        file: PathBuf,
        /// [default: the file's name, up to its first dot]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Remove a policy
    Remove { name: String },
    /// Start a manual policy
    Start { name: String },
    /// Stop a manual policy
    Stop { name: String },
    /// Replace all of the monitor's settings by the [monitor] section of a TOML file
    Load { file: PathBuf },
}

#[derive(Args)]
pub struct Terms {
    /// Only such records, as in "udp to 192.0.2.0/24 port 53"; may be repeated [default: all]
    #[arg(long, value_name = "SELECTION")]
    select: Vec<Selection>,
    /// Only while this holds, as in "flows > 10k and tcp.packets > 0.8 * packets"
    #[arg(long, value_name = "CONDITION")]
    when: Option<Condition>,
    /// Go on for this long after the condition last held [default: 10]
    #[arg(long, value_name = "SECONDS", requires = "when")]
    hold: Option<f64>,
    /// Only between `shunt monitor start` and `stop`
    #[arg(long, conflicts_with = "when")]
    manual: bool,
}

impl Terms {
    pub fn policy(self, name: String, apps: Vec<String>) -> Policy {
        let Self { select, when, hold, manual } = self;
        Policy { name, select, apps, mode: manual.then_some(Mode::Manual), when, hold }
    }
}

#[derive(Args)]
pub struct Replay {
    /// pcap or pcapng, perhaps compressed with gzip; - for standard input
    pub file: PathBuf,
    /// A TOML file with a [monitor] section [default: the default policies]
    #[arg(long, alias = "policy", value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub telemetry: TelemetryFlag,
    /// Also draw the metrics, with triggers and alerts, into this file
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// At the end, show the heaviest lines of this application's table
    #[arg(long, value_name = "APP")]
    pub show: Option<String>,
    /// Print one line of JSON for each interval
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct TelemetryFlag {
    /// Take datagrams for UDP port 42742, or those selected, for a switch's records
    #[arg(long, value_name = "SELECTION", num_args = 0..=1, require_equals = true, default_missing_value = "udp")]
    pub telemetry: Option<Telemetry>,
}
