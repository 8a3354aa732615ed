//! The routes that lead to the tester.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use crate::interrupt;
use crate::namespace::Namespace;
use crate::traffic::Family;

pub const MAX_ROUTES: u32 = 4_000_000;
/// So many are added between two looks at Ctrl-C.
const BATCH: u32 = 50_000;

pub fn ipv4_prefix(index: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 2, 0, 0).to_bits() + (index << 8))
}

pub fn ipv6_prefix(index: u32) -> Ipv6Addr {
    Ipv6Addr::from_bits((0x2001_0db8_0002 + u128::from(index)) << 80)
}

pub fn gateway(family: Family) -> &'static str {
    if family == Family::Ipv4 { "10.0.1.2" } else { "2001:db8:1::2" }
}

/// The `ip` command that routes prefix number `index` by way of `via`.
pub fn command(family: Family, index: u32, via: &str) -> String {
    match family {
        Family::Ipv4 => format!("route add {}/24 via {via}", ipv4_prefix(index)),
        Family::Ipv6 => format!("route add {}/48 via {via}", ipv6_prefix(index)),
    }
}

pub fn add(router: &Namespace, family: Family, indexes: Range<u32>) -> Result<()> {
    add_via(router, family, indexes, gateway(family))
}

pub fn add_via(router: &Namespace, family: Family, indexes: Range<u32>, via: &str) -> Result<()> {
    indexes.clone().step_by(BATCH as usize).try_for_each(|first| {
        let batch = first..indexes.end.min(first + BATCH);
        router.ip(&String::from_iter(batch.map(|index| command(family, index, via) + "\n")))?;
        interrupt::sleep(Duration::ZERO)
    })
}
