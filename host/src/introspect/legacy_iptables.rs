//! Which legacy iptables chains can touch a forwarded packet. They announce nothing, and are read
//! through socket options.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::pacer::Pacer;
use super::procfs;
use crate::netlink::Value;
use crate::snapshot::{Chain, HookPoint};
use crate::{Family, sockopt};

const SO_GET_INFO: libc::c_int = 64;
const SO_GET_ENTRIES: libc::c_int = 65;
/// In `xt_standard_target`, whose verdicts are stored as -verdict - 1.
const VERDICT_OFFSET: usize = 32;
const ACCEPT: i32 = -libc::NF_ACCEPT - 1;

/// `ipt_getinfo` and `ip6t_getinfo`.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Info {
    name: [u8; 32],
    valid_hooks: u32,
    first_rule: [u32; 5],
    policy: [u32; 5],
    rules: u32,
    size: u32,
}

#[derive(Default)]
pub struct LegacyIptables {
    tables: BTreeMap<(Family, String), (Info, Vec<Chain>)>,
    pacer: Pacer,
}

impl LegacyIptables {
    /// A new rule shows in a table's summary. A new policy shows only in its contents, which are
    /// read as often as their size allows, or if `forced`.
    pub fn active_chains(&mut self, forced: bool) -> io::Result<Vec<Chain>> {
        let mut known = std::mem::take(&mut self.tables);
        let tables = &mut self.tables;
        if forced || self.pacer.is_due() {
            self.pacer.run(|| read_tables(&mut BTreeMap::new(), tables))?;
        } else {
            read_tables(&mut known, tables)?;
        }
        Ok(tables.values().flat_map(|(_, chains)| chains).cloned().collect())
    }
}

type Tables = BTreeMap<(Family, String), (Info, Vec<Chain>)>;

fn read_tables(known: &mut Tables, tables: &mut Tables) -> io::Result<()> {
    for (family, list) in [(Family::Ipv4, "ip_tables_names"), (Family::Ipv6, "ip6_tables_names")] {
        // Asking for a table that is not in this list would create it.
        for name in procfs::read_optional(&format!("/proc/thread-self/net/{list}"))?.lines() {
            let key = (family, name.to_owned());
            let table = read_table(family, name, known.remove(&key))?;
            tables.insert(key, table);
        }
    }
    Ok(())
}

fn read_table(
    family: Family,
    name: &str,
    known: Option<(Info, Vec<Chain>)>,
) -> io::Result<(Info, Vec<Chain>)> {
    let domain = AddressFamily::from_raw(family.code().into());
    let socket = socket_with(domain, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let mut info = Info::zeroed();
    info.name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
    get_option(&socket, family, SO_GET_INFO, bytes_of_mut(&mut info))?;
    if let Some(known) = known.filter(|(before, _)| *before == info) {
        return Ok(known);
    }

    let mut contents = None;
    let mut chains = Vec::new();
    for (point, hook) in HookPoint::FORWARDING {
        if info.valid_hooks & 1 << hook == 0 {
            continue;
        }
        let policy = info.policy[hook as usize];
        let mut has_rules = info.first_rule[hook as usize] != policy;
        if !has_rules {
            match contents.get_or_insert_with(|| read_contents(&socket, family, &info)) {
                Ok(rules) if verdict(rules, family, policy as usize) == Some(ACCEPT) => continue,
                Ok(_) => {}
                // The table was replaced under us; the next poll sees a new summary.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => has_rules = true,
                Err(error) => return Err(io::Error::new(error.kind(), error.to_string())),
            }
        }
        let (table, name) = (name.to_owned(), point.name().to_uppercase());
        chains.push(Chain { legacy: true, family: Some(family), table, name, point, has_rules });
    }
    Ok((info, chains))
}

fn read_contents(socket: &OwnedFd, family: Family, info: &Info) -> io::Result<Vec<u8>> {
    let mut buffer = [&info.name, bytes_of(&info.size)].concat();
    let start = buffer.len().next_multiple_of(align_of::<u64>());
    buffer.resize(start + info.size as usize, 0);
    get_option(socket, family, SO_GET_ENTRIES, &mut buffer)?;
    buffer.drain(..start);
    Ok(buffer)
}

fn verdict(rules: &[u8], family: Family, rule: usize) -> Option<i32> {
    // The place of `target_offset` in `ipt_entry` and in `ip6t_entry`.
    let field = if family == Family::Ipv4 { 88 } else { 140 };
    let target: u16 = Value(rules).at(rule + field)?;
    Value(rules).at(rule + usize::from(target) + VERDICT_OFFSET)
}

fn get_option(
    socket: &OwnedFd,
    family: Family,
    name: libc::c_int,
    buffer: &mut [u8],
) -> io::Result<()> {
    let level = if family == Family::Ipv4 { libc::IPPROTO_IP } else { libc::IPPROTO_IPV6 };
    sockopt::get(socket.as_fd(), level, name, buffer)
}
