//! Renames what an object defines, so that objects with the same names can be linked.

use std::collections::BTreeMap;

use libbpf_rs::libbpf_sys as sys;
use object::elf::{FileHeader64, SHN_UNDEF, SHT_SYMTAB, STB_LOCAL, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{NativeEndian, SectionIndex};

use crate::{Error, Result};

type Header = FileHeader64<NativeEndian>;
type Names = BTreeMap<Vec<u8>, String>;

/// A copy of `object` in which each global function, map and variable has its `new_name`.
pub fn rename(object: &[u8], new_name: impl Fn(&str) -> String) -> Result<Vec<u8>> {
    let bad = |error: object::Error| Error::Object(error.to_string());
    let header = Header::parse(object).map_err(bad)?;
    let sections = header.sections(NativeEndian, object).map_err(bad)?;
    let symbols = sections.symbols(NativeEndian, object, SHT_SYMTAB).map_err(bad)?;
    let contents = |index| sections.section(index)?.data(NativeEndian, object).map(<[u8]>::to_vec);
    let mut table = contents(symbols.section()).map_err(bad)?;
    let mut strings = contents(symbols.string_section()).map_err(bad)?;

    let mut names = Names::new();
    for (symbol, entry) in symbols.iter().zip(table.chunks_mut(size_of::<Sym64<NativeEndian>>())) {
        if symbol.st_bind() != STB_LOCAL && symbol.st_shndx(NativeEndian) != SHN_UNDEF {
            let old = symbols.symbol_name(NativeEndian, symbol).map_err(bad)?;
            let new = new_name(&String::from_utf8_lossy(old));
            entry[..4].copy_from_slice(&append(&mut strings, &new).to_ne_bytes());
            names.insert(old.to_vec(), new);
        }
    }
    let no_types = || Error::Object("it has no sound BTF".into());
    let (btf_index, _) = sections.section_by_name(NativeEndian, b".BTF").ok_or_else(no_types)?;
    let btf = rename_types(contents(btf_index).map_err(bad)?, &names).ok_or_else(no_types)?;

    let mut renamed = object.to_vec();
    let headers = header.e_shoff(NativeEndian) as usize;
    for (index, contents) in
        [(symbols.section(), table), (symbols.string_section(), strings), (btf_index, btf)]
    {
        replace_section(&mut renamed, headers, index, &contents);
    }
    // The linker wants every licence spelt alike, and the kernel asks only whether it is the GPL.
    if let Some((index, _)) = sections.section_by_name(NativeEndian, b"license") {
        if !contents(index).map_err(bad)?.windows(3).any(|letters| letters == b"GPL") {
            let problem =
                "its licence must allow the GPL, as \"Dual MIT/GPL\" does, or be left out";
            return Err(Error::Object(problem.into()));
        }
        replace_section(&mut renamed, headers, index, b"Dual MIT/GPL\0");
    }
    Ok(renamed)
}

fn append(strings: &mut Vec<u8>, name: &str) -> u32 {
    let offset = strings.len() as u32;
    strings.extend(name.bytes().chain([0]));
    offset
}

/// The new contents go to the end of the file, so nothing else moves.
fn replace_section(file: &mut Vec<u8>, headers: usize, index: SectionIndex, contents: &[u8]) {
    type Section = SectionHeader64<NativeEndian>;
    file.resize(file.len().next_multiple_of(8), 0);
    let place = [file.len() as u64, contents.len() as u64];
    let field = headers + index.0 * size_of::<Section>() + std::mem::offset_of!(Section, sh_offset);
    file[field..][..16].copy_from_slice(bytemuck::bytes_of(&place));
    file.extend(contents);
}

/// The linker finds a symbol's type by its name. The strings must be the last part, as clang has it.
fn rename_types(mut btf: Vec<u8>, names: &Names) -> Option<Vec<u8>> {
    let word = |btf: &[u8], at: usize| {
        Some(u32::from_ne_bytes(btf.get(at..at + 4)?.try_into().ok()?) as usize)
    };
    let header = word(&btf, 4)?;
    let (mut at, strings) = (header + word(&btf, 8)?, header + word(&btf, 16)?);
    let end = at + word(&btf, 12)?;
    let mut text = btf.get(strings..strings + word(&btf, 20)?)?.to_vec();
    if end > strings {
        return None;
    }
    while at < end {
        let info = word(&btf, at + 4)?;
        let (kind, members) = ((info >> 24 & 0x1f) as u32, info & 0xffff);
        let old = text.get(word(&btf, at)?..)?.split(|&byte| byte == 0).next()?;
        if let (sys::BTF_KIND_FUNC | sys::BTF_KIND_VAR, Some(new)) = (kind, names.get(old)) {
            btf[at..at + 4].copy_from_slice(&append(&mut text, new).to_ne_bytes());
        }
        at += 12
            + match kind {
                sys::BTF_KIND_INT | sys::BTF_KIND_VAR | sys::BTF_KIND_DECL_TAG => 4,
                sys::BTF_KIND_ARRAY => 12,
                sys::BTF_KIND_ENUM | sys::BTF_KIND_FUNC_PROTO => 8 * members,
                sys::BTF_KIND_STRUCT
                | sys::BTF_KIND_UNION
                | sys::BTF_KIND_DATASEC
                | sys::BTF_KIND_ENUM64 => 12 * members,
                _ => 0,
            };
    }
    btf.truncate(strings);
    btf.get_mut(20..24)?.copy_from_slice(&(text.len() as u32).to_ne_bytes());
    btf.extend(text);
    Some(btf)
}
