//! Reads a program out of an ELF file, with its calls and maps resolved.

use std::collections::BTreeMap;

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind, SymbolKind};
use shunt_loader::{Error, MapDefinition, Result};

use super::instruction::{Instruction, LD_IMM64};
use super::source;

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
    /// Each function's name, and each line of source, by its first instruction.
    functions: BTreeMap<usize, String>,
    lines: BTreeMap<usize, String>,
}

impl Code {
    /// Counted from the start of its function, as llvm-objdump does for an object that has one.
    pub fn describe(&self, at: usize) -> String {
        let Some((&start, function)) = self.functions.range(..=at).next_back() else {
            return format!("instruction {at}");
        };
        let line = self.lines.range(start..=at).next_back().map(|(_, line)| format!(", {line}"));
        format!("instruction {} of {function}{}", at - start, line.unwrap_or_default())
    }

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
        let functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        let functions = functions
            .filter_map(|symbol| Some((place(&symbol)?, symbol.name().ok()?.into())))
            .collect();
        let text = file.section_by_name(".text").and_then(|text| starts.get(&text.index().0));
        let lines = source::lines(&file).unwrap_or_default().into_iter();
        let lines = lines
            .filter_map(|(byte, line)| Some((text? + byte / Instruction::SIZE, line)))
            .collect();
        Ok(Self { instructions, entry, references, maps, functions, lines })
    }
}
