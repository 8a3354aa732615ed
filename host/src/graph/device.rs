//! What about a link itself keeps its traffic with Linux.

use shunt_nic::Profile;

use super::{Obstacle, netfilter};
use crate::firewall::Filter;
use crate::snapshot::Link;
use crate::{Family, Reason, Snapshot};

/// What the kernel may set up by itself. None of these shapes.
const PLAIN_QDISCS: [&str; 11] = [
    "noop",
    "noqueue",
    "mq",
    "pfifo_fast",
    "pfifo",
    "bfifo",
    "fq_codel",
    "fq",
    "codel",
    "sfq",
    "fq_pie",
];

/// For kernels that do not report XDP features: drivers that, with a program attached, both
/// redirect and transmit redirected frames.
const REDIRECTING_DRIVERS: [&str; 12] = [
    "bnxt_en",
    "ena",
    "i40e",
    "ice",
    "igb",
    "igc",
    "ixgbe",
    "mlx5_core",
    "mvneta",
    "mvpp2",
    "sfc",
    "virtio_net",
];

pub fn ingress_obstacles(snapshot: &Snapshot, link: &Link) -> Vec<Obstacle> {
    let held = |detail: String| Obstacle::new(Reason::IngressDevice, detail);
    if let Some(detail) = unsupported_type(link) {
        return vec![held(detail)];
    }
    let mut found = Vec::from_iter(membership(snapshot, link).map(held));
    if link.master.is_none() && link.has_upper_device {
        found.push(held("a macvlan or other stacked device takes its frames first".into()));
    }
    // On a veth the program itself finds the tag.
    if !link.is_veth() && !link.driver.vlan_stripping.is_empty() {
        let switches: String =
            link.driver.vlan_stripping.iter().map(|f| format!(" {f} off")).collect();
        found.push(
            Obstacle::new(Reason::Vlan, "the NIC strips VLAN tags, so XDP cannot tell VLANs apart")
                .remedy(format!("ethtool -K {}{switches}", link.name)),
        );
    }
    if link.tc.ingress_filters {
        found.push(Obstacle::new(Reason::TcFilter, "it has a tc filter or tcx program on ingress"));
    }
    // Only the crossing into another namespace clears a packet's mark.
    if link.peer.is_some_and(|peer| peer.same_namespace) {
        found.extend(snapshot.rules.iter().filter(|rule| rule.matches_mark).map(|rule| {
            let detail =
                format!("rule {} matches a mark, which its peer can pass on", rule.priority);
            Obstacle::new(Reason::PolicyRule, detail).only(rule.family)
        }));
    }
    found
}

pub fn egress_obstacles(snapshot: &Snapshot, filter: &Filter, link: &Link) -> Vec<Obstacle> {
    let held = |detail: String| Obstacle::new(Reason::EgressDevice, detail);
    if let Some(detail) = unsupported_type(link) {
        return vec![held(detail)];
    }
    if !link.up || !link.running {
        return vec![held(if link.up { "it has no carrier" } else { "it is down" }.into())];
    }
    let mut found = Vec::from_iter(membership(snapshot, link).map(held));
    if !link.uses_arp {
        found.push(held("ARP is off".into()));
    }
    for family in Family::ALL.into_iter().filter(|&family| link.conf[family].is_none()) {
        found.push(held("it is disabled".into()).only(family));
    }
    if snapshot.redirected_links.contains(&link.ifindex) {
        let detail = "it accepts ICMP redirects, and one has arrived that may still hold";
        let remedy = format!(
            "sysctl -w net/ipv4/conf/{{all,{}}}/accept_redirects=0, and wait five minutes",
            link.name
        );
        found.push(Obstacle::new(Reason::SpecialRoute, detail).only(Family::Ipv4).remedy(remedy));
    }
    let mut qdiscs = link.tc.qdiscs.iter();
    if let Some(qdisc) = qdiscs.find(|q| !q.is_default || !PLAIN_QDISCS.contains(&q.kind.as_str()))
    {
        found.push(Obstacle::new(
            Reason::Qdisc,
            format!("XDP would bypass its {} qdisc", qdisc.kind),
        ));
    }
    if link.tc.egress_filters {
        found.push(Obstacle::new(Reason::TcFilter, "it has a tc filter or tcx program on egress"));
    }
    found.extend(netfilter::egress_obstacles(filter, link));
    // Last, since the programs waive this one for a packet that leaves where it came in.
    if !is_redirect_target(link) {
        found.push(not_a_redirect_target(link));
    }
    found
}

pub fn redirects(link: &Link) -> bool {
    let advertised = match link.driver.xdp {
        Some(features) => features.redirects,
        None => link.is_veth() || REDIRECTING_DRIVERS.contains(&link.driver.name.as_str()),
    };
    advertised && Profile::of_driver(&link.driver.name).is_none_or(|nic| nic.host_redirects)
}

/// A veth hands even `XDP_TX` frames to its far end as redirects.
pub fn transmits(link: &Link) -> bool {
    !link.is_veth() || is_redirect_target(link)
}

fn is_redirect_target(link: &Link) -> bool {
    match link.driver.xdp {
        Some(features) => features.redirect_target,
        None if link.is_veth() => link.peer.is_some_and(|peer| peer.runs_xdp),
        None => redirects(link) && link.runs_shunt(),
    }
}

fn not_a_redirect_target(link: &Link) -> Obstacle {
    let (detail, remedy) = match (link.is_veth(), link.driver.xdp) {
        (true, Some(_)) => (
            "its far end would lose XDP frames",
            "at the far end, once it is up: ethtool -K PEER gro on",
        ),
        (true, None) => {
            ("its far end may lose XDP frames", "attach any XDP program at the far end")
        }
        (false, _) => (
            "its driver does not send redirected frames",
            "many drivers do once shunt runs on that interface too",
        ),
    };
    Obstacle::new(Reason::EgressNoXdp, detail).remedy(remedy)
}

fn unsupported_type(link: &Link) -> Option<String> {
    (!link.could_run_xdp()).then(|| match &link.kind {
        Some(kind) => format!("{kind} interfaces are left to Linux"),
        None => "it is not Ethernet".into(),
    })
}

fn membership(snapshot: &Snapshot, link: &Link) -> Option<String> {
    let master = link.master?;
    let master = snapshot.links.iter().find(|other| other.ifindex == master);
    Some(format!("it is a member of {}", master.map_or("another device", |master| &master.name)))
}
