//! The commands that report, or that talk to the daemon.

mod capture;
mod counters;
mod doctor;
mod explain;
mod intervals;
mod manual;
mod monitor;
mod pcapng;
mod plan;
mod replay;
mod rule;
mod serve;
mod sketch;
mod stage;
mod status;
mod stop;
mod top;

use anyhow::{Result, bail};
use shunt_host::Error;

pub use capture::capture;
pub use counters::counters;
pub use doctor::doctor;
pub use explain::explain;
pub use manual::{completions, man_pages};
pub use monitor::monitor;
pub use plan::plan;
pub use replay::replay;
pub use rule::rule;
pub use serve::serve;
pub use sketch::sketch;
pub use stage::stage;
pub use status::status;
pub use stop::stop;
pub use top::top;

use crate::cli::Format;
use crate::control::{Client, Overview, Request};
use crate::output::{print, report};

pub fn sync(format: Format) -> Result<()> {
    daemon()?.call::<()>(Request::Sync)?;
    report(format, &serde_json::json!({ "synced": true }), |_| Vec::new())
}

pub fn reload(format: Format) -> Result<()> {
    daemon()?.call::<()>(Request::Reload)?;
    report(format, &serde_json::json!({ "reloaded": true }), |_| Vec::new())
}

pub fn metrics() -> Result<()> {
    print(&crate::metrics::text(&overview(false)?))
}

fn daemon() -> Result<Client> {
    if let Some(client) = Client::connect()? {
        return Ok(client);
    }
    let problem = "no shunt daemon is running in this network namespace";
    match shunt_host::leftovers().unwrap_or_default().as_slice() {
        [] => bail!(Error::remediable(problem, "shunt run")),
        names => bail!(Error::remediable(
            format!(
                "{problem}; its programs are still on {}, and once their lease has ended pass to \
                 Linux all that no middlebox rule or custom stage drops",
                names.join(", ")
            ),
            "shunt run to take them over, or shunt stop to remove them",
        )),
    }
}

fn overview(watches: bool) -> Result<Overview> {
    daemon()?.call(Request::Overview { watches })
}
