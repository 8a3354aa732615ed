//! What an object defines and needs.

use object::{Object, ObjectSection, ObjectSymbol};

pub fn defines(object: &[u8], name: &str) -> bool {
    object::File::parse(object)
        .is_ok_and(|file| file.symbol_by_name(name).is_some_and(|symbol| !symbol.is_undefined()))
}

/// The instructions of the functions that are not programs.
pub fn code(object: &[u8]) -> Option<&[u8]> {
    object::File::parse(object).ok()?.section_by_name(".text")?.data().ok()
}

/// The symbols that `object` uses and does not define.
pub fn needs(object: &[u8]) -> Vec<String> {
    let Ok(file) = object::File::parse(object) else { return Vec::new() };
    let undefined = file.symbols().filter(ObjectSymbol::is_undefined);
    undefined.filter_map(|symbol| Some(symbol.name().ok()?.to_owned())).collect()
}
