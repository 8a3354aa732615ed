//! The order in which Linux takes a packet through chains, conntrack and NAT. It comes
//! from the kernel's own lists of hooks, since nothing else tells it for equal priorities.

use super::program::Site;
use super::{Backend, Chain, Ruleset, Table};
use crate::graph::Obstacle;
use crate::snapshot::{Course, Firewall, Hook, HookPoint};
use crate::{Family, Reason, abi};

/// Hook functions that leave the fast path's packets alone.
const HARMLESS: [&str; 8] = [
    // These act on new connections, and on those with a helper or a sequence adjustment.
    "nf_confirm",
    "ipv4_confirm",
    "ipv6_confirm",
    // Stands in for a hook that is being removed.
    "accept_all",
    // br_netfilter's, for packets that come from a bridge.
    "ip_sabotage_in",
    // These act on labels, which a forwarded packet gets only from rules, IP options or IPsec.
    "selinux_ip_forward",
    "selinux_ip_postroute",
    "apparmor_ip_postroute",
];

const LEGACY: [&str; 4] =
    ["ipt_do_table", "ip6t_do_table", "iptable_mangle_hook", "ip6table_mangle_hook"];

#[derive(Debug, Default)]
pub struct Sequence {
    /// The base chains that do more than accept.
    pub segments: [Vec<(HookPoint, Site)>; abi::SEGMENT_COUNT as usize],
    /// A set of `filter_flag`.
    pub flags: u32,
}

impl Sequence {
    /// The error keeps all of `family` with Linux.
    pub fn of(firewall: &Firewall, family: Family, course: Course) -> Result<Self, Obstacle> {
        let mut sequence = Self::default();
        let rules = &firewall.rules;
        if let Some(table) = rules
            .tables
            .iter()
            .find(|table| table.lacks_rules && table.scope != super::Scope::Bridge)
        {
            let why = match table.backend {
                Backend::Nftables => "a rule is too large for the kernel to list it",
                Backend::Legacy => "it is not laid out as iptables does it",
            };
            let title = super::table_title(table.backend, table.scope, &table.name);
            let detail = format!("{title} cannot be read in full: {why}");
            return Err(Obstacle::new(Reason::Firewall, detail).only(family));
        }
        let mut ingress: Vec<_> = base_chains(rules, family, HookPoint::Ingress, false)
            .filter(|(_, table, chain)| !table.dormant && chain.is_active())
            .collect();
        ingress.sort_by_key(|(_, _, chain)| chain.base.as_ref().map(|base| base.priority));
        sequence.segments[0].extend(ingress.iter().map(|&(site, ..)| (HookPoint::Ingress, site)));

        let mut segment = abi::SEGMENT_BEFORE_TRACKING;
        let mut translations = 0;
        for hook in &firewall.hooks[family] {
            if hook.point != HookPoint::Prerouting {
                segment = segment.max(abi::SEGMENT_BEFORE_SNAT);
            }
            match hook.function.as_str() {
                function if HARMLESS.contains(&function) => {}
                "ipv4_conntrack_defrag" | "ipv6_defrag" => {
                    sequence.flags |= abi::FILTER_REASSEMBLES
                }
                "ipv4_conntrack_in" | "ipv6_conntrack_in"
                    if segment == abi::SEGMENT_BEFORE_TRACKING =>
                {
                    sequence.flags |= abi::FILTER_TRACKS;
                    segment = abi::SEGMENT_BEFORE_DNAT;
                }
                function if course == Course::Delivered && function.starts_with("nf_nat_ipv") => {
                    let chains = nat_chains(rules, family, hook.point)
                        .into_iter()
                        .filter(|_| sequence.flags & abi::FILTER_TRACKS != 0);
                    sequence.segments[segment as usize]
                        .extend(chains.map(|site| (hook.point, site)));
                }
                "nf_nat_ipv4_pre_routing" | "nf_nat_ipv6_in" => {
                    (segment, translations) = (abi::SEGMENT_BEFORE_ROUTING, translations + 1);
                }
                "nf_nat_ipv4_out" | "nf_nat_ipv6_out" => {
                    (segment, translations) = (abi::SEGMENT_LAST, translations + 1);
                }
                _ => {
                    let site = chain_of(rules, family, hook).map_err(|why| why.only(family))?;
                    if rules.tables[site.table].chains[site.chain].is_active() {
                        sequence.segments[segment as usize].push((hook.point, site));
                    }
                }
            }
        }
        if translations == 2 {
            sequence.flags |= abi::FILTER_TRANSLATES;
        }
        Ok(sequence)
    }

    /// NAT alone does nothing, since it acts only on tracked connections.
    pub fn is_idle(&self) -> bool {
        self.flags & !abi::FILTER_TRANSLATES == 0 && self.segments.iter().all(Vec::is_empty)
    }
}

fn base_chains(
    rules: &Ruleset,
    family: Family,
    point: HookPoint,
    translates: bool,
) -> impl Iterator<Item = (Site, &Table, &Chain)> {
    let tables = rules.tables.iter().enumerate().filter(move |(_, table)| table.scope.sees(family));
    tables.flat_map(move |(table_index, table)| {
        let chains = table.chains.iter().enumerate().filter(move |(_, chain)| {
            chain
                .base
                .as_ref()
                .is_some_and(|base| (base.point, base.translates) == (Some(point), translates))
        });
        chains.map(move |(index, chain)| {
            (Site { table: table_index, chain: index, rule: None }, &**table, chain)
        })
    })
}

/// Each has its turn until one translates, which only Linux can.
fn nat_chains(rules: &Ruleset, family: Family, point: HookPoint) -> Vec<Site> {
    let chains = base_chains(rules, family, point, true);
    let mut chains =
        Vec::from_iter(chains.filter(|(_, table, chain)| !table.dormant && chain.is_active()));
    chains.sort_by_key(|(_, table, chain)| match table.backend {
        Backend::Legacy if point == HookPoint::Input => Some(libc::NF_IP_PRI_NAT_SRC),
        Backend::Legacy => Some(libc::NF_IP_PRI_NAT_DST),
        Backend::Nftables => chain.base.as_ref().map(|base| base.priority),
    });
    chains.into_iter().map(|(site, ..)| site).collect()
}

fn chain_of(rules: &Ruleset, family: Family, hook: &Hook) -> Result<Site, Obstacle> {
    let (function, point) = (hook.function.as_str(), hook.point.name());
    let backend = if hook.is_nftables() {
        Backend::Nftables
    } else if LEGACY.contains(&function) {
        Backend::Legacy
    } else if function.starts_with("ip_vs_") {
        return Err(Obstacle::new(Reason::Ipvs, "IPVS has services, and may rewrite packets"));
    } else {
        let detail = format!("the kernel function {function} is on the {point} hook");
        return Err(Obstacle::new(Reason::Firewall, detail));
    };
    let is_hooked = |table: &Table, chain: &Chain| match (backend, hook.handles) {
        _ if table.backend != backend => false,
        (Backend::Legacy, _) => legacy_priorities(&table.name).contains(&hook.priority),
        (_, Some(handles)) => handles == (table.handle, chain.handle),
        (_, None) => {
            !table.dormant && chain.base.as_ref().is_some_and(|base| base.priority == hook.priority)
        }
    };
    let mut found = base_chains(rules, family, hook.point, false)
        .filter(|(_, table, chain)| is_hooked(table, chain));
    match (found.next(), found.next()) {
        (Some((site, ..)), None) => Ok(site),
        (None, _) => {
            let detail = format!(
                "a chain on the {point} hook, at priority {}, has not been read yet",
                hook.priority
            );
            Err(Obstacle::new(Reason::CatchingUp, detail))
        }
        (Some(_), Some(_)) => {
            let detail = format!(
                "two chains have priority {} on the {point} hook, and this kernel does not show their order",
                hook.priority
            );
            Err(Obstacle::new(Reason::Firewall, detail).remedy("give each chain its own priority"))
        }
    }
}

/// `NF_IP_PRI_*`; `raw` can be set to come before reassembly.
fn legacy_priorities(table: &str) -> &'static [i32] {
    match table {
        "raw" => &[-300, -450],
        "mangle" => &[-150],
        "filter" => &[0],
        "security" => &[50],
        _ => &[],
    }
}

/// Whether a function on a hook does no more than run a chain, or nothing at all.
pub fn is_chain_or_harmless(function: &str) -> bool {
    function.starts_with("nft_do_chain_")
        || LEGACY.contains(&function)
        || HARMLESS.contains(&function)
}
