//! Configurations that the end-to-end tests cannot make on a veth.

use super::*;
use crate::snapshot::{Conf, Driver, Hook, HookPoint, Qdisc, Rule, XdpFeatures, XdpProgram};

/// A router with one physical port, which nothing keeps from being accelerated.
pub(crate) fn router() -> Snapshot {
    let conf = Conf { forwarding: true, mtu: 1500, ..Default::default() };
    let xdp =
        Some(XdpFeatures { native: true, redirects: true, redirect_target: true, offloads: false });
    let mut snapshot = Snapshot::default();
    snapshot.sysctls.all = PerFamily::from_fn(|_| conf);
    snapshot.links.push(Link {
        ifindex: 2,
        name: "eth0".into(),
        mac: Some([2, 0, 0, 0, 0, 1]),
        mtu: 1500,
        up: true,
        running: true,
        uses_arp: true,
        conf: PerFamily::from_fn(|_| Some(conf)),
        driver: Driver { name: "ixgbe".into(), xdp, ..Default::default() },
        ..Default::default()
    });
    snapshot
}

fn with_xdp(snapshot: &Snapshot) -> Graph {
    Graph::rebuild(snapshot, None, &Wishes { hook: super::Hook::Xdp, ..Default::default() })
}

/// IPv4's ingress and egress hold after `change`.
fn holds(change: impl FnOnce(&mut Snapshot)) -> (Option<Reason>, Option<Reason>) {
    let mut snapshot = router();
    change(&mut snapshot);
    let graph = with_xdp(&snapshot);
    let port = &graph.ports[0];
    let reason = |obstacle: Option<&Obstacle>| obstacle.map(|obstacle| obstacle.reason);
    (
        reason(graph.ingress_hold(port, Family::Ipv4)),
        reason(port.egress_hold(super::Hook::Xdp, Family::Ipv4)),
    )
}

#[test]
fn a_plain_router_has_no_obstacle() {
    assert_eq!(holds(|_| ()), (None, None));
}

#[test]
fn a_nic_that_strips_tags_is_held_with_the_line_that_frees_it() {
    let mut snapshot = router();
    snapshot.links[0].driver.vlan_stripping = vec!["rx-vlan-hw-parse".into()];
    let obstacle = with_xdp(&snapshot).ports[0].ingress[0].clone();
    assert_eq!(obstacle.reason, Reason::Vlan);
    assert_eq!(obstacle.remedy.as_deref(), Some("ethtool -K eth0 rx-vlan-hw-parse off"));
}

#[test]
fn only_known_hook_functions_are_passed_by() {
    for (function, expected) in [
        ("nf_confirm", None),
        ("nft_do_chain_ipv4", Some(Reason::CatchingUp)),
        ("ip_vs_out_hook", Some(Reason::Ipvs)),
        ("ipv4_conntrack_defrag", None),
        ("nf_hook_run_bpf", Some(Reason::Firewall)),
        ("some_vendor_module", Some(Reason::Firewall)),
    ] {
        let hook = Hook {
            point: HookPoint::Forward,
            function: function.into(),
            priority: 0,
            handles: None,
        };
        let hooked = |s: &mut Snapshot| s.firewall.hooks.ipv4.push(hook);
        assert_eq!(holds(hooked).0, expected, "{function}");
    }
}

#[test]
fn only_a_default_qdisc_that_does_not_shape_is_bypassed() {
    for (kind, is_default, expected) in [
        ("fq_codel", true, None),
        ("mq", true, None),
        ("fq_codel", false, Some(Reason::Qdisc)),
        ("cake", true, Some(Reason::Qdisc)),
    ] {
        let queued =
            |s: &mut Snapshot| s.links[0].tc.qdiscs.push(Qdisc { kind: kind.into(), is_default });
        assert_eq!(holds(queued).1, expected, "{kind}");
    }
}

#[test]
fn a_rule_from_a_later_kernel_holds_its_family() {
    let rule = |family| Rule {
        family,
        priority: 5,
        matches_ports: false,
        matches_mark: false,
        suppresses: false,
        matches_source: false,
        tells_lookups_apart: true,
        unknown_attribute: Some(99),
    };
    assert_eq!(holds(|s| s.rules.push(rule(Family::Ipv4))).0, Some(Reason::PolicyRule));
    assert_eq!(holds(|s| s.rules.push(rule(Family::Ipv6))).0, None);
}

#[test]
fn without_reported_features_a_target_needs_a_known_driver_and_our_program() {
    for (driver, attached, expected) in [
        ("ixgbe", true, None),
        ("ixgbe", false, Some(Reason::EgressNoXdp)),
        ("mlx4_en", true, Some(Reason::EgressNoXdp)),
    ] {
        let old_kernel = |s: &mut Snapshot| {
            s.links[0].driver = Driver { name: driver.into(), ..Default::default() };
            s.links[0].xdp = attached.then(|| XdpProgram {
                id: 1,
                name: String::new(),
                is_shunt: true,
                members: None,
            });
        };
        assert_eq!(holds(old_kernel).1, expected, "{driver}");
    }
}

#[test]
fn the_nfp_driver_is_not_believed_about_redirects() {
    let mut snapshot = router();
    snapshot.links[0].driver.name = "nfp".into();
    let port = &Graph::build(&snapshot).ports[0];
    assert_eq!((port.redirects, port.transmits), (false, true));
}

#[test]
fn a_helper_that_skews_multipath_leaves_those_hops_to_linux() {
    let hop = shunt_helpers::Hop { ifindex: 2, address: Some([10, 0, 0, 1].into()) };
    let mut snapshot = router();
    snapshot.routes.multipath_hops.ipv4.insert(hop);
    assert!(Graph::build(&snapshot).tables.multipath_hops.is_empty());
    snapshot.helper_skews_multipath = true;
    assert_eq!(Graph::build(&snapshot).tables.multipath_hops, [hop].into());
}
