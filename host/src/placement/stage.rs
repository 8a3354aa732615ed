//! The stages, and what each needs from the place where it runs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shunt_nic::Capability::{self, *};

use crate::Family;
use crate::stages::Custom;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Parse,
    /// Unwraps a switch's records.
    Telemetry,
    Hash,
    Count,
    /// The monitor's exact-match tables.
    Select,
    /// The first drops of the filter, where they go by the exact source.
    Blocklist,
    /// Those of the middlebox's rules that a NIC can apply by itself.
    ExactRules,
    /// A server's filter. Its own program has it too.
    Shield,
    /// Added by the capability manager wherever a stage is on the NIC.
    Prefix,
    Sketch,
    /// The monitor's other tables, and its applications.
    Dispatch,
    /// Drops what a mirror port receives.
    Consume,
    /// The operator's own, by its serial. Its name is in [`super::PlacedStage`].
    Custom(#[serde(skip)] u32),
    Middlebox,
    /// Hands a server on AF_XDP what it has claimed.
    Steer,
    Vlan,
    Bridge,
    Decapsulate,
    /// With NAT.
    Conntrack,
    Filter,
    RouteIpv4,
    RouteIpv6,
    /// For routes that lead to such a device.
    Encapsulate,
    VlanOut,
    BridgeOut,
}

pub struct Needs {
    pub capabilities: &'static [Capability],
    /// The stages whose results it uses.
    pub inputs: &'static [Stage],
    /// How many bytes into a frame it may read.
    pub packet_depth: u32,
    /// Whether it can change or take the packet, so that no later stage may run before it.
    pub alters_packet: bool,
}

/// Two tags, IPv6, and the extension headers that fit below the prefix's 8-bit offset.
const HEADER_DEPTH: u32 = 263;

impl Stage {
    pub fn route(family: Family) -> Self {
        match family {
            Family::Ipv4 => Self::RouteIpv4,
            Family::Ipv6 => Self::RouteIpv6,
        }
    }

    pub(crate) fn of(custom: &Custom) -> Self {
        Self::Custom(custom.slot.serial)
    }

    /// `None` for one that is built in.
    pub(crate) fn among(self, custom: &[Arc<Custom>]) -> Option<&Custom> {
        custom.iter().map(Arc::as_ref).find(|custom| Self::of(custom) == self)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Parse => "parse",
            Self::Telemetry => "telemetry",
            Self::Hash => "hash",
            Self::Select => "select",
            Self::Dispatch => "dispatch",
            Self::Consume => "consume",
            Self::Count => "count",
            Self::Blocklist => "blocklist",
            Self::ExactRules => "exact-rules",
            Self::Custom(_) => "custom",
            Self::Middlebox => "middlebox",
            Self::Shield => "shield",
            Self::Steer => "steer",
            Self::Prefix => "prefix",
            Self::Sketch => "sketch",
            Self::Conntrack => "conntrack",
            Self::Filter => "filter",
            Self::RouteIpv4 => "route-ipv4",
            Self::RouteIpv6 => "route-ipv6",
            Self::Vlan => "vlan",
            Self::Bridge => "bridge",
            Self::Decapsulate => "decapsulate",
            Self::Encapsulate => "encapsulate",
            Self::VlanOut => "vlan-out",
            Self::BridgeOut => "bridge-out",
        }
    }

    pub fn needs(self) -> Needs {
        let reads = |capabilities, inputs, packet_depth| Needs {
            capabilities,
            inputs,
            packet_depth,
            alters_packet: false,
        };
        match self {
            Self::Parse => reads(&[], &[], HEADER_DEPTH),
            Self::Telemetry => reads(&[], &[Self::Parse], HEADER_DEPTH),
            Self::Hash => reads(&[], &[Self::Parse, Self::Telemetry], HEADER_DEPTH),
            Self::Count => reads(&[MapLookup, AtomicAdd], &[Self::Parse, Self::Telemetry], 0),
            Self::Select => reads(&[MapLookup], &[Self::Parse, Self::Telemetry], HEADER_DEPTH),
            Self::Dispatch => Needs {
                alters_packet: true,
                ..reads(&[MapStore, PerCpuMaps, Clock, MapLookup], &[Self::Hash], HEADER_DEPTH)
            },
            Self::Consume => Needs { alters_packet: true, ..reads(&[], &[Self::Sketch], 0) },
            // The static checker finds the rest.
            Self::Custom(_) => Needs { alters_packet: true, ..reads(&[], &[Self::Hash], 0) },
            Self::Middlebox => Needs {
                alters_packet: true,
                ..reads(
                    &[MapStore, PerCpuMaps, Clock, IngressIfindex, MapLookup, AdjustTail],
                    &[],
                    u16::MAX.into(),
                )
            },
            Self::Steer => {
                Needs { alters_packet: true, ..reads(&[Redirect, MapLookup], &[], HEADER_DEPTH) }
            }
            Self::Shield => {
                Needs { alters_packet: true, ..reads(&[], &[Self::Parse], HEADER_DEPTH) }
            }
            Self::Blocklist | Self::ExactRules => Needs {
                alters_packet: true,
                ..reads(&[MapLookup, AtomicAdd], &[Self::Parse], HEADER_DEPTH)
            },
            Self::Prefix => reads(&[AdjustHead], &[Self::Parse], 0),
            Self::Sketch => reads(&[MapStore, PerCpuMaps, MapLookup], &[Self::Hash], 0),
            Self::Conntrack | Self::Filter => Needs {
                capabilities: &[
                    KernelMemory,
                    Clock,
                    IngressIfindex,
                    PerCpuMaps,
                    MapLookup,
                    MapStore,
                ],
                inputs: &[Self::Parse, Self::Hash],
                packet_depth: HEADER_DEPTH,
                alters_packet: true,
            },
            Self::Vlan | Self::Bridge | Self::VlanOut | Self::BridgeOut => Needs {
                alters_packet: true,
                ..reads(
                    &[
                        Redirect,
                        Clock,
                        KernelMemory,
                        IngressIfindex,
                        PerCpuMaps,
                        MapLookup,
                        MapStore,
                    ],
                    &[Self::Parse],
                    HEADER_DEPTH,
                )
            },
            Self::RouteIpv4 | Self::RouteIpv6 | Self::Decapsulate | Self::Encapsulate => Needs {
                capabilities: &[
                    FibLookup,
                    Redirect,
                    Clock,
                    KernelMemory,
                    IngressIfindex,
                    PrefixMaps,
                    MapLookup,
                    MapStore,
                    AdjustTail,
                    Transmit,
                ],
                inputs: &[Self::Parse, Self::Hash],
                packet_depth: HEADER_DEPTH,
                alters_packet: true,
            },
        }
    }
}
