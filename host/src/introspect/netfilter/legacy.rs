//! Follows the tables of legacy iptables. They announce nothing, and are read through socket options.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::{Counts, legacy_table};
use crate::firewall::{Backend, Scope, Table};
use crate::introspect::pacer::Pacer;
use crate::introspect::procfs;
use crate::{Family, sockopt};

const SO_GET_INFO: libc::c_int = 64;
const SO_GET_ENTRIES: libc::c_int = 65;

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
    tables: BTreeMap<(Family, String), (Info, Arc<Table>)>,
    pacer: Pacer,
}

impl LegacyIptables {
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values().map(|(_, table)| table)
    }

    /// A new rule shows in a table's summary. A new policy or a replaced rule may show only in its
    /// contents, which are read as often as their size allows, or if `forced`. Returns whether
    /// every table held still.
    pub fn poll(&mut self, forced: bool) -> io::Result<bool> {
        let thorough = forced || self.pacer.is_due();
        let tables = &mut self.tables;
        let mut read = || {
            let mut known = std::mem::take(tables);
            let mut whole = true;
            for source in sources()? {
                let key = (source.family, source.name.clone());
                let before = known.remove(&key);
                let read = match &before {
                    Some((info, table)) if !thorough && *info == source.info => Some(table.clone()),
                    _ => source.read(&mut Counts::new())?.map(Arc::new),
                };
                whole &= read.is_some();
                // An unchanged table stays the same object, which makes comparing it free.
                let same =
                    before.map(|(_, table)| table).filter(|table| Some(table) == read.as_ref());
                tables.extend(same.or(read).map(|table| (key, (source.info, table))));
            }
            Ok(whole)
        };
        if thorough { self.pacer.run(read) } else { read() }
    }
}

/// `None` if a table was replaced meanwhile.
pub fn read_all(counts: &mut Counts) -> io::Result<Option<Vec<Table>>> {
    sources()?.iter().map(|source| source.read(counts)).collect()
}

struct Source {
    family: Family,
    name: String,
    socket: OwnedFd,
    info: Info,
}

fn sources() -> io::Result<Vec<Source>> {
    let mut sources = Vec::new();
    for (family, list) in [(Family::Ipv4, "ip_tables_names"), (Family::Ipv6, "ip6_tables_names")] {
        // Asking for a table that is not in this list would create it.
        for name in procfs::read_optional(&format!("/proc/thread-self/net/{list}"))?.lines() {
            let domain = AddressFamily::from_raw(family.code().into());
            let socket = socket_with(domain, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
            let mut info = Info::zeroed();
            info.name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
            get_option(&socket, family, SO_GET_INFO, bytes_of_mut(&mut info))?;
            sources.push(Source { family, name: name.into(), socket, info });
        }
    }
    Ok(sources)
}

impl Source {
    /// `None` if the table has been replaced since its summary was read.
    fn read(&self, counts: &mut Counts) -> io::Result<Option<Table>> {
        let Self { family, name, socket, info } = self;
        let mut buffer = [&info.name, bytes_of(&info.size)].concat();
        let start = buffer.len().next_multiple_of(align_of::<u64>());
        buffer.resize(start + info.size as usize, 0);
        match get_option(socket, *family, SO_GET_ENTRIES, &mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            other => other?,
        }
        let mut after = *info;
        get_option(socket, *family, SO_GET_INFO, bytes_of_mut(&mut after))?;
        let hooks = std::array::from_fn(|hook| {
            let offsets = (info.first_rule[hook] as usize, info.policy[hook] as usize);
            (info.valid_hooks >> hook & 1 != 0).then_some(offsets)
        });
        let unreadable = || Table {
            lacks_rules: true,
            ..Table::new(Backend::Legacy, Scope::of(*family), name.clone())
        };
        let decode = || legacy_table::decode(*family, name, &hooks, &buffer[start..], counts);
        Ok((after == *info).then(decode).map(|table| table.unwrap_or_else(unreadable)))
    }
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
