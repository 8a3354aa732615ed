//! The sysctls and counters that belong to no one link.

use std::{fs, io};

use crate::PerFamily;
use crate::snapshot::{Conf, Sysctls};

/// Empty where the kernel was built without the feature.
pub fn read_optional(path: &str) -> io::Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        other => other,
    }
}

pub fn sysctls() -> io::Result<Sysctls> {
    let read = |name: &str| -> io::Result<u32> {
        let text = read_optional(&format!("/proc/sys/net/{name}"))?;
        Ok(text.trim().parse::<i32>().unwrap_or(0) as u32)
    };
    let ipv4 = Conf {
        // This one always exists, so an unmounted /proc is an error rather than a row of zeros.
        forwarding: fs::read_to_string("/proc/sys/net/ipv4/ip_forward")?.trim() != "0",
        rp_filter: read("ipv4/conf/all/rp_filter")?,
        accept_local: read("ipv4/conf/all/accept_local")? != 0,
        send_redirects: read("ipv4/conf/all/send_redirects")? != 0,
        accept_redirects: read("ipv4/conf/all/accept_redirects")? != 0,
        skips_dead_links: read("ipv4/conf/all/ignore_routes_with_linkdown")? != 0,
        ..Default::default()
    };
    let ipv6 = Conf { forwarding: read("ipv6/conf/all/forwarding")? != 0, ..Default::default() };
    let ports = read_optional("/proc/sys/net/ipv4/ip_local_port_range")?;
    let mut ports = ports.split_whitespace().map(|port| port.parse().unwrap_or(0));
    Ok(Sysctls {
        forwarding_sets_priority: read("ipv4/ip_forward_update_priority")? != 0,
        default_ttl: read("ipv4/ip_default_ttl")? as u8,
        local_ports: [(); 2].map(|()| ports.next().unwrap_or(0)),
        bridges_call: PerFamily {
            ipv4: read("bridge/bridge-nf-call-iptables")? != 0,
            ipv6: read("bridge/bridge-nf-call-ip6tables")? != 0,
        },
        bridges_call_for_tagged: read("bridge/bridge-nf-filter-vlan-tagged")? != 0,
        all: PerFamily { ipv4, ipv6 },
        multipath_hash_policy: PerFamily {
            ipv4: read("ipv4/fib_multipath_hash_policy")?,
            ipv6: read("ipv6/fib_multipath_hash_policy")?,
        },
        ip_forward_use_pmtu: read("ipv4/ip_forward_use_pmtu")? != 0,
        connection_accounting: read("netfilter/nf_conntrack_acct")? != 0,
        connection_timeouts: [
            read("netfilter/nf_conntrack_tcp_timeout_established")?,
            read("netfilter/nf_conntrack_udp_timeout")?,
            read("netfilter/nf_conntrack_udp_timeout_stream")?,
        ],
    })
}

/// How many messages have arrived that can change routes unannounced.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct IcmpCounters {
    pub redirects: PerFamily<u64>,
    pub advertisements: u64,
}

pub fn icmp_counters() -> io::Result<IcmpCounters> {
    let number = |text: Option<&str>| text.and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    let ipv4 = read_optional("/proc/thread-self/net/snmp")?;
    let mut rows = ipv4.lines().filter(|line| line.starts_with("Icmp:")).map(str::split_whitespace);
    let (names, values) = (rows.next().into_iter().flatten(), rows.next().into_iter().flatten());
    let ipv4 = names.zip(values).find(|&(name, _)| name == "InRedirects").map(|(_, value)| value);

    let ipv6 = read_optional("/proc/thread-self/net/snmp6")?;
    let ipv6 = |name| number(ipv6.lines().find_map(|line| line.strip_prefix(name)));
    Ok(IcmpCounters {
        redirects: PerFamily { ipv4: number(ipv4), ipv6: ipv6("Icmp6InRedirects") },
        advertisements: ipv6("Icmp6InRouterAdvertisements"),
    })
}

/// How many UDP datagrams the namespace's own sockets have sent.
pub fn datagrams_sent() -> io::Result<u64> {
    let ipv4 = read_optional("/proc/thread-self/net/snmp")?;
    let mut rows = ipv4.lines().filter(|line| line.starts_with("Udp:")).map(str::split_whitespace);
    let ipv4 = rows.next().into_iter().flatten().zip(rows.next().into_iter().flatten());
    let ipv6 = read_optional("/proc/thread-self/net/snmp6")?;
    let all = ipv4.chain(ipv6.lines().filter_map(|line| line.split_once(char::is_whitespace)));
    let sent = all.filter(|(name, _)| ["OutDatagrams", "Udp6OutDatagrams"].contains(name));
    Ok(sent.filter_map(|(_, count)| count.trim().parse::<u64>().ok()).sum())
}
