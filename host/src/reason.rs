//! Why a packet went to Linux. The names are stable: scripts and dashboards depend on them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::abi;

macro_rules! reasons {
    ($($variant:ident = $code:ident, $name:literal, $meaning:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[repr(u8)]
        pub enum Reason {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant = abi::$code as u8,)*
        }

        impl Reason {
            /// The length makes the compiler check this list against the one in C.
            pub const ALL: [Self; abi::REASON_COUNT as usize - 1] = [$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

reasons! {
    LeaseExpired = REASON_LEASE_EXPIRED, "lease-expired",
        "the daemon had not renewed its lease";
    Generation = REASON_GENERATION, "generation",
        "nftables changed, and the daemon had not read it yet";
    CatchingUp = REASON_CATCHING_UP, "catching-up",
        "the daemon was reading the configuration again";
    NoPrefix = REASON_NO_PREFIX, "no-prefix",
        "the frame came without the NIC's prefix";
    NotIp = REASON_NOT_IP, "not-ip",
        "ARP, or anything else that is neither IP nor simply bridged";
    Vlan = REASON_VLAN, "vlan",
        "no device or bridge port takes its VLAN, or it has two tags or a priority tag";
    OtherMac = REASON_OTHER_MAC, "other-mac",
        "broadcast, multicast, or sent to another station";
    ForwardingOff = REASON_FORWARDING_OFF, "forwarding-off",
        "the interface does not forward this address family";
    IngressDevice = REASON_INGRESS_DEVICE, "ingress-device",
        "the interface's type or set-up keeps its frames with Linux";
    Firewall = REASON_FIREWALL, "firewall",
        "a netfilter rule or hook that only Linux can apply";
    Ipvs = REASON_IPVS, "ipvs",
        "IPVS is in use";
    Ipsec = REASON_IPSEC, "ipsec",
        "an IPsec policy could match";
    TcFilter = REASON_TC_FILTER, "tc-filter",
        "a tc filter or tcx program is on the way in or out";
    Qdisc = REASON_QDISC, "qdisc",
        "the egress interface has a qdisc that must see the packet";
    BadHeader = REASON_BAD_HEADER, "bad-header",
        "the IP header is cut short or has a wrong version, length or checksum";
    IpOptions = REASON_IP_OPTIONS, "ip-options",
        "IPv4 options, or IPv6 hop-by-hop, AH or a long chain of extension headers";
    Ttl = REASON_TTL, "ttl",
        "the TTL or hop limit runs out here";
    SpecialAddress = REASON_SPECIAL_ADDRESS, "special-address",
        "a multicast, broadcast, loopback, link-local or unspecified address";
    IcmpControl = REASON_ICMP_CONTROL, "icmp-control",
        "ICMP other than echo";
    ChecksumOffload = REASON_CHECKSUM_OFFLOAD, "checksum-offload",
        "a sender behind a veth left the checksum to the device";
    PolicyRule = REASON_POLICY_RULE, "policy-rule",
        "a policy rule depends on something that XDP cannot see";
    LocalOrNoRoute = REASON_LOCAL_OR_NO_ROUTE, "local-or-no-route",
        "the packet is for this host, or has no route";
    RejectRoute = REASON_REJECT_ROUTE, "reject-route",
        "a blackhole, unreachable or prohibit route";
    SpecialRoute = REASON_SPECIAL_ROUTE, "special-route",
        "the route encapsulates, was redirected, or has an attribute that is not handled";
    MultipathHash = REASON_MULTIPATH_HASH, "multipath-hash",
        "Linux picks the next hop with a hash that XDP cannot repeat";
    SourceCheck = REASON_SOURCE_CHECK, "source-check",
        "the source address is local, or may fail rp_filter";
    IcmpRedirect = REASON_ICMP_REDIRECT, "icmp-redirect",
        "the packet leaves where it came in, so Linux may send a redirect";
    TooBig = REASON_TOO_BIG, "too-big",
        "longer than the MTU of the link or the route";
    NoNeighbour = REASON_NO_NEIGHBOUR, "no-neighbour",
        "the next hop's link-layer address is not known yet";
    StaleNeighbour = REASON_STALE_NEIGHBOUR, "stale-neighbour",
        "the one packet that makes Linux probe a stale neighbour";
    EgressDevice = REASON_EGRESS_DEVICE, "egress-device",
        "it would leave by an interface that is down, or of a kind that is left to Linux";
    EgressNoXdp = REASON_EGRESS_NO_XDP, "egress-no-xdp",
        "the drivers cannot pass an XDP frame between these interfaces";
    Padding = REASON_PADDING, "padding",
        "the frame must change its length, which it cannot in a shared hook";
    RuleLimit = REASON_RULE_LIMIT, "rule-limit",
        "its way through the rules has over 40 counters, 31 nested jumps or 65,536 steps";
    ConntrackState = REASON_CONNTRACK_STATE, "conntrack-state",
        "conntrack must see it: a new or closing connection, a fragment, or neither TCP nor UDP";
    ConntrackHandover = REASON_CONNTRACK_HANDOVER, "conntrack-handover",
        "Linux still checks this TCP connection's window";
    ConntrackExtension = REASON_CONNTRACK_EXTENSION, "conntrack-extension",
        "the connection has a helper, accounting, a timeout policy or a flowtable";
    ConnectionMark = REASON_CONNECTION_MARK, "connection-mark",
        "a rule changes the connection's mark, which only Linux can store";
    UnknownStation = REASON_UNKNOWN_STATION, "unknown-station",
        "the FDB lacks its source or its destination, so Linux learns or floods";
    StationRefresh = REASON_STATION_REFRESH, "station-refresh",
        "the occasional frame that keeps a busy station from ageing out";
    BridgePort = REASON_BRIDGE_PORT, "bridge-port",
        "a bridge or port does not forward it, or has a setting that is not handled";
    Tunnel = REASON_TUNNEL, "tunnel",
        "XDP cannot stand in for this VXLAN device";
    Marked = REASON_MARKED, "marked",
        "the packet arrived with a mark";
    Reshaped = REASON_RESHAPED, "reshaped",
        "a middlebox rule has changed its IP version, header length, protocol or fragment fields";
    Stage = REASON_STAGE, "stage",
        "a custom stage sent it to Linux, or changed it after the firewall had read it";
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}
