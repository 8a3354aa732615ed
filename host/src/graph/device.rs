//! What about a link itself keeps its traffic with Linux.

use shunt_nic::Profile;

use super::{Obstacle, netfilter, stack};
use crate::firewall::Filter;
use crate::in_shell;
use crate::placement::Hook;
use crate::snapshot::{Layer, Link, Qdisc};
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

/// Those that hold every frame that enters. `hook` is that of a program on this very link.
pub fn entry_obstacles(snapshot: &Snapshot, link: &Link, hook: Option<Hook>) -> Vec<Obstacle> {
    let held = |detail: String| Obstacle::new(Reason::IngressDevice, detail);
    if let Some(detail) = unsupported_type(link) {
        return vec![held(detail)];
    }
    let mut found = Vec::from_iter(stack::obstacle(snapshot, link, Reason::IngressDevice));
    found.extend(stack::membership_obstacle(snapshot, link, Reason::IngressDevice));
    if link.master.is_none() && link.has_upper_device {
        found.push(held("a macvlan or other stacked device takes its frames first".into()));
    }
    if !link.up && !link.could_run_tc() {
        found.push(held("it is down".into()));
    }
    if let Some(program) = link.xdp.as_ref().filter(|_| hook.is_none()) {
        found.push(held(format!("the program {:?} is on its XDP hook", program.name)));
    }
    if hook == Some(Hook::Xdp) {
        found.extend(hidden_tags(snapshot, link));
    }
    if hook != Some(Hook::Tc) && link.tc.foreign().next().is_some() {
        found.push(Obstacle::new(Reason::TcFilter, "it has a tc filter or tcx program on ingress"));
    } else if hook == Some(Hook::Tc) && link.tc.overtakes() {
        found
            .push(Obstacle::new(Reason::TcFilter, "a tc filter or tcx program runs after shunt's"));
    }
    found
}

/// A NIC can take a tag out before XDP, which then takes the frame for untagged.
pub fn hidden_tags(snapshot: &Snapshot, link: &Link) -> Option<Obstacle> {
    let (detail, first) = match link.is_veth() {
        _ if link.driver.vlan_stripping.is_empty() => return None,
        false => ("the NIC strips VLAN tags, so XDP cannot tell VLANs apart", ""),
        true if snapshot.veth_shows_skb || link.member.is_none() => return None,
        true => (
            "on this kernel XDP misses a VLAN tag that its peer keeps aside",
            "at the far end ethtool -K PEER txvlan off, and here ",
        ),
    };
    let switches: String = link.driver.vlan_stripping.iter().map(|f| format!(" {f} off")).collect();
    Some(
        Obstacle::new(Reason::Vlan, detail)
            .remedy(format!("{first}ethtool -K {}{switches}", in_shell(&link.name))),
    )
}

/// Those that hold, beyond [`entry_obstacles`], what IP gets from `link`.
pub fn ingress_obstacles(snapshot: &Snapshot, link: &Link) -> Vec<Obstacle> {
    let mut found = Vec::new();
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

fn is_unusable(link: &Link) -> Option<Obstacle> {
    let state = if link.up { "it has no carrier" } else { "it is down" };
    let detail = unsupported_type(link).or((!link.up || !link.running).then(|| state.into()))?;
    Some(Obstacle::new(Reason::EgressDevice, detail))
}

/// Those that hold what is routed to `link`, on either hook.
pub fn egress_obstacles(snapshot: &Snapshot, link: &Link) -> Vec<Obstacle> {
    let held = |detail: String| Obstacle::new(Reason::EgressDevice, detail);
    if let Some(obstacle) = is_unusable(link) {
        return vec![obstacle];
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
            in_shell(&link.name)
        );
        found.push(Obstacle::new(Reason::SpecialRoute, detail).only(Family::Ipv4).remedy(remedy));
    }
    found
}

/// A qdisc that the operator added, or that may shape.
fn shaper(link: &Link) -> Option<&Qdisc> {
    link.tc
        .qdiscs
        .iter()
        .find(|qdisc| !qdisc.is_default || !PLAIN_QDISCS.contains(&qdisc.kind.as_str()))
}

pub fn shapes(link: &Link) -> bool {
    shaper(link).is_some() || link.tc.egress_filters
}

/// Those that hold every frame that a program on `hook` would send by `link`, or through it.
pub fn exit_obstacles(
    snapshot: &Snapshot,
    filter: &Filter,
    link: &Link,
    hook: Hook,
) -> Vec<Obstacle> {
    if let Some(obstacle) = is_unusable(link) {
        return vec![obstacle];
    }
    let mut found = Vec::from_iter(stack::obstacle(snapshot, link, Reason::EgressDevice));
    found.extend(stack::membership_obstacle(snapshot, link, Reason::EgressDevice));
    if hook == Hook::Tc {
        if matches!(link.layer, Layer::Vxlan(_)) && snapshot.sysctls.ip_forward_use_pmtu {
            let detail = "it learns path MTUs only from packets that Linux has routed";
            found.push(
                Obstacle::new(Reason::Tunnel, detail)
                    .remedy("sysctl -w net.ipv4.ip_forward_use_pmtu=0"),
            );
        }
        found.extend(link.tc.curious_filter.as_ref().map(|kind| {
            Obstacle::new(
                Reason::TcFilter,
                format!("its {kind} filter may read a packet's route or connection"),
            )
        }));
        found.extend(netfilter::egress_obstacles(filter, link));
        return found;
    }
    found.extend(shaper(link).map(|qdisc| {
        Obstacle::new(Reason::Qdisc, format!("XDP would bypass its {} qdisc", qdisc.kind))
            .remedy("--hook tc")
    }));
    if link.tc.egress_filters {
        found.push(Obstacle::new(Reason::TcFilter, "it has a tc filter or tcx program on egress"));
    }
    found.extend(netfilter::egress_obstacles(filter, link));
    // Last, since the programs waive this one for a packet that leaves where it came in.
    found.extend(match &link.layer {
        Layer::Vxlan(vxlan) => stack::tunnel_obstacle(snapshot, link, vxlan),
        Layer::Other if !link.could_run_xdp() => Some(
            Obstacle::new(Reason::EgressDevice, "XDP cannot send by this kind of interface")
                .remedy("--hook auto"),
        ),
        Layer::Other if !is_redirect_target(link) => Some(not_a_redirect_target(link)),
        _ => None,
    });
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
    (!link.is_known()).then(|| match &link.kind {
        Some(kind) => format!("{kind} interfaces are left to Linux"),
        None => "it is not Ethernet".into(),
    })
}

fn membership(snapshot: &Snapshot, link: &Link) -> Option<String> {
    let master = link.master?;
    let master = snapshot.link(master);
    Some(format!("it is a member of {}", master.map_or("another device", |master| &master.name)))
}
