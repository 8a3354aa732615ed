//! What `list` and `show tables` tell.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use shunt_loader::Maps;

use crate::image::{Mask, TableId};
use crate::language::{Field, Kind, Rule, Subject, Version};
use crate::{Middlebox, Result, TRACE_MAP, abi};

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub enabled: BTreeSet<String>,
    pub rules: Vec<Listed>,
    pub counters: Counters,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    pub number: usize,
    pub rule: String,
    pub hits: u64,
    /// `host` or `nic`.
    pub place: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub fragments: u64,
    pub table_full: u64,
    pub no_free_tuple: u64,
    pub over_limits: u64,
    pub options_left_out: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TableRow {
    pub version: Version,
    pub fields: String,
    pub rules: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numbers: Option<Vec<usize>>,
}

impl Middlebox {
    /// `on_nic` has the serials of the rules that a NIC applies.
    pub fn list(&self, on_nic: &BTreeSet<u32>) -> Result<Listing> {
        let ledger = self.built.as_ref().map(|built| built.image.ledger());
        let rules = (1..).zip(&self.book.held).map(|(number, held)| Listed {
            number,
            rule: held.rule.to_string(),
            hits: ledger.as_ref().map_or(0, |ledger| ledger.hits(held.name)),
            place: if on_nic.contains(&held.name.serial) { "nic" } else { "host" }.into(),
        });
        let counters = self.kernel.as_ref().map(|kernel| kernel.counters()).transpose()?;
        Ok(Listing {
            enabled: self.book.enabled.clone(),
            rules: rules.collect(),
            counters: counters.unwrap_or_default(),
        })
    }

    pub fn tables(&self, verbose: bool) -> Vec<TableRow> {
        let Some(built) = &self.built else { return Vec::new() };
        let mut users: BTreeMap<TableId, Vec<usize>> = BTreeMap::new();
        for (number, placement) in (1..).zip(&built.placements) {
            placement.tables.iter().for_each(|&table| users.entry(table).or_default().push(number));
        }
        let row = |(table, numbers): (TableId, Vec<usize>)| {
            let (version, mask) = built.image.describe(table);
            let fields =
                describe(&mask, numbers.iter().map(|number| &self.book.held[number - 1].rule));
            TableRow { version, fields, rules: numbers.len(), numbers: verbose.then_some(numbers) }
        };
        users.into_iter().map(row).collect()
    }

    /// The rules that the dry run with `maps` has applied, each with its number.
    pub fn traced(&self, maps: &Maps) -> Result<Vec<(usize, String)>> {
        let trace = maps.table::<u32, abi::box_trace>(TRACE_MAP)?.get(&0)?;
        let serials = Vec::from_iter(trace.iter().flat_map(|trace| trace.serials));
        let applied =
            (1..).zip(&self.book.held).filter(|(_, held)| serials.contains(&held.name.serial));
        Ok(applied.map(|(number, held)| (number, held.rule.to_string())).collect())
    }
}

/// Names the fields that `rules` test and `mask` has bits of.
fn describe<'a>(mask: &Mask, rules: impl Iterator<Item = &'a Rule>) -> String {
    let bits =
        |word: u32| mask.iter().find(|known| u32::from(known.0) == word).map_or(0, |known| known.1);
    let mut fields: Vec<&Field> = Vec::new();
    for test in rules.flat_map(|rule| &rule.matches) {
        match test.subject {
            Subject::Field(field) if !fields.iter().any(|known| std::ptr::eq(*known, field)) => {
                fields.push(field)
            }
            _ => {}
        }
    }
    let name = |field: &Field| {
        let (word, shift) = field.place();
        let hashed = match field.kind {
            Kind::Payload if field.layer.is_transport() => {
                return (bits(abi::WORD_PAYLOAD) != 0).then(|| field.name.into());
            }
            Kind::Payload => return (bits(abi::WORD_TRANSPORT) != 0).then(|| field.name.into()),
            _ if field.width > 64 => {
                bits(word.into()).count_ones() + bits(u32::from(word) + 1).count_ones()
            }
            _ => (bits(word.into()) >> shift & field.most() as u64).count_ones(),
        };
        (hashed != 0).then(|| {
            if hashed == field.width {
                field.name.into()
            } else {
                format!("{}/{hashed}", field.name)
            }
        })
    };
    let mut names: Vec<String> = fields.into_iter().filter_map(name).collect();
    names.extend(match (bits(abi::WORD_OPTION_HEAD), bits(abi::WORD_OPTION_DATA).count_ones()) {
        (0, _) => {
            (bits(abi::WORD_SUMMARY) >> abi::SUMMARY_FACTS & 0xffff != 0).then(|| "tcp-opt".into())
        }
        (_, 0) => Some("option kind".into()),
        (_, 64) => Some("option kind and data".into()),
        (_, hashed) => Some(format!("option kind and data/{hashed}")),
    });
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
