//! Netfilter's say in forwarding. Every hook on the way must be known to leave packets alone.

use super::Obstacle;
use crate::snapshot::{Chain, Firewall, HookPoint};
use crate::{Family, Reason};

/// Hook functions that do nothing beyond what the chains show.
const HARMLESS: [&str; 15] = [
    "nft_do_chain_ipv4",
    "nft_do_chain_ipv6",
    "nft_do_chain_inet",
    "ipt_do_table",
    "ip6t_do_table",
    "iptable_mangle_hook",
    "ip6table_mangle_hook",
    // These act only on tracked connections, and tracking has hooks of its own.
    "nf_nat_ipv4_pre_routing",
    "nf_nat_ipv4_out",
    "nf_nat_ipv6_in",
    "nf_nat_ipv6_out",
    // br_netfilter's, for packets that come from a bridge.
    "ip_sabotage_in",
    // These act on labels, which a forwarded packet gets only from rules, IP options or IPsec.
    "selinux_ip_forward",
    "selinux_ip_postroute",
    "apparmor_ip_postroute",
];

const TRACKING: [&str; 4] = ["conntrack", "confirm", "defrag", "_helper"];

pub fn obstacles(firewall: &Firewall) -> Vec<Obstacle> {
    let of_devices = |chain: &&Chain| matches!(chain.point, HookPoint::Ingress | HookPoint::Egress);
    let mut found: Vec<_> =
        firewall.chains.iter().filter(|c| !of_devices(c)).map(of_chain).collect();
    for family in Family::ALL {
        for (point, function) in &firewall.hooks[family] {
            let obstacle = of_hook(*point, function).map(|obstacle| obstacle.only(family));
            found.extend(obstacle.filter(|obstacle| !found.contains(obstacle)));
        }
    }
    found
}

/// For a link that has a netfilter hook at `point`. Any active chain there may be the link's.
pub fn device_obstacle(firewall: &Firewall, point: HookPoint) -> Option<Obstacle> {
    firewall.chains.iter().find(|chain| chain.point == point).map(of_chain)
}

fn of_chain(chain: &Chain) -> Obstacle {
    let detail = format!(
        "{} chain {:?} in table {:?}, on the {} hook, {}",
        if chain.legacy { "legacy iptables" } else { "nftables" },
        chain.name,
        chain.table,
        chain.point.name(),
        if chain.has_rules { "has rules" } else { "drops by default" },
    );
    Obstacle::new(Reason::Firewall, detail)
        .only(chain.family)
        .remedy("forwarding is accelerated only while that chain is empty and accepts")
}

fn of_hook(point: HookPoint, function: &str) -> Option<Obstacle> {
    if HARMLESS.contains(&function) {
        None
    } else if function.starts_with("ip_vs_") {
        Some(Obstacle::new(Reason::Ipvs, "IPVS has services, and may rewrite forwarded packets"))
    } else if TRACKING.iter().any(|part| function.contains(part)) {
        let detail = "connection tracking is on, and must see forwarded packets too";
        let remedy = "it ends with the last rule, in any chain, that uses conntrack or NAT";
        Some(Obstacle::new(Reason::Firewall, detail).remedy(remedy))
    } else {
        let detail = format!("the kernel function {function} is on the {} hook", point.name());
        Some(Obstacle::new(Reason::Firewall, detail))
    }
}
