//! Firewalls that the traffic passes, as iptables and nftables spell them.

pub mod generate;
pub mod rule;

use anyhow::Result;

use self::rule::{Network, Rule};
use crate::namespace::Namespace;

pub const SET_RULES: u32 = 40;
pub const SET_NETWORKS: usize = 50_000;

/// The rules differ in their ports, which all include the traffic's: only the set lets it pass.
fn set_rules(count: u32) -> impl Iterator<Item = (bool, u32)> {
    (0..count).map(|index| (index.is_multiple_of(2), 1000 + index % 60_000))
}

pub fn ipset(router: &Namespace, rules: u32) -> Result<()> {
    let mut set = String::from("create blocked hash:net\n");
    set.extend(generate::networks(SET_NETWORKS).iter().map(|net| format!("add blocked {net}\n")));
    router.feed("ipset", "restore", &set)?;
    let rules = String::from_iter(set_rules(rules).map(|(by_source, last_port)| {
        let side = if by_source { "src" } else { "dst" };
        format!("-A FORWARD -p udp -m set --match-set blocked {side} -m udp --dport 1:{last_port} -j DROP\n")
    }));
    router.feed("iptables-restore", "", &format!("*filter\n{rules}COMMIT\n"))
}

/// The same with a set of nftables' own.
pub fn interval_set(router: &Namespace, rules: u32) -> Result<()> {
    let rules = String::from_iter(set_rules(rules).map(|(by_source, last_port)| {
        let side = if by_source { "saddr" } else { "daddr" };
        format!("ip protocol udp ip {side} @blocked udp dport 1-{last_port} drop\n")
    }));
    with_set(router, "flags interval; auto-merge;", generate::networks(SET_NETWORKS), &rules)
}

/// A blocklist as one rule.
pub fn address_set(router: &Namespace, blocklist: &[Rule]) -> Result<()> {
    with_set(router, "", blocklist.iter().map(|rule| rule.source), "ip saddr @blocked drop\n")
}

fn with_set(
    router: &Namespace,
    flags: &str,
    members: impl IntoIterator<Item = Network>,
    rules: &str,
) -> Result<()> {
    let members = Vec::from_iter(members.into_iter().map(|net| net.to_string().replace("/32", "")));
    let set = format!(
        "set blocked {{ type ipv4_addr; {flags} elements = {{ {} }}; }}",
        members.join(",\n")
    );
    let chain = format!("chain forward {{\ntype filter hook forward priority 0\n{rules}}}");
    router.feed("nft", "-f -", &format!("table ip sets {{\n{set}\n{chain}\n}}\n"))
}

/// With `--random`, ports are rewritten as well as addresses.
pub fn masquerade(router: &Namespace) -> Result<()> {
    router.run("iptables", "-t nat -A POSTROUTING -o out0 -j MASQUERADE --random").map(drop)
}

/// Established connections then skip every rule.
pub fn flowtable(router: &Namespace) -> Result<()> {
    let script = "table inet bypass {
        flowtable established { hook ingress priority 0; devices = { in0, out0 }; }
        chain forward {
            type filter hook forward priority 10
            ct state established flow add @established
        }
    }";
    router.feed("nft", "-f -", script)
}
