//! The cases that are measured unless others are asked for, and what shunt must reach in each.

use super::{Case, Scenario};
use crate::contender::Kind;
use crate::traffic::{Family, Sources, Transport};

const MILLION: u32 = 1_000_000;

/// shunt's rate must be at least `least` times that of `kind`, in the same case or in `base`.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    pub least: f64,
    pub kind: Kind,
    pub base: Option<Case>,
    /// It assumes a ceiling of five times Linux, and shrinks with a lower one.
    pub shrinks: bool,
}

pub fn standard() -> Vec<(Case, Vec<Target>)> {
    use Scenario::*;
    let times = |least, kind| Target { least, kind, base: None, shrinks: false };
    let linux = |least| vec![times(least, Kind::Linux)];
    let plain = |least| vec![Target { shrinks: true, ..times(least, Kind::Linux) }];
    let itself = |least, base| vec![Target { base: Some(base), ..times(least, Kind::SHUNT) }];
    let near_ceiling = vec![times(0.72, Kind::Ceiling), times(1.0, Kind::XdpForward)];

    let (router, gateway, nat) = (Case::of(Router), Case::of(Gateway), Case::of(Nat));
    let ipv6 = |case| Case { family: Family::Ipv6, ..case };
    let tcp = |case| Case { transport: Transport::Tcp, ..case };
    let busy = Case { routes: 100_000, destinations: Some(4096), flows: 32_768, ..router };
    // Every packet misses every cache.
    let flood = Case { routes: MILLION, flows: MILLION, sources: Sources::Many, ..router };
    vec![
        (router, plain(3.9)),
        (ipv6(router), plain(3.9)),
        (busy, near_ceiling.clone()),
        (Case { sources: Sources::Many, ..busy }, near_ceiling),
        (flood, linux(1.0)),
        (ipv6(flood), linux(1.0)),
        (Case { cores: 2, ..router }, itself(1.8, router)),
        (gateway, linux(8.0)),
        (Case { flows: MILLION, ..gateway }, linux(1.0)),
        (Case::of(Mixed), itself(0.8, gateway)),
        (Case::of(Ipset), linux(4.0)),
        (Case { rules: 0, ..nat }, linux(2.5)),
        (nat, vec![times(0.55, Kind::Ceiling)]),
        (tcp(nat), vec![times(0.55, Kind::Ceiling)]),
        (Case::of(Bridge), plain(3.9)),
        (Case::of(BridgeRouter), linux(4.2)),
        (Case::of(BridgeGateway), linux(8.0)),
        (Case::of(VlanGateway), linux(8.0)),
        (Case::of(Vxlan), linux(2.0)),
    ]
}

pub fn of(case: Case) -> Vec<Target> {
    standard().into_iter().filter(|known| known.0 == case).flat_map(|known| known.1).collect()
}
