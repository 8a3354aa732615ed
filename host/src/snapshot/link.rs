//! One network interface.

use super::{Bridge, Layer, Member, VlanRange};
use crate::PerFamily;
use crate::firewall::InterfaceName;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Link {
    pub ifindex: u32,
    pub name: String,
    /// As rules see it, which need not be text.
    pub raw_name: InterfaceName,
    /// `None` for a physical device.
    pub kind: Option<String>,
    /// `None` unless the link is Ethernet.
    pub mac: Option<[u8; 6]>,
    pub mtu: u32,
    pub up: bool,
    pub running: bool,
    pub uses_arp: bool,
    pub master: Option<u32>,
    /// `None` where the link does not speak the family.
    pub conf: PerFamily<Option<Conf>>,
    /// The program on the native or generic XDP hook.
    pub xdp: Option<XdpProgram>,
    /// The program on the card.
    pub offloaded: Option<XdpProgram>,
    pub layer: Layer,
    pub member: Option<Member>,
    /// Of a bridge that filters them, or of its port.
    pub vlans: Vec<VlanRange>,
    pub promiscuous: bool,
    /// The port of a switch that may forward by itself.
    pub in_switch: bool,
    /// The rest is read only for a link that [`Link::is_known`].
    pub driver: Driver,
    pub peer: Option<Peer>,
    pub tc: TrafficControl,
    /// A macvlan or the like, perhaps in another namespace, takes frames before IP.
    pub has_upper_device: bool,
    /// A device in another namespace is stacked on it.
    pub has_foreign_upper: bool,
    pub netfilter_ingress: bool,
    pub netfilter_egress: bool,
}

impl Link {
    pub fn is_veth(&self) -> bool {
        self.kind.as_deref() == Some("veth")
    }

    /// The ids of shunt's programs on the host's hook and on the card.
    pub fn own_programs(&self) -> [Option<u32>; 2] {
        [&self.xdp, &self.offloaded]
            .map(|hook| hook.as_ref().filter(|program| program.is_shunt).map(|program| program.id))
    }

    /// The programs in the dispatcher on the host's hook.
    pub fn members(&self) -> impl Iterator<Item = &XdpProgram> {
        self.xdp.iter().flat_map(|program| program.members.iter().flatten())
    }

    pub fn own_members(&self) -> impl Iterator<Item = u32> {
        self.members().filter(|member| member.is_shunt).map(|member| member.id)
    }

    /// Someone else's program that keeps shunt off the hook, if it `shares` one or not.
    pub fn xdp_holder(&self, shares: bool) -> Option<&XdpProgram> {
        let program = self.xdp.as_ref().filter(|program| !program.is_shunt)?;
        let Some(members) = &program.members else { return Some(program) };
        members.iter().find(|member| !member.is_shunt && !shares)
    }

    pub fn runs_shunt(&self) -> bool {
        self.own_programs()[0].is_some() || self.own_members().next().is_some()
    }

    /// Whether one of shunt's XDP programs forwards here, and does not just take prefixes off.
    pub fn forwards_by_xdp(&self) -> bool {
        self.xdp
            .iter()
            .chain(self.members())
            .any(|program| program.is_shunt && program.name != crate::deploy::FRONT_PROGRAM)
    }

    pub fn bridge(&self) -> Option<&Bridge> {
        if let Layer::Bridge(bridge) = &self.layer { Some(bridge) } else { None }
    }

    /// Of a kind that the fast path can go through.
    pub fn is_known(&self) -> bool {
        self.could_run_tc() || matches!(self.layer, Layer::Bridge(_) | Layer::Vlan(_))
    }

    /// Bridges and VLAN devices need no program, since the one on the port below follows them.
    pub fn could_run_tc(&self) -> bool {
        self.mac.is_some()
            && self
                .kind
                .as_deref()
                .is_none_or(|kind| ["veth", "tun", "bond", "vxlan"].contains(&kind))
    }

    pub fn could_run_xdp(&self) -> bool {
        self.mac.is_some() && (self.kind.is_none() || self.is_veth())
    }
}

/// A link's sysctls for one family. IPv6 has no `rp_filter`, and always sends redirects.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Conf {
    pub forwarding: bool,
    pub mtu: u32,
    pub rp_filter: u32,
    pub accept_local: bool,
    pub send_redirects: bool,
    pub accept_redirects: bool,
    pub accepts_advertisements: bool,
    /// `ignore_routes_with_linkdown`
    pub skips_dead_links: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct XdpProgram {
    pub id: u32,
    pub name: String,
    pub is_shunt: bool,
    /// For a dispatcher that shunt can join: the programs in it.
    pub members: Option<Vec<XdpProgram>>,
}

impl XdpProgram {
    /// The problem and its remedy, where it keeps shunt off `link`.
    pub fn in_the_way(&self, link: &Link) -> (String, String) {
        let name = crate::in_shell(&link.name);
        (
            format!("the program {:?} (id {}) holds its XDP hook", self.name, self.id),
            format!("stop that program's owner, or: ip link set dev {name} xdp off"),
        )
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Driver {
    pub name: String,
    /// Names of the enabled features that take a VLAN tag out of received frames.
    pub vlan_stripping: Vec<String>,
    /// It takes packets with their checksums unfinished and their segments uncut.
    pub offloads_all: bool,
    /// GRO chains packets, each with its own headers.
    pub chains_packets: bool,
    /// Read only for a card that shunt has a profile of.
    pub receive_queues: u32,
    /// `None` where the kernel does not report them.
    pub xdp: Option<XdpFeatures>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct XdpFeatures {
    pub native: bool,
    pub redirects: bool,
    pub redirect_target: bool,
    pub offloads: bool,
}

/// The far end of a veth.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Peer {
    pub same_namespace: bool,
    pub mtu: u32,
    pub runs_xdp: bool,
    pub mac: Option<[u8; 6]>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TrafficControl {
    /// The egress qdiscs.
    pub qdiscs: Vec<Qdisc>,
    /// The `ingress` or `clsact` qdisc.
    pub has_ingress_qdisc: bool,
    /// In the order in which they run: tcx programs, then filters.
    pub ingress: Vec<Classifier>,
    pub egress_filters: bool,
    /// The kind of an egress filter that may read a packet's route or connection.
    pub curious_filter: Option<String>,
    /// An egress filter or program may read the ingress interface.
    pub asks_origin: bool,
    pub has_tcx: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Classifier {
    /// Its priority and handle; `None` on tcx.
    pub filter: Option<(u16, u32)>,
    /// The id of its program, if that is shunt's.
    pub own: Option<u32>,
}

impl TrafficControl {
    pub fn own(&self) -> impl Iterator<Item = (u32, Classifier)> {
        self.ingress.iter().filter_map(|found| Some((found.own?, *found)))
    }

    pub fn foreign(&self) -> impl Iterator<Item = &Classifier> {
        self.ingress.iter().filter(|found| found.own.is_none())
    }

    /// Whether shunt's program would take packets from another.
    pub fn overtakes(&self) -> bool {
        self.ingress.iter().skip_while(|found| found.own.is_none()).any(|found| found.own.is_none())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Qdisc {
    pub kind: String,
    /// Set up by the kernel itself.
    pub is_default: bool,
}
