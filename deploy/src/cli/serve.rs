//! The arguments of `shunt serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;

use super::Format;

#[derive(Args)]
pub struct Serve {
    /// The folder whose files are served
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// The interface by which clients come
    #[arg(long, value_name = "IFACE")]
    pub dev: String,
    /// An address of this host; 0.0.0.0 and [::] stand for those that IFACE has now. May be repeated
    #[arg(long, value_name = "ADDR:PORT", required = true, value_parser = address)]
    pub listen: Vec<SocketAddr>,
    /// Drop all other traffic to those addresses, ping and ssh too
    #[arg(long)]
    pub filter: bool,
    /// Never sleep: less latency, for a whole core on each queue
    #[arg(long)]
    pub busy_poll: bool,
    /// Serve every client, whatever the firewall's input rules say
    #[arg(long)]
    pub skip_firewall: bool,
    #[command(flatten)]
    pub format: Format,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse()
        .map_err(|_| "expected an address and a port, as in 192.0.2.1:80 or [2001:db8::1]:80")
}
