//! Reads a program out of an ELF file, with its calls and maps resolved.

use std::collections::BTreeMap;

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind};
use shunt_loader::{Error, MapDefinition, Result};

use super::instruction::{Instruction, LD_IMM64};

/// What a relocated instruction refers to.
#[derive(Debug, Clone, Copy)]
pub enum Reference {
    Function(usize),
    Map(usize),
    /// A variable, or a symbol of the kernel.
    Other,
}

pub struct Code {
    /// Every executable section, one after the other.
    pub instructions: Vec<Instruction>,
    pub entry: usize,
    pub references: BTreeMap<usize, Reference>,
    pub maps: Vec<MapDefinition>,
}

impl Code {
    pub fn read(bytes: &[u8], name: &str) -> Result<Self> {
        let bad = |error: object::Error| Error::Object(error.to_string());
        let file = object::File::parse(bytes).map_err(bad)?;
        if !file.is_little_endian() {
            return Err(Error::Object("it is big-endian".into()));
        }
        let maps = MapDefinition::all_in(bytes)?;
        let sections = || file.sections().filter(|section| section.kind() == SectionKind::Text);

        let mut instructions = Vec::new();
        let mut starts = BTreeMap::new();
        for section in sections() {
            starts.insert(section.index().0, instructions.len());
            instructions
                .extend(section.data().map_err(bad)?.as_chunks().0.iter().map(Instruction::decode));
        }
        let place = |symbol: &object::Symbol<'_, '_>| {
            Some(
                starts.get(&symbol.section_index()?.0)?
                    + symbol.address() as usize / Instruction::SIZE,
            )
        };

        let mut references = BTreeMap::new();
        for section in sections() {
            for (offset, relocation) in section.relocations() {
                let RelocationTarget::Symbol(index) = relocation.target() else { continue };
                let symbol = file.symbol_by_index(index).map_err(bad)?;
                let at = starts[&section.index().0] + offset as usize / Instruction::SIZE;
                let reference = match instructions.get(at) {
                    Some(load) if load.code == LD_IMM64 => maps
                        .iter()
                        .position(|map| symbol.name() == Ok(&map.name))
                        .map(Reference::Map),
                    call => place(&symbol)
                        .zip(call)
                        .and_then(|(start, call)| start.checked_add_signed(call.imm as isize + 1))
                        .map(Reference::Function),
                };
                references.insert(at, reference.unwrap_or(Reference::Other));
            }
        }
        let entry = file.symbol_by_name(name).as_ref().and_then(place);
        let entry = entry.ok_or_else(|| Error::Object(format!("it has no program {name}")))?;
        Ok(Self { instructions, entry, references, maps })
    }
}
