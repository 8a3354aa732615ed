//! Joins objects at run time.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::load::{listen_to_libbpf, what_libbpf_said};
use crate::{Error, Result};

/// A strong definition in a later object replaces a weak one.
pub fn link<'a>(objects: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<u8>> {
    listen_to_libbpf();
    let refused = |cause| Error::Object(format!("{cause}: {}", what_libbpf_said().trim()));
    let (_output, path) = file_in_memory(&[])?;
    let mut linker = libbpf_rs::Linker::new(&path).map_err(refused)?;
    for object in objects {
        let (_input, path) = file_in_memory(object)?;
        linker.add_file(path).map_err(refused)?;
    }
    linker.link().map_err(refused)?;
    fs::read(path).map_err(|cause| Error::System { action: "read a linked object", cause })
}

/// libbpf's linker takes only paths.
fn file_in_memory(contents: &[u8]) -> Result<(File, String)> {
    let make = || {
        let mut file = File::from(memfd_create("object", MemfdFlags::CLOEXEC)?);
        file.write_all(contents)?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        Ok((file, path))
    };
    make().map_err(|cause| Error::System { action: "make a file in memory", cause })
}
