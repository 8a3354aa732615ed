//! Follows the ipsets that rules refer to by index. They announce nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use rustix::net::netlink::NETFILTER;

use crate::Family;
use crate::firewall::{Ipset, IpsetEntry, Trust};
use crate::introspect::pacer::Pacer;
use crate::netlink::headers::Nfgenmsg;
use crate::netlink::{Attributes, Request, Socket, Value, errno};

const PROTOCOL: u8 = 7;
const CMD_LIST: u16 = 7;
const CMD_GET_BYINDEX: u16 = 15;
const ATTR_PROTOCOL: u16 = 1;
const ATTR_SETNAME: u16 = 2;
const ATTR_TYPENAME: u16 = 3;
const ATTR_FAMILY: u16 = 5;
const ATTR_FLAGS: u16 = 6;
const ATTR_DATA: u16 = 7;
const ATTR_ADT: u16 = 8;
const ATTR_INDEX: u16 = 11;
const NET_BYTE_ORDER: u16 = 1 << 14;
const FLAG_LIST_HEADER: u32 = 1 << 2;

/// In a set's header and in its entries.
const IP: u16 = 1;
const CIDR: u16 = 3;
const PORT: u16 = 4;
const TIMEOUT: u16 = 6;
const PROTO: u16 = 7;
const CADT_FLAGS: u16 = 8;
const BITMASK: u16 = 12;
const NETMASK: u16 = 20;
const REFERENCES: u16 = 25;
const MEMSIZE: u16 = 26;
const NOMATCH: u32 = 1 << 2;
const WITH_COUNTERS: u32 = 1 << 3;
/// Counters, comments, forceadd and skbinfo.
const KNOWN_SET_FLAGS: u32 = 0xf << 3;
const TRIES: usize = 3;

/// What a listing says before its entries. Adding, deleting and swapping nearly always change it.
#[derive(Clone, PartialEq)]
struct Summary {
    name: Vec<u8>,
    kind: String,
    family: u8,
    header: Vec<(u16, Vec<u8>)>,
}

#[derive(Default)]
pub struct Ipsets {
    socket: Option<Socket>,
    /// Without a summary if it is to be read again.
    known: BTreeMap<u16, (Option<Summary>, Arc<Ipset>)>,
    pacer: Pacer,
    /// To give a summary the kernel goes through all the buckets of a set.
    summary_pacer: Pacer<100>,
}

impl Ipsets {
    /// For new rules, in which an index may stand for another set.
    pub fn distrust(&mut self) {
        self.summary_pacer = Pacer::default();
    }

    /// Reads a set again if its summary has changed, and all as often as their size allows.
    pub fn poll(
        &mut self,
        wanted: &BTreeSet<u16>,
        forced: bool,
    ) -> io::Result<BTreeMap<u16, Arc<Ipset>>> {
        if forced || self.summary_pacer.is_due() || !wanted.iter().eq(self.known.keys()) {
            self.read(wanted, forced)?;
        }
        Ok(self.known.iter().map(|(&index, (_, set))| (index, set.clone())).collect())
    }

    fn read(&mut self, wanted: &BTreeSet<u16>, forced: bool) -> io::Result<()> {
        let mut before = std::mem::take(&mut self.known);
        // Asking would load the module.
        if wanted.is_empty() {
            return Ok(());
        }
        let socket = match &mut self.socket {
            Some(socket) => socket,
            None => {
                self.socket.insert(Socket::optional(NETFILTER)?.ok_or(io::ErrorKind::Unsupported)?)
            }
        };
        let thorough = forced || self.pacer.is_due();
        let known = &mut self.known;
        let summaries = wanted
            .iter()
            .map(|&index| Ok(summary_of(socket, index)?.map(|summary| (index, summary))));
        let summaries: Vec<_> = self.summary_pacer.run(|| summaries.collect::<io::Result<_>>())?;
        let read_all = || -> io::Result<()> {
            for (index, summary) in summaries.into_iter().flatten() {
                let state = match before.remove(&index) {
                    Some(state) if !thorough && state.0.as_ref() == Some(&summary) => state,
                    before => {
                        let (summary, set) = read_settled(socket, index, summary)?;
                        // An unchanged set stays the same object, which makes comparing it free.
                        (
                            summary,
                            before
                                .map(|state| state.1)
                                .filter(|before| **before == set)
                                .unwrap_or_else(|| set.into()),
                        )
                    }
                };
                known.insert(index, state);
            }
            Ok(())
        };
        if thorough { self.pacer.run(read_all) } else { read_all() }
    }
}

fn request(command: u16) -> Request {
    let kind = (libc::NFNL_SUBSYS_IPSET as u16) << 8 | command;
    Request::new(kind, Nfgenmsg::default()).number(ATTR_PROTOCOL, PROTOCOL)
}

/// `None` if the set has gone, or has just been renamed.
fn summary_of(socket: &mut Socket, index: u16) -> io::Result<Option<Summary>> {
    let mut ask = || {
        let by_index = request(CMD_GET_BYINDEX).number(ATTR_INDEX | NET_BYTE_ORDER, index.to_be());
        let name = socket.get(&by_index, |message| {
            Ok(message
                .payload
                .split::<Nfgenmsg>()?
                .1
                .get(ATTR_SETNAME)
                .unwrap_or_default()
                .name()
                .to_vec())
        })?;
        let header = request(CMD_LIST)
            .name(ATTR_SETNAME, &name)
            .number(ATTR_FLAGS | NET_BYTE_ORDER, FLAG_LIST_HEADER.to_be());
        socket.dump(&header, |message| summary(message.payload.split::<Nfgenmsg>()?.1))
    };
    match ask() {
        Err(error) if errno(&error) == Some(libc::ENOENT) => Ok(None),
        found => Ok(found?.pop().filter(|found| found.0 == index).map(|found| found.1)),
    }
}

fn summary(attributes: Attributes<'_>) -> io::Result<Option<(u16, Summary)>> {
    let header = attributes.nested(ATTR_DATA)?.iter().filter(|&(kind, _)| kind != REFERENCES);
    let summary = Summary {
        name: attributes.get(ATTR_SETNAME).unwrap_or_default().name().into(),
        kind: attributes.text(ATTR_TYPENAME).unwrap_or_default(),
        family: attributes.number(ATTR_FAMILY).unwrap_or(0),
        header: header.map(|(kind, value)| (kind, value.0.to_vec())).collect(),
    };
    Ok(attributes.number(ATTR_INDEX).map(|index| (u16::from_be(index), summary)))
}

/// The set with the summary that held throughout its reading.
fn read_settled(
    socket: &mut Socket,
    index: u16,
    mut summary: Summary,
) -> io::Result<(Option<Summary>, Ipset)> {
    for _ in 0..TRIES {
        let mut set = summary.empty_set();
        let listed = match set.trust {
            Trust::None(_) => return Ok((Some(summary), set)),
            _ => read_entries(socket, &summary.name, &mut set),
        };
        let Some(after) = summary_of(socket, index)? else { break };
        if after == summary {
            return listed.map(|()| (Some(summary), set));
        }
        summary = after;
    }
    Ok((None, Ipset { trust: Trust::None("keeps changing".into()), ..summary.empty_set() }))
}

fn read_entries(socket: &mut Socket, name: &[u8], set: &mut Ipset) -> io::Result<()> {
    // The kernel refuses to swap a set while it is being listed, so decoding waits.
    let parts = socket.dump(&request(CMD_LIST).name(ATTR_SETNAME, name), |message| {
        Ok(Some(message.payload.0.to_vec()))
    })?;
    for part in parts {
        for (_, entry) in Value(&part).split::<Nfgenmsg>()?.1.nested(ATTR_ADT)?.iter() {
            let entry = entry.nested()?;
            set.entries.push(IpsetEntry {
                prefix_length: entry.number(CIDR).unwrap_or(128),
                nomatch: entry.big_endian(CADT_FLAGS).unwrap_or(0) & NOMATCH != 0,
                address: address(entry.get(IP)).ok_or(io::ErrorKind::InvalidData)?,
                protocol: entry.number(PROTO).unwrap_or(0),
                port: entry.number(PORT).map_or(0, u16::from_be),
            });
        }
    }
    set.entries.sort_unstable();
    Ok(())
}

fn address(nest: Option<Value<'_>>) -> Option<[u8; 16]> {
    let (_, Value(bytes)) = nest?.nested().ok()?.iter().next()?;
    Some(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
}

impl Summary {
    fn get(&self, kind: u16) -> Option<Value<'_>> {
        self.header.iter().find(|field| field.0 == kind).map(|field| Value(&field.1))
    }

    fn empty_set(&self) -> Ipset {
        let flags = self.get(CADT_FLAGS).and_then(Value::read).map_or(0, u32::from_be);
        let trust = if !["hash:ip", "hash:net", "hash:ip,port", "hash:net,port"]
            .contains(&self.kind.as_str())
        {
            Trust::None(format!("is of type {}", self.kind))
        } else if flags & !KNOWN_SET_FLAGS != 0
            || self.header.iter().any(|field| matches!(field.0, 13..=16) || field.0 > MEMSIZE)
        {
            Trust::None("has an option that is not handled".into())
        } else if self.get(TIMEOUT).is_some() {
            Trust::Outsiders("expire")
        } else if flags & WITH_COUNTERS != 0 {
            Trust::Outsiders("count")
        } else {
            Trust::Whole
        };
        let host_bits = self
            .get(NETMASK)
            .and_then(Value::read::<u8>)
            .and_then(|bits| u128::MAX.checked_shr(bits.into()));
        Ipset {
            name: Value(&self.name).text(),
            family: Family::from_code(self.family),
            has_ports: self.kind.ends_with(",port"),
            has_exceptions: self.kind.starts_with("hash:net"),
            mask: address(self.get(BITMASK)).unwrap_or((!host_bits.unwrap_or(0)).to_be_bytes()),
            trust,
            entries: Vec::new(),
        }
    }
}
