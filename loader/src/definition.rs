//! The programs and maps that an object declares.

use libbpf_rs::{AsRawLibbpf, ObjectBuilder, OpenObject, libbpf_sys as sys};

use crate::load::{listen_to_libbpf, what_libbpf_said};
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MapDefinition {
    pub name: String,
    /// A `BPF_MAP_TYPE_` number.
    pub kind: u32,
    pub key_size: u32,
    pub value_size: u32,
    pub entries: u32,
    pub flags: u32,
}

impl MapDefinition {
    /// Needs neither a kernel nor privileges.
    pub fn all_in(object: &[u8]) -> Result<Vec<Self>> {
        let open = open(object)?;
        let definitions = open.maps().map(|map| {
            let raw = map.as_libbpf_object().as_ptr();
            // SAFETY: `raw` points into `open`, and these only read a field each.
            let [kind, key_size, value_size, flags] = unsafe {
                [
                    sys::bpf_map__type(raw),
                    sys::bpf_map__key_size(raw),
                    sys::bpf_map__value_size(raw),
                    sys::bpf_map__map_flags(raw),
                ]
            };
            let name = map.name().to_string_lossy().into_owned();
            Self { name, kind, key_size, value_size, entries: map.max_entries(), flags }
        });
        Ok(definitions.collect())
    }
}

pub fn program_names(object: &[u8]) -> Result<Vec<String>> {
    Ok(open(object)?.progs().map(|program| program.name().to_string_lossy().into_owned()).collect())
}

fn open(object: &[u8]) -> Result<OpenObject> {
    listen_to_libbpf();
    let mut builder = ObjectBuilder::default();
    builder
        .name("shunt")
        .and_then(|builder| builder.open_memory(object))
        .map_err(|error| Error::Object(format!("{error}: {}", what_libbpf_said().trim())))
}
