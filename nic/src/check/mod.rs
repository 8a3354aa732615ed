//! The static checker: whether a card can take a BPF program, without the card or a kernel.
//!
//! It follows every path that the program's constants leave open, as the driver's verifier does.
//! It judges what the card lacks, and leaves memory safety to the kernel.

mod cost;
mod instruction;
mod object;
mod rules;
mod source;
mod state;
mod value;
mod walk;

use std::collections::BTreeSet;

use shunt_loader::{MapDefinition, Result};

use crate::{Limits, Profile};

const BPF_MAP_TYPE_HASH: u32 = 1;
const BPF_MAP_TYPE_ARRAY: u32 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    /// Empty if the card can take the program.
    pub violations: Vec<String>,
    /// An estimate of the card's instructions.
    pub instructions: u32,
    pub stack_bytes: u32,
    /// The maps that live code uses. No other may be made on the card.
    pub maps: Vec<String>,
    /// Those of them that it may change.
    pub written_maps: Vec<String>,
    pub writes_packet: bool,
    pub resizes_packet: bool,
    pub is_random: bool,
}

/// Checks the XDP program `name` in the ELF file `object`, whose knobs have been set.
pub fn check(object: &[u8], name: &str, profile: &Profile) -> Result<Report> {
    let code = object::Code::read(object, name)?;
    let found = walk::walk(&code, profile);
    let limits = &profile.limits;
    let used = || found.maps.iter().map(|&index| &code.maps[index]);

    let mut violations: BTreeSet<String> =
        used().filter_map(|map| map_violation(map, limits)).collect();
    let entries: u64 = used().map(|map| u64::from(map.entries)).sum();
    let instructions = cost::OVERHEAD + found.costs.values().sum::<u32>();
    for (what, needed, limit) in [
        ("maps", found.maps.len() as u64, limits.maps),
        ("map entries", entries, limits.map_entries),
        ("bytes of stack", found.stack_bytes.into(), limits.stack_bytes),
        ("instructions, by estimate", instructions.into(), limits.instructions),
    ] {
        if needed > limit.into() {
            violations.insert(format!("needs {needed} {what}; the card has {limit}"));
        }
    }
    let maps = used().map(|map| map.name.clone()).collect();
    let written = found.written_maps.intersection(&found.maps);
    let in_code =
        found.violations.iter().map(|(what, &at)| format!("{what} ({})", code.describe(at)));
    Ok(Report {
        violations: in_code.chain(violations).collect(),
        instructions,
        stack_bytes: found.stack_bytes,
        maps,
        written_maps: written.map(|&index| code.maps[index].name.clone()).collect(),
        writes_packet: found.writes_packet,
        resizes_packet: found.resizes_packet,
        is_random: found.is_random,
    })
}

fn map_violation(map: &MapDefinition, limits: &Limits) -> Option<String> {
    let MapDefinition { name, key_size, value_size, .. } = map;
    let together =
        u64::from(*key_size).next_multiple_of(8) + u64::from(*value_size).next_multiple_of(8);
    if ![BPF_MAP_TYPE_HASH, BPF_MAP_TYPE_ARRAY].contains(&map.kind) {
        Some(format!("map {name} is neither a hash nor an array"))
    } else if map.flags != 0 {
        Some(format!("map {name} has flags"))
    } else if *key_size.max(value_size) > limits.key_or_value_bytes
        || together > limits.entry_bytes.into()
    {
        Some(format!(
            "map {name} has keys of {key_size} and values of {value_size} bytes; the card allows {} each and {} together",
            limits.key_or_value_bytes, limits.entry_bytes
        ))
    } else {
        None
    }
}
