//! The command line.

pub mod monitor;
pub mod run;
pub mod serve;
pub mod stage;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use clap_complete::Shell;
use shunt_host::placement::Hook;

pub use self::run::Setup;

const RULE_SYNTAX: &str = "\
Commands:
  enable IFACE, disable IFACE    rules apply to what arrives on enabled interfaces
  add RULE                       the targets apply to each packet that matches
  add-stateful RULE              a packet that matches opens a connection
  list, del N, flush
  show tables [verbose], show connections [verbose]
  load FILE, save                replace all rules, all or nothing; print them in that form

A rule is matches and then targets:
  match    [!] FIELD [[== != < <= > >=] VALUE]
  target   accept | drop [PERCENT] | mod FIELD VALUE | add OPTION [VALUE] | strip [!] OPTION
           | strip all | map FIELD VALUE[-VALUE] | shuffle FIELD [LOW-HIGH]
  FIELD    all, in, out, net-proto, ip-saddr, ip6-daddr, udp-dport, tcp-syn, tcp-opt-mss, and so on

Examples:
  shunt rule add tcp-dport 8000 mod tcp-dport 8443
  shunt rule add 'tcp-opt-mss > 1400 mod tcp-opt-mss 1400'
  shunt rule add-stateful ip-saddr 10.1.0.0/16 tcp-syn map ip-saddr 10.9.0.1 shuffle tcp-sport";

/// Makes a Linux router faster with no change to how it is configured.
#[derive(Parser)]
#[command(name = "shunt", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Accelerate this network namespace, in the foreground
    ///
    /// Ctrl-C removes everything. SIGTERM hands all traffic to Linux but leaves the programs
    /// attached, so that a restart resets no NIC.
    Run(run::Run),
    /// Have the daemon read its settings file again; a mistake there changes nothing
    Reload {
        #[command(flatten)]
        format: Format,
    },
    /// Wait until the fast path reflects every change made so far
    Sync {
        #[command(flatten)]
        format: Format,
    },
    /// Show the stages, where each would run and why; changes nothing
    Plan {
        #[command(flatten)]
        setup: Setup,
        #[command(flatten)]
        format: Format,
    },
    /// Show each interface's hook and packets, and the traffic counters
    Status {
        #[command(flatten)]
        format: Format,
    },
    /// Watch rates, reasons, top talkers and alerts in the terminal
    Top,
    /// Print the metrics for Prometheus
    Metrics,
    /// Show or save the packets of the fast path, which tcpdump does not see
    Capture(Capture),
    /// Count flows across machines
    #[command(subcommand)]
    Sketch(Sketch),
    /// List the firewall's rules with their counters: the kernel's and the fast path's, added
    Counters {
        #[command(flatten)]
        format: Format,
    },
    /// Say why traffic is not accelerated, or follow one packet through the real programs
    #[command(after_help = crate::packet::SYNTAX)]
    Explain {
        /// For example: iif eth0 from 192.0.2.1 to 198.51.100.1 dport 443
        packet: Vec<String>,
        /// The hook to assume when no daemon runs
        #[arg(long, default_value_t, value_parser = choice::<Hook>(Hook::WORDS))]
        hook: Hook,
        #[command(flatten)]
        format: Format,
    },
    /// Show metrics and alerts as they come; or change policies and applications
    ///
    /// Unless the monitor has settings, the default policies are in force while someone watches.
    Monitor(monitor::Monitor),
    /// Run a capture through the monitor, and print what it would have shown
    Replay(monitor::Replay),
    /// Match and rewrite any header field or TCP option, with or without connection state
    #[command(after_help = RULE_SYNTAX)]
    Rule {
        /// A command, as separate words or as one string
        #[arg(required = true, value_name = "WORD")]
        words: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Add your own processing in P4 or C, on the NIC where it fits
    Stage(stage::Stage),
    /// Serve a folder by HTTP over AF_XDP, with or without a daemon
    ///
    /// It takes only its own port from Linux. Ctrl-C ends it, and prints its counts.
    Serve(serve::Serve),
    /// Stop the daemon if there is one, and remove everything
    Stop {
        #[command(flatten)]
        format: Format,
    },
    /// Check what this kernel and its interfaces allow
    Doctor {
        #[command(flatten)]
        format: Format,
    },
    /// A short tour in network namespaces of its own: the plan, the speed-up, a new route, a flood
    Demo,
    /// Print the completions for a shell
    Completions { shell: Shell },
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

#[derive(Args)]
pub struct Capture {
    /// For example: tcp host 192.0.2.1 port 443; also from, to, sport, dport, proto, ipv4, ipv6
    pub filter: Vec<String>,
    /// Write pcapng to this file; - is standard output
    #[arg(short, long, value_name = "FILE", conflicts_with = "json")]
    pub write: Option<PathBuf>,
    /// End after so many packets
    #[arg(short, long, value_name = "N")]
    pub count: Option<usize>,
    /// Also take the packets that go to Linux, each with its reason
    #[arg(long)]
    pub slow: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum Sketch {
    /// Print the daemon's sketch of all flows since its start, as JSON
    Export {
        #[arg(long, hide = true)]
        json: bool,
    },
    /// Count the flows that any of these sketches has; --json prints a sketch again
    Merge {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Wrong usage that only shows after the arguments have been parsed.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

fn choice<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = String> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse())
}
