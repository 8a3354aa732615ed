//! Names the hosts and prefixes that some weight falls on.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::flow::prefix;

/// A host, its subnet and its network, for IPv4 and for IPv6.
const LEVELS: [[u8; 2]; 3] = [[32, 128], [24, 64], [16, 48]];
/// With less than this share of the level above, a target is one of many, and that level is named.
const STANDS_OUT: f64 = 0.1;
/// A network is narrowed while a half has this share.
const NEARLY_ALL: f64 = 0.9;

pub type Weights = BTreeMap<IpAddr, u64>;

/// The targets with at least `threshold`, the heaviest first. No weight counts for two of them.
pub fn blame(weights: &Weights, threshold: u64) -> Vec<(IpNet, u64)> {
    let (mut rest, mut named) = (weights.clone(), Vec::new());
    for level in 0..LEVELS.len() {
        let mut above = sums(&rest, level + 1);
        let mut targets = Vec::from_iter(sums(&rest, level));
        targets.sort_by_key(|&(_, weight)| Reverse(weight));
        for (mut target, weight) in targets {
            let around =
                at_level(target.addr(), level + 1).and_then(|parent| above.get_mut(&parent));
            if weight < threshold
                || around.as_ref().is_some_and(|all| (weight as f64) < STANDS_OUT * **all as f64)
            {
                continue;
            }
            if let Some(around) = around {
                *around -= weight;
            }
            if level + 1 == LEVELS.len() {
                target = narrow(target, weight, &rest);
            }
            named.push((target, within(&rest, target)));
            let inside: Vec<IpAddr> = members(&rest, target).map(|(address, _)| *address).collect();
            for address in &inside {
                rest.remove(address);
            }
        }
    }
    named.sort_by_key(|&(_, weight)| Reverse(weight));
    named
}

pub fn within(weights: &Weights, target: IpNet) -> u64 {
    members(weights, target).map(|(_, weight)| weight).sum()
}

fn members(weights: &Weights, target: IpNet) -> impl Iterator<Item = (&IpAddr, &u64)> {
    weights.range(target.network()..=target.broadcast())
}

fn at_level(address: IpAddr, level: usize) -> Option<IpNet> {
    Some(prefix(address, LEVELS.get(level)?[usize::from(address.is_ipv6())]))
}

fn sums(weights: &Weights, level: usize) -> BTreeMap<IpNet, u64> {
    let mut sums = BTreeMap::new();
    for (&address, weight) in weights {
        if let Some(target) = at_level(address, level) {
            *sums.entry(target).or_default() += weight;
        }
    }
    sums
}

fn narrow(mut target: IpNet, weight: u64, weights: &Weights) -> IpNet {
    let subnet = LEVELS[1][usize::from(target.addr().is_ipv6())];
    while target.prefix_len() < subnet {
        let mut halves = target.subnets(target.prefix_len() + 1).into_iter().flatten();
        match halves.find(|&half| within(weights, half) as f64 >= NEARLY_ALL * weight as f64) {
            Some(half) => target = half,
            None => break,
        }
    }
    target
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flow::written;

    /// Each host of each prefix gets the weight beside it.
    fn named(floods: &[(&str, u64)]) -> Vec<String> {
        let mut weights = Weights::new();
        for (hosts, weight) in floods {
            for address in hosts.parse::<IpNet>().unwrap().hosts() {
                *weights.entry(address).or_default() += weight;
            }
        }
        blame(&weights, 200).into_iter().map(|(target, _)| written(target)).collect()
    }

    #[test]
    fn names_the_narrowest_target_that_explains_the_weight() {
        assert_eq!(named(&[("10.1.2.3/32", 199), ("10.9.0.0/25", 1)]), [""; 0]);
        assert_eq!(named(&[("10.1.2.3/32", 900), ("10.1.2.0/26", 1)]), ["10.1.2.3"]);
        assert_eq!(named(&[("10.1.2.9/32", 9000), ("10.1.2.3/32", 300)]), ["10.1.2.9", "10.1.2.3"]);
        assert_eq!(named(&[("10.1.2.0/25", 2)]), ["10.1.2.0/24"]);
        assert_eq!(named(&[("10.1.2.0/24", 5000)]), ["10.1.2.0/24"]);
        assert_eq!(named(&[("10.1.16.0/20", 1), ("10.1.99.1/32", 9)]), ["10.1.16.0/20"]);
        assert_eq!(named(&[("10.1.2.0/24", 2), ("10.1.2.3/32", 900)]), ["10.1.2.3", "10.1.2.0/24"]);
        assert_eq!(named(&[("2001:db8::/120", 1), ("::1/128", 300)]), ["::1", "2001:db8::/64"]);
    }
}
