//! Each piece of work, written for shunt, for iptables and for nftables.

use std::net::Ipv4Addr;

use crate::traffic::{MSS, Traffic};

pub const OPTION_RULES: usize = 1000;
pub const MASKS: usize = 64;
const SENDER: &str = "10.0.0.2";
/// Option kinds from here up are in no frame.
const FIRST_FREE_KIND: usize = 5;

#[derive(Default)]
pub struct Rules {
    pub shunt: String,
    /// Lines for `iptables-restore`, in one table.
    pub iptables: String,
    /// With a set wherever one does the job.
    pub nftables: String,
}

fn iptables(table: &str, lines: impl Iterator<Item = String>) -> String {
    format!("*{table}\n{}COMMIT\n", String::from_iter(lines.map(|line| format!("-A {line}\n"))))
}

fn nftables(declarations: &str, hook: &str, rules: &str) -> String {
    format!("table ip bench {{\n{declarations}\nchain main {{ type {hook};\n{rules}\n}}\n}}\n")
}

const FORWARD: &str = "filter hook forward priority filter";

fn verb(is_stateful: bool) -> &'static str {
    if is_stateful { "add-stateful" } else { "add" }
}

/// It tests the same five fields as those of [`tuples`], and every flow matches it.
pub fn one_tuple(is_stateful: bool) -> Rules {
    let rule = format!("ip-saddr {SENDER} ip-daddr 10.2.0.0/16 udp-sport 1024 udp-dport 9 accept");
    Rules { shunt: format!("{} {rule}\n", verb(is_stateful)), ..Default::default() }
}

/// Each flow has its own among them, and those are spread evenly.
pub fn tuples(count: u32, traffic: &Traffic, is_stateful: bool) -> Rules {
    let stride = (count / traffic.flows).max(1);
    let tuple = |index: u32| {
        let (from, to) = traffic.ends(index / stride);
        if index.is_multiple_of(stride) && index / stride < traffic.flows {
            return (*from.ip(), *to.ip(), from.port(), to.port());
        }
        let noise = index.wrapping_mul(0x9e37_79b1);
        let address = |first: u32, rest: u32| Ipv4Addr::from_bits(first << 24 | rest & 0xff_ffff);
        (address(11, index), address(12, noise >> 8), noise as u16, (noise >> 16) as u16)
    };
    let all = || (0..count).map(tuple);
    let for_shunt = all().map(|(from, to, source, port)| {
        format!(
            "{} ip-saddr {from} ip-daddr {to} udp-sport {source} udp-dport {port} accept\n",
            verb(is_stateful)
        )
    });
    let known =
        is_stateful.then(|| "FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT".to_owned());
    let lines = all().map(|(from, to, source, port)| {
        format!("FORWARD -s {from} -d {to} -p udp --sport {source} --dport {port} -j ACCEPT")
    });
    let elements = String::from_iter(
        all().map(|(from, to, source, port)| format!("{from} . {to} . {source} . {port},\n")),
    );
    let set = format!(
        "set allowed {{ type ipv4_addr . ipv4_addr . inet_service . inet_service; elements = {{ {elements} }} }}"
    );
    let state = if is_stateful { "ct state established accept\n" } else { "" };
    Rules {
        shunt: for_shunt.collect(),
        iptables: iptables("filter", known.into_iter().chain(lines)),
        nftables: nftables(
            &set,
            FORWARD,
            &format!("{state}ip saddr . ip daddr . udp sport . udp dport @allowed accept"),
        ),
    }
}

/// To the router's own address, as masquerading does.
pub fn source_nat() -> Rules {
    Rules {
        shunt: "add-stateful ip-saddr 10.0.0.0/24 map ip-saddr 10.0.1.1 shuffle udp-sport\n".into(),
        iptables: iptables(
            "nat",
            ["POSTROUTING -s 10.0.0.0/24 -p udp -j SNAT --to 10.0.1.1 --random".into()].into_iter(),
        ),
        nftables: nftables(
            "",
            "nat hook postrouting priority srcnat",
            "ip saddr 10.0.0.0/24 meta l4proto udp snat to 10.0.1.1 random",
        ),
    }
}

/// Drops by kind and by MSS, and then the one that matches.
pub fn options() -> Rules {
    let kinds = FIRST_FREE_KIND..255;
    let sizes = 1..OPTION_RULES - kinds.len();
    let each = |of_kind: &dyn Fn(usize) -> String, of_size: &dyn Fn(usize) -> String| {
        Vec::from_iter(kinds.clone().map(of_kind).chain(sizes.clone().map(of_size)))
    };
    let for_shunt = each(&|kind| format!("add tcp-opt {kind} drop\n"), &|size| {
        format!("add tcp-opt-mss {size} drop\n")
    });
    let lines = each(&|kind| format!("FORWARD -p tcp --tcp-option {kind} -j DROP"), &|size| {
        format!("FORWARD -p tcp -m tcpmss --mss {size} -j DROP")
    });
    let by_kind =
        String::from_iter(kinds.clone().map(|kind| format!("tcp option {kind} exists drop\n")));
    let set = Vec::from_iter(sizes.clone().map(|size| size.to_string())).join(", ");
    Rules {
        shunt: for_shunt.concat() + &format!("add tcp-opt-mss {MSS} accept\n"),
        iptables: iptables(
            "filter",
            lines.into_iter().chain([format!("FORWARD -p tcp -m tcpmss --mss {MSS} -j ACCEPT")]),
        ),
        nftables: nftables(
            "",
            FORWARD,
            &format!(
                "{by_kind}tcp option maxseg size {{ {set} }} drop\ntcp option maxseg size {MSS} accept"
            ),
        ),
    }
}

/// Eight lengths of the source's prefix by eight of the destination's. Only the last matches.
pub fn masks() -> Rules {
    let networks = (0..MASKS).map(|index| match (24 + index / 8, 23 - index % 8) {
        (from, to) if index + 1 < MASKS => {
            (format!("11.{index}.0.0/{from}"), format!("12.{index}.0.0/{to}"), "drop")
        }
        (from, to) => (format!("{SENDER}/{from}"), format!("10.2.0.0/{to}"), "accept"),
    });
    let all = Vec::from_iter(networks);
    let lines = all.iter().map(|(from, to, verdict)| {
        format!("FORWARD -s {from} -d {to} -j {}", verdict.to_uppercase())
    });
    let rules =
        all.iter().map(|(from, to, verdict)| format!("ip saddr {from} ip daddr {to} {verdict}\n"));
    Rules {
        shunt: all
            .iter()
            .map(|(from, to, verdict)| format!("add ip-saddr {from} ip-daddr {to} {verdict}\n"))
            .collect(),
        iptables: iptables("filter", lines),
        nftables: nftables("", FORWARD, &String::from_iter(rules)),
    }
}
