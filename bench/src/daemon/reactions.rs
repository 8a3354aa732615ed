//! The time from a command's return until `shunt sync` returns, on a gateway with 100 rules.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::contender::{Contender, Kind};
use crate::forward::{Case, Scenario};
use crate::instance::shunt;
use crate::report::Figure;
use crate::summary::Summary;
use crate::{interrupt, turns};

const MEDIAN_MILLISECONDS: f64 = 50.0;
const WORST_MILLISECONDS: f64 = 250.0;
/// So that one change's aftermath is not in the next one's time.
const PAUSE: Duration = Duration::from_millis(30);

const SETUP: [&str; 7] = [
    "ipset create blocked hash:ip",
    "iptables -A FORWARD -m set --match-set blocked src -j DROP",
    "nft add table ip own",
    "nft add chain ip own forward { type filter hook forward priority 1 ; }",
    "ip link add br0 up type bridge",
    "ip link add spare up type veth peer spare-peer",
    "ip link set spare-peer up",
];

/// Each with a command, and the one that undoes it.
#[rustfmt::skip]
const CHANGES: [(&str, [&str; 2]); 13] = [
    ("route", ["ip route add 10.9.0.0/24 via 10.0.1.2", "ip route del 10.9.0.0/24"]),
    ("neighbour", ["ip neigh add 10.0.1.9 lladdr 02:00:00:00:01:09 dev out0", "ip neigh del 10.0.1.9 dev out0"]),
    ("address", ["ip address add 10.0.9.1/24 dev in0", "ip address del 10.0.9.1/24 dev in0"]),
    ("policy rule", ["ip rule add from 10.9.0.0/24 table 9", "ip rule del from 10.9.0.0/24"]),
    ("MTU", ["ip link set out0 mtu 1400", "ip link set out0 mtu 1500"]),
    ("sysctl", ["sysctl net.ipv4.conf.in0.rp_filter=2", "sysctl net.ipv4.conf.in0.rp_filter=0"]),
    ("qdisc", ["tc qdisc add dev spare root tbf rate 1gbit burst 1m limit 1m", "tc qdisc del dev spare root"]),
    ("link", ["ip link add new up type veth peer new-peer", "ip link del new"]),
    ("bridge port", ["ip link set spare master br0", "ip link set spare nomaster"]),
    ("iptables rule", ["iptables -A FORWARD -s 10.9.0.9 -j DROP", "iptables -D FORWARD -s 10.9.0.9 -j DROP"]),
    ("nftables rule", ["nft add rule ip own forward tcp dport 23 drop", "nft flush chain ip own forward"]),
    ("NAT rule", ["iptables -t nat -A POSTROUTING -o spare -j MASQUERADE", "iptables -t nat -F"]),
    ("ipset entry", ["ipset add blocked 10.9.0.9", "ipset del blocked 10.9.0.9"]),
];

pub fn measure(rounds: u32) -> Result<Vec<Figure>> {
    let gateway = Contender::new(Kind::SHUNT, Case::of(Scenario::Gateway))?;
    let router = &gateway.rig.router;
    let milliseconds_after = |command: &str| {
        let (program, arguments) = command.split_once(' ').unwrap_or((command, ""));
        interrupt::sleep(PAUSE)?;
        router.run(program, arguments)?;
        let began = Instant::now();
        shunt(router, "sync").map(|_| began.elapsed().as_secs_f64() * 1e3)
    };
    SETUP.into_iter().try_for_each(|command| milliseconds_after(command).map(drop))?;
    let times = turns::alternate(&CHANGES, rounds, |(_, [change, undo])| {
        Ok([milliseconds_after(change)?, milliseconds_after(undo)?])
    })?;
    gateway.rate(PAUSE)?;
    gateway.check_paths()?;

    let costs = CHANGES.iter().zip(times).flat_map(|((name, _), times)| {
        let times = times.into_flattened();
        let worst = times.iter().copied().fold(0.0, f64::max);
        [
            ("median", Summary::of(times).median, MEDIAN_MILLISECONDS),
            ("worst", worst, WORST_MILLISECONDS),
        ]
        .map(|(which, time, most)| {
            super::cost(format!("{name}: {which} reaction"), Some(time), "ms", Some(most))
        })
    });
    Ok(costs.collect())
}
