//! Finds the line that an instruction was compiled from, in an object's `.BTF.ext`.

use std::collections::BTreeMap;

use object::{Object, ObjectSection};

const LINE_SHIFT: u32 = 10;

/// By the byte in `.text` at which its code starts: a file's name without folders, and a line.
pub fn lines(file: &object::File<'_>) -> Option<BTreeMap<usize, String>> {
    let contents = |name| file.section_by_name(name)?.data().ok();
    let (btf, ext) = (contents(".BTF")?, contents(".BTF.ext")?);
    let strings = btf.get(word(btf, 4)? + word(btf, 16)?..)?;
    let string = |at| str::from_utf8(strings.get(at..)?.split(|&byte| byte == 0).next()?).ok();

    let info = ext.get(word(ext, 4)? + word(ext, 16)?..)?.get(..word(ext, 20)?)?;
    let (size, mut rest) = (word(info, 0).filter(|&size| size > 0)?, info.get(4..)?);
    let mut lines = BTreeMap::new();
    while !rest.is_empty() {
        let (records, others) = rest.get(8..)?.split_at_checked(size * word(rest, 4)?)?;
        for record in
            records.chunks(size).filter(|_| word(rest, 0).and_then(string) == Some(".text"))
        {
            let (path, line) = (string(word(record, 4)?)?, word(record, 12)? >> LINE_SHIFT);
            let name = path.rsplit('/').next()?;
            lines.extend((line != 0).then_some((word(record, 0)?, format!("{name}:{line}"))));
        }
        rest = others;
    }
    Some(lines)
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}
