//! Decodes the expressions of one nftables rule. Attributes go by their numbers in `nf_tables.h`,
//! and one beyond those that are known makes its expression unsupported.

use std::collections::HashMap;
use std::io;

use super::nft_loads::{self, Load};
use super::nft_registers::{Registers, data};
use crate::Count;
use crate::firewall::xt::Extension;
use crate::firewall::{Item, Query, Reference, Table, Trust, Value, Verdict, key};
use crate::netlink::Attributes;

pub const NFT_OBJECT_COUNTER: u32 = 1;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_DATA_VERDICT: u16 = 2;
const DESTINATION: u16 = 1;

/// They only fill a register, or end the rule.
const TRACELESS: [&str; 4] = ["hash", "rt", "socket", "xfrm"];

/// A table's objects by their names.
#[derive(Default)]
pub struct Names {
    pub chains: HashMap<Vec<u8>, Reference>,
    pub sets: HashMap<Vec<u8>, Reference>,
    pub counters: HashMap<Vec<u8>, Reference>,
}

#[derive(Default)]
pub struct Decoded {
    pub items: Vec<Item>,
    pub counts: Vec<Count>,
    pub comment: Option<String>,
}

struct Decoder<'a> {
    table: &'a mut Table,
    names: &'a Names,
    registers: Registers,
    rule: Decoded,
}

/// Notes in `table` which of its sets the rule changes.
pub fn decode(
    expressions: Attributes<'_>,
    table: &mut Table,
    names: &Names,
) -> io::Result<Decoded> {
    let mut decoder =
        Decoder { table, names, registers: Registers::new(), rule: Decoded::default() };
    for (_, expression) in expressions.iter() {
        let expression = expression.nested()?;
        let name = expression.text(NFTA_EXPR_NAME).unwrap_or_default();
        if decoder.expression(&name, expression.nested(NFTA_EXPR_DATA)?).is_none() {
            decoder.rule.items.push(Item::Unsupported(describe(&name).into()));
        }
    }
    decoder.rule.items.shrink_to_fit();
    Ok(decoder.rule)
}

pub fn count(counter: Attributes<'_>) -> Count {
    let read = |kind| counter.big_endian_64(kind).unwrap_or(0);
    Count { bytes: read(1), packets: read(2) }
}

/// Of an `nft_data`.
pub fn verdict(data: Attributes<'_>, names: &Names) -> Option<Verdict> {
    let verdict = data.get(NFTA_DATA_VERDICT)?.nested().ok()?;
    let chain = || names.chains.get(verdict.get(2)?.name()).copied();
    let known = match verdict.big_endian(1)? as libc::c_int {
        libc::NF_ACCEPT => Some(Verdict::Accept),
        libc::NF_DROP => Some(Verdict::Drop),
        libc::NFT_CONTINUE => Some(Verdict::Continue),
        libc::NFT_BREAK => Some(Verdict::Break),
        libc::NFT_RETURN => Some(Verdict::Return),
        libc::NFT_JUMP => chain().map(Verdict::Jump),
        libc::NFT_GOTO => chain().map(Verdict::Goto),
        _ => None,
    };
    Some(known.unwrap_or(Verdict::Other))
}

/// Completes "needs Linux for ...".
fn describe(expression: &str) -> String {
    match expression {
        "payload" | "exthdr" => "changing the packet".into(),
        "meta" | "ct" => format!("this kind of {expression} set"),
        "dynset" => "changing a set".into(),
        "objref" => "an object other than a counter".into(),
        other => format!("the expression {other}"),
    }
}

impl Decoder<'_> {
    /// `None` if it is unsupported.
    fn expression(&mut self, name: &str, attributes: Attributes<'_>) -> Option<()> {
        let scope = self.table.scope;
        let loads = |last| attributes.get(DESTINATION).is_some() && attributes.ends_by(last);
        let item = match name {
            "cmp" => self.registers.compare(attributes)?,
            "range" => self.registers.range(attributes)?,
            "bitwise" | "byteorder" => return self.compute(name, attributes),
            "payload" if loads(4) => {
                return self.load(
                    "those bytes of the packet",
                    attributes,
                    nft_loads::payload(attributes, scope),
                );
            }
            "meta" if loads(2) => {
                return self.load(
                    "this kind of meta match",
                    attributes,
                    nft_loads::meta(attributes, scope),
                );
            }
            "ct" if loads(3) => {
                return self.load(
                    "this kind of ct match",
                    attributes,
                    nft_loads::conntrack(attributes, scope),
                );
            }
            "fib" if loads(3) => {
                return self.load("this kind of fib match", attributes, nft_loads::fib(attributes));
            }
            "exthdr" if loads(6) => {
                return self.load(
                    "options or extension headers",
                    attributes,
                    nft_loads::extension_header(attributes),
                );
            }
            _ if TRACELESS.contains(&name) => return self.load(&describe(name), attributes, None),
            "meta"
                if attributes.ends_by(3)
                    && attributes.big_endian(2)? == libc::NFT_META_MARK as u32 =>
            {
                self.store(key::MARK, attributes.big_endian(3)?)?
            }
            "ct" if attributes.ends_by(4)
                && attributes.big_endian(2)? == libc::NFT_CT_MARK as u32 =>
            {
                self.store(key::CT_MARK, attributes.big_endian(4)?)?
            }
            "notrack" if attributes.ends_by(0) => {
                self.registers.forget(key::CT_STATE);
                Item::Notrack
            }
            "immediate" if attributes.ends_by(2) => match attributes.big_endian(DESTINATION)? {
                0 => Item::Verdict(verdict(attributes.nested(2).ok()?, self.names)?),
                register => {
                    return self.registers.write(register, Value::constant(data(attributes, 2)?));
                }
            },
            "lookup" if attributes.ends_by(5) => self.lookup(attributes)?,
            "counter" if attributes.ends_by(3) => {
                self.rule.counts.push(count(attributes));
                Item::Count(u8::try_from(self.rule.counts.len() - 1).ok()?)
            }
            "objref"
                if attributes.ends_by(2) && attributes.big_endian(1)? == NFT_OBJECT_COUNTER =>
            {
                Item::CountNamed(*self.names.counters.get(attributes.get(2)?.name())?)
            }
            "match" | "target" if attributes.ends_by(3) => {
                return self.extension(name == "match", attributes);
            }
            "dynset" => {
                let set = self.names.sets.get(attributes.get(1)?.name())?;
                self.table.sets[set.index].trust = Trust::None("packets change".into());
                return None;
            }
            _ => return None,
        };
        self.rule.items.push(item);
        Some(())
    }

    fn load(&mut self, what: &str, attributes: Attributes<'_>, load: Load) -> Option<()> {
        let Some((value, items)) = load else {
            self.rule.items.push(Item::UnknownMatch(what.into()));
            self.registers = Registers::new();
            return Some(());
        };
        self.rule.items.extend(items);
        self.registers.write(attributes.big_endian(DESTINATION)?, value)
    }

    fn compute(&mut self, name: &str, attributes: Attributes<'_>) -> Option<()> {
        let done = match name {
            "bitwise" => self.registers.bitwise(attributes),
            _ => self.registers.byte_order(attributes),
        };
        done.or_else(|| self.load("this kind of arithmetic", attributes, None))
    }

    fn store(&mut self, word: u8, register: u32) -> Option<Item> {
        let assignment = self.registers.read(register, 4)?.assignment_to(word)?;
        self.registers.forget(word);
        Some(Item::Assign(assignment))
    }

    /// Set, source, destination, set id and flags.
    fn lookup(&mut self, attributes: Attributes<'_>) -> Option<Item> {
        let set = *self.names.sets.get(attributes.get(1)?.name())?;
        let key = self
            .registers
            .read(attributes.big_endian(2)?, self.table.sets[set.index].key_length)?;
        match (attributes.big_endian(3), attributes.big_endian(5).unwrap_or(0)) {
            (None, flags @ (0 | 1)) => {
                Some(Item::Lookup { query: Query::Set { set, key }, inverted: flags == 1 })
            }
            (Some(0), 0) => Some(Item::VerdictMap { set, key }),
            // Only members get further, and their data is Linux's business.
            (Some(_), 0) => {
                self.rule
                    .items
                    .push(Item::Lookup { query: Query::Set { set, key }, inverted: false });
                Some(Item::Unsupported("a map to anything but verdicts".into()))
            }
            _ => None,
        }
    }

    /// Name, revision and structure.
    fn extension(&mut self, is_match: bool, attributes: Attributes<'_>) -> Option<()> {
        let extension = Extension {
            name: &attributes.text(1)?,
            revision: attributes.big_endian(2)?,
            data: attributes.get(3)?.0,
            family: self.table.scope.family(),
        };
        if is_match {
            self.rule.comment = self.rule.comment.take().or(extension.comment());
            self.rule.items.extend(extension.as_match());
        } else {
            self.rule.items.extend(extension.as_target());
            self.registers = Registers::new();
        }
        Some(())
    }
}
