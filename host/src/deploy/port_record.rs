//! A port of the graph as the programs read it.

use crate::graph::{Obstacle, Port, SourceCheck};
use crate::placement::Hook;
use crate::snapshot::Layer;
use crate::{Family, Graph, Reason, abi, probe};

const CATCHING_UP: u8 = Reason::CatchingUp as u8;
/// Linux sees a busy station this many times in the time for which it keeps a silent one.
const REFRESHES_PER_HOLD_TIME: u64 = 100;

pub fn encode(graph: &Graph, port: &Port) -> abi::port {
    let family = |family: Family| {
        let routing = port.routing[family];
        let hold = if port.link.member.is_some() {
            CATCHING_UP
        } else {
            passing(port, graph.ingress_hold(port, family))
        };
        // The filter would take a bridged frame through the bridge's own ingress chain.
        let chain = port.entry.iter().find(|obstacle| obstacle.reason == Reason::Firewall);
        let bridging_hold = code(graph.bridging_hold(family).or(chain));
        let has_rules = graph.filter.headers[family].is_some();
        let (filtered, bridging_filtered) =
            (hold == 0 && has_rules, bridging_hold == 0 && has_rules);
        // Only a program that follows stacks may send by one, and it is about to be loaded.
        let is_stacked = if port.link.layer == Layer::Other { 0 } else { CATCHING_UP };
        abi::port_family {
            mtu: routing.mtu.try_into().unwrap_or(u16::MAX),
            ingress_hold: if filtered { CATCHING_UP } else { hold },
            egress_hold: port
                .egress_hold(Hook::Xdp, family)
                .map_or(is_stacked, |hold| hold.reason as u8),
            stacked_egress_hold: code(port.egress.iter().find(|obstacle| obstacle.holds(family))),
            bridging_hold: if bridging_filtered { CATCHING_UP } else { bridging_hold },
            flags: bits([
                (routing.port_rules, abi::ROUTE_PORT_RULES),
                (routing.opaque_multipath, abi::ROUTE_OPAQUE_MULTIPATH),
                (routing.sends_redirects, abi::ROUTE_SENDS_REDIRECTS),
                (routing.has_limits, abi::ROUTE_HAS_LIMITS),
                (filtered, abi::ROUTE_FILTERED),
                (bridging_filtered, abi::ROUTE_BRIDGING_FILTERED),
                (routing.mark_rules, abi::ROUTE_MARK_RULES),
                (routing.unambiguous, abi::ROUTE_UNAMBIGUOUS),
            ]) as u8,
            source_check: match routing.source_check {
                SourceCheck::Off => shunt_helpers::abi::SOURCE_CHECK_OFF,
                SourceCheck::Any => shunt_helpers::abi::SOURCE_CHECK_ANY,
                SourceCheck::Strict => shunt_helpers::abi::SOURCE_CHECK_STRICT,
                SourceCheck::Loose => shunt_helpers::abi::SOURCE_CHECK_LOOSE,
            } as u8,
        }
    };
    abi::port {
        layer: layer(graph, port),
        ipv4: family(Family::Ipv4),
        ipv6: family(Family::Ipv6),
        mac: port.link.mac.unwrap_or_default(),
        padded: port.padded.into(),
        name: port.link.raw_name,
        ifindex: port.link.ifindex,
        verdicts: bits([
            (port.redirects, abi::PORT_REDIRECTS),
            (port.transmits, abi::PORT_TRANSMITS),
        ]),
    }
}

fn layer(graph: &Graph, port: &Port) -> abi::layer {
    let link = &port.link;
    let member = link.member.clone().unwrap_or_default();
    let bridge = link.bridge().cloned().unwrap_or_default();
    let (kind, lower, vid) = match &link.layer {
        Layer::Other => (abi::LAYER_PORT, 0, 0),
        Layer::Bridge(_) => (abi::LAYER_BRIDGE, 0, 0),
        Layer::Vlan(vlan) => (abi::LAYER_VLAN, vlan.lower.unwrap_or(0), vlan.id),
        Layer::Vxlan(_) => (abi::LAYER_VXLAN, 0, 0),
    };
    let open_peer = link.peer.filter(|peer| {
        !peer.same_namespace && !peer.runs_xdp && !port.shapes && link.driver.offloads_all
    });
    let peer_mac = open_peer.and_then(|peer| peer.mac);
    let far_mtu = if link.is_veth() { link.peer.map_or(0, |peer| peer.mtu) } else { u32::MAX };
    let hold_jiffies = u64::from(bridge.hold_time) * probe::hz() / 100;
    let lacks_devices = graph.stacks.overflows && graph.stacks.tables.vlans.is_empty();
    abi::layer {
        master: link.member.as_ref().and(link.master).unwrap_or(0),
        flags: bits([
            (member.learns || member.locked, abi::LAYER_CHECKS_SOURCES),
            (member.hairpin, abi::LAYER_HAIRPIN),
            (member.isolated, abi::LAYER_ISOLATED),
            (bridge.filters_vlans, abi::LAYER_FILTERS_VLANS),
            (port.calls.ipv4, abi::LAYER_CALLS_IPV4),
            (port.calls.ipv6, abi::LAYER_CALLS_IPV6),
            (graph.calls_for_tagged, abi::LAYER_CALLS_TAGGED),
            (port.shapes, abi::LAYER_SHAPES),
            (link.promiscuous, abi::LAYER_PROMISCUOUS),
            (link.tc.asks_origin, abi::LAYER_ASKS_ORIGIN),
            (peer_mac.is_some(), abi::LAYER_OPEN_PEER),
            (graph.sets_priority, abi::LAYER_SETS_PRIORITY),
            (link.has_foreign_upper || lacks_devices, abi::LAYER_HIDES_VLANS),
        ]) as u16,
        pvid: link.vlans.iter().find(|range| range.is_pvid).map_or(0, |range| range.first),
        lower,
        vid,
        mtu: link.mtu.min(far_mtu).try_into().unwrap_or(u16::MAX),
        kind: kind as u8,
        entry_hold: passing(port, port.entry.first()),
        exit_holds: [Hook::Xdp, Hook::Tc].map(|hook| code(port.exit(hook).first())),
        refresh_jiffies: (hold_jiffies / REFRESHES_PER_HOLD_TIME).try_into().unwrap_or(u32::MAX),
        peer_mac: bytemuck::cast(peer_mac.unwrap_or_default()),
        unused: 0,
    }
}

fn code(hold: Option<&Obstacle>) -> u8 {
    hold.map_or(0, |obstacle| obstacle.reason as u8)
}

/// A hold that was worked out for TC is no guide to the XDP program that is about to be replaced.
fn passing(port: &Port, hold: Option<&Obstacle>) -> u8 {
    let moving = port.hook == Some(Hook::Tc) && port.link.forwards_by_xdp();
    if hold.is_none() && moving { CATCHING_UP } else { code(hold) }
}

fn bits<const N: usize>(flags: [(bool, u32); N]) -> u32 {
    flags.into_iter().filter(|&(set, _)| set).fold(0, |all, (_, bit)| all | bit)
}
