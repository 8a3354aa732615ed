//! The sets and maps of nftables.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;
use std::{io, thread};

use super::nft_expressions::{self, Names};
use super::nft_registers::data;
use crate::firewall::{Element, Reference, Set, Table, Trust, Verdict, neighbour};
use crate::netlink::headers::Nfgenmsg;
use crate::netlink::{Attributes, Request, Socket};

const NFTA_SET_NAME: u16 = 2;
const NFTA_SET_FLAGS: u16 = 3;
const NFTA_SET_KEY_LEN: u16 = 5;
const NFTA_SET_DATA_TYPE: u16 = 6;
const NFTA_SET_DESC: u16 = 9;
const NFTA_SET_HANDLE: u16 = 16;
const NFTA_SET_EXPR: u16 = 17;
const NFTA_SET_EXPRESSIONS: u16 = 18;
/// The last that is known: how many elements there are.
const NFTA_SET_COUNT: u16 = 20;
const NFTA_SET_DESC_CONCAT: u16 = 2;
const NFTA_SET_FIELD_LEN: u16 = 1;
const NFT_SET_INTERVAL: u32 = 0x4;
const NFT_SET_TIMEOUT: u32 = 0x10;
const NFT_SET_EVAL: u32 = 0x20;
const KNOWN_FLAGS: u32 = 0x1ff;
const NFT_DATA_VERDICT: u32 = 0xffff_ff00;

const NFTA_SET_ELEM_LIST_SET: u16 = 2;
const NFTA_SET_ELEM_LIST_ELEMENTS: u16 = 3;
const NFTA_SET_ELEM_KEY: u16 = 1;
const NFTA_SET_ELEM_DATA: u16 = 2;
const NFTA_SET_ELEM_FLAGS: u16 = 3;
const NFTA_SET_ELEM_EXPR: u16 = 7;
const NFTA_SET_ELEM_KEY_END: u16 = 10;
const NFTA_SET_ELEM_EXPRESSIONS: u16 = 11;
const NFT_SET_ELEM_INTERVAL_END: u32 = 1;
const NFT_SET_ELEM_CATCHALL: u32 = 2;

const EXPIRING: Trust = Trust::Outsiders("expire");
const STATEFUL: Trust = Trust::Outsiders("count or limit");
const TRIES: usize = 10;
const REHASH_TIME: Duration = Duration::from_millis(20);

pub fn declare(attributes: Attributes<'_>, table: &mut Table, names: &mut Names) -> io::Result<()> {
    let name = attributes.get(NFTA_SET_NAME).unwrap_or_default();
    let flags = attributes.big_endian(NFTA_SET_FLAGS).unwrap_or(0);
    let key_length = attributes.big_endian(NFTA_SET_KEY_LEN).unwrap_or(0) as usize;
    let mut fields = Vec::new();
    if flags & NFT_SET_INTERVAL != 0 {
        for (_, field) in attributes.nested(NFTA_SET_DESC)?.nested(NFTA_SET_DESC_CONCAT)?.iter() {
            fields.push(field.nested()?.big_endian(NFTA_SET_FIELD_LEN).unwrap_or(0) as usize);
        }
        if fields.len() < 2 {
            fields = vec![key_length];
        }
    }
    let trust = if flags & !KNOWN_FLAGS != 0 || !attributes.ends_by(NFTA_SET_COUNT) {
        Trust::None("has a flag or attribute that is not handled".into())
    } else if flags & NFT_SET_EVAL != 0 {
        Trust::None("is dynamic".into())
    } else if flags & NFT_SET_TIMEOUT != 0 {
        EXPIRING
    } else if attributes.get(NFTA_SET_EXPR).or(attributes.get(NFTA_SET_EXPRESSIONS)).is_some() {
        STATEFUL
    } else {
        Trust::Whole
    };
    let identity = attributes.big_endian_64(NFTA_SET_HANDLE).unwrap_or(0);
    names.sets.insert(name.name().into(), Reference { index: table.sets.len(), identity });
    let has_verdicts = attributes.big_endian(NFTA_SET_DATA_TYPE) == Some(NFT_DATA_VERDICT);
    table.sets.push(Set {
        name: name.text(),
        key_length,
        fields,
        has_verdicts,
        trust,
        ..Default::default()
    });
    Ok(())
}

/// Reads every verdict map, and the sets that lie on `course`. `request` names the table.
pub fn fill(
    socket: &mut Socket,
    course: crate::snapshot::Course,
    request: &Request,
    table: &mut Table,
    names: &Names,
) -> io::Result<()> {
    let mut fill_where = |table: &mut Table, wanted: &dyn Fn(usize, &Set) -> bool| {
        for (name, &Reference { index, .. }) in &names.sets {
            if wanted(index, &table.sets[index]) {
                let request = request.clone().name(NFTA_SET_ELEM_LIST_SET, name);
                fill_one(socket, &request, &mut table.sets[index], names)?;
            }
        }
        Ok(())
    };
    fill_where(table, &|_, set| set.has_verdicts)?;
    let reached: BTreeSet<usize> = table.reach(course).1;
    fill_where(table, &|index, set| {
        reached.contains(&index) && !set.has_verdicts && !matches!(set.trust, Trust::None(_))
    })
}

/// An element as the kernel lists it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Listed {
    key: Box<[u8]>,
    key_end: Option<Box<[u8]>>,
    flags: u32,
    verdict: Option<Verdict>,
    stateful: bool,
    understood: bool,
}

fn fill_one(
    socket: &mut Socket,
    request: &Request,
    set: &mut Set,
    names: &Names,
) -> io::Result<()> {
    let mut listed = list_whole(socket, request, names, set.trust == EXPIRING)?;
    let by_boundaries = set.fields.len() == 1;
    if listed
        .iter()
        .any(|element| !element.understood || (by_boundaries && element.key_end.is_some()))
    {
        set.trust = Trust::None("has an element that is not handled".into());
    } else if set.trust == EXPIRING && by_boundaries {
        // Half of an interval may be gone.
        set.trust = Trust::None("has intervals that expire".into());
    } else if set.trust == Trust::Whole && listed.iter().any(|element| element.stateful) {
        set.trust = STATEFUL;
    }
    let catch_all =
        listed.extract_if(.., |element| element.flags & NFT_SET_ELEM_CATCHALL != 0).last();
    set.catch_all = catch_all.map(|element| element.verdict);
    set.elements = if by_boundaries {
        intervals(listed)
    } else {
        listed
            .into_iter()
            .map(|Listed { key, key_end, verdict, .. }| Element {
                low: key,
                high: key_end,
                verdict,
            })
            .collect()
    };
    Ok(())
}

/// `__nft_rbtree_lookup()`: a start holds up to the next start or end.
fn intervals(mut listed: Vec<Listed>) -> Vec<Element> {
    let starts = |boundary: &Listed| boundary.flags & NFT_SET_ELEM_INTERVAL_END == 0;
    listed.sort_unstable_by(|a, b| (&a.key, starts(a)).cmp(&(&b.key, starts(b))));
    let interval = |(at, start): (usize, &Listed)| {
        let last = listed.get(at + 1).and_then(|next| neighbour(&next.key, false));
        let high = Some(last.unwrap_or_else(|| vec![!0; start.key.len()].into()));
        Element { low: start.key.clone(), high, verdict: start.verdict }
    };
    listed.iter().enumerate().filter(|(_, boundary)| starts(boundary)).map(interval).collect()
}

/// Each datagram of a dump skips as many elements as came before. If the table is rehashed between
/// two, some come twice and as many never; if some expire, others are just missed.
fn list_whole(
    socket: &mut Socket,
    request: &Request,
    names: &Names,
    expiring: bool,
) -> io::Result<Vec<Listed>> {
    let mut before = HashSet::new();
    for _ in 0..TRIES {
        let listed = list(socket, request, names)?;
        if expiring {
            if listed.iter().all(|element| before.contains(element)) {
                return Ok(listed);
            }
            before.extend(listed);
        } else if listed.iter().collect::<HashSet<_>>().len() == listed.len() {
            return Ok(listed);
        } else {
            thread::sleep(REHASH_TIME);
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}

fn list(socket: &mut Socket, request: &Request, names: &Names) -> io::Result<Vec<Listed>> {
    let mut listed = Vec::new();
    socket.stream(request, |message| {
        let (_, attributes) = message.payload.split::<Nfgenmsg>()?;
        for (_, element) in attributes.nested(NFTA_SET_ELEM_LIST_ELEMENTS)?.iter() {
            let element = element.nested()?;
            let flags = element.big_endian(NFTA_SET_ELEM_FLAGS).unwrap_or(0);
            listed.push(Listed {
                key: data(element, NFTA_SET_ELEM_KEY).unwrap_or_default().into(),
                key_end: data(element, NFTA_SET_ELEM_KEY_END).map(Into::into),
                flags,
                verdict: nft_expressions::verdict(element.nested(NFTA_SET_ELEM_DATA)?, names),
                stateful: element
                    .get(NFTA_SET_ELEM_EXPR)
                    .or(element.get(NFTA_SET_ELEM_EXPRESSIONS))
                    .is_some(),
                understood: flags <= 3 && element.ends_by(NFTA_SET_ELEM_EXPRESSIONS),
            });
        }
        Ok(())
    })?;
    Ok(listed)
}
