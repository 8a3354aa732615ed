use anyhow::Result;
use serde::Serialize;
use shunt_host::{InterfaceStatus, Status};

use crate::cli::Format;
use crate::control::Overview;
use crate::output::{grouped, report, table};
use crate::shadow;

#[derive(Serialize)]
struct Standing {
    #[serde(flatten)]
    status: Status,
    shadow: Option<shadow::Report>,
}

pub fn status(format: Format) -> Result<()> {
    let Overview { status, shadow, .. } = super::overview(false)?;
    report(format, &Standing { status, shadow }, |Standing { status, shadow }| {
        shadow.as_ref().map_or_else(|| describe(status), shadow::Report::describe)
    })
}

fn describe(status: &Status) -> Vec<String> {
    let mut interfaces =
        vec![["interface", "hook", "offload", "fast", "dropped", "slow", ""].map(String::from)];
    interfaces.extend(status.interfaces.iter().map(interface_row));

    let counters = &status.counters;
    let classes = [
        ("all", counters.all),
        ("TCP", counters.tcp),
        ("UDP", counters.udp),
        ("ICMP", counters.icmp),
    ];
    let mut traffic = vec![["traffic", "packets", "bytes"].map(String::from)];
    traffic.extend(
        classes.map(|(name, count)| [name.into(), grouped(count.packets), grouped(count.bytes)]),
    );

    let mut lines = table("", &[3, 4, 5], &interfaces);
    lines.push(String::new());
    lines.extend(table("", &[1, 2], &traffic));
    lines.extend([String::new(), format!("about {} flows", grouped(status.flows))]);
    lines
}

fn interface_row(interface: &InterfaceStatus) -> [String; 7] {
    let name = interface.name.clone();
    let Some((hook, offload)) = interface.hook.zip(interface.offload) else {
        let why = interface.left_to_linux.as_ref().map(ToString::to_string).unwrap_or_default();
        return [name, "-".into(), "-".into(), "-".into(), "-".into(), "-".into(), why];
    };
    let mut reasons = Vec::from_iter(&interface.slow_by_reason);
    reasons.sort_by_key(|&(_, &packets)| std::cmp::Reverse(packets));
    let mut reasons: Vec<_> =
        reasons.iter().map(|(reason, n)| format!("{reason} {}", grouped(**n))).collect();
    reasons
        .extend((interface.consumed > 0).then(|| {
            format!("({} of the fast ended in the monitor)", grouped(interface.consumed))
        }));
    reasons.extend(
        (interface.served > 0)
            .then(|| format!("({} of the fast went to AF_XDP)", grouped(interface.served))),
    );
    let (fast, slow) = (grouped(interface.fast), grouped(interface.slow));
    [
        name,
        hook.to_string(),
        offload.to_string(),
        fast,
        grouped(interface.dropped),
        slow,
        reasons.join("; "),
    ]
}
