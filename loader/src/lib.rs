//! Specialises BPF objects, loads them, and gives typed access to their programs and maps.

pub mod clang;
mod definition;
mod draft;
mod error;
mod image;
mod inner;
mod knobs;
mod leaf;
mod link;
mod load;
mod maps;
mod program;
mod prune;
mod raw;
mod rename;
mod ring;
mod shared;
mod symbols;
mod table;

pub use definition::{MapDefinition, program_names};
pub use draft::Draft;
pub use error::{Error, Result};
pub use inner::InnerArray;
pub use knobs::Knobs;
pub use leaf::Leaf;
pub use link::link;
pub use load::{Loaded, Loader};
pub use maps::Maps;
pub use program::{Program, time_programs};
pub use raw::{Entries, RawTable};
pub use rename::rename;
pub use ring::Ring;
pub use shared::SharedArray;
pub use symbols::{code, defines, needs};
pub use table::Table;

/// Declares the module `abi` with what the crate's build script generated from its C header.
#[macro_export]
macro_rules! include_abi {
    () => {
        #[allow(non_camel_case_types, non_upper_case_globals)]
        pub mod abi {
            include!(concat!(env!("OUT_DIR"), "/abi.rs"));
        }
    };
}

include_abi!();
