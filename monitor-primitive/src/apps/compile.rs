//! Compiles the operator's own application.

use std::path::Path;

use shunt_loader::clang;

use super::workshop::ENTRY;
use crate::{Error, Result};

const HEADERS: [(&str, &str); 3] = [
    ("shunt_app.h", include_str!("../../include/shunt_app.h")),
    ("monitor-primitive/bpf/record.h", include_str!("../../bpf/record.h")),
    ("nic/bpf/flow_key.h", include_str!("../../../nic/bpf/flow_key.h")),
];

/// The object for the C file `source`. The error has what the compiler said.
pub fn compile(source: &Path) -> Result<Vec<u8>> {
    let failed = |why: &dyn std::fmt::Display| {
        Error::Refused(format!("cannot compile {}: {why}", source.display()))
    };
    let object = clang::compile(source, &HEADERS, &[]).map_err(|error| failed(&error))?.object;
    let has_entry = shunt_loader::defines(&object, ENTRY);
    has_entry.then_some(object).ok_or_else(|| failed(&"it has no SHUNT_APP function"))
}
