//! Compiles the operator's own application.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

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
    fs::File::open(source).map_err(|error| failed(&error))?;
    let folder = write_headers().map_err(|error| failed(&error))?;
    let object = folder.path().join("app.o");
    for clang in env::var("CLANG").into_iter().chain(["clang-19".into(), "clang".into()]) {
        let output = Command::new(clang)
            .args(["--target=bpf", "-mcpu=v3", "-O2", "-g", "-Wall", "-fno-strict-aliasing"])
            .args(["-fno-stack-protector", "-ffreestanding", "-c", "-xc", "-isystem"])
            .arg(folder.path())
            .arg(format!("-fdebug-prefix-map={}=.", folder.path().display()))
            .arg(format!("-idirafter/usr/include/{}-linux-gnu", env::consts::ARCH))
            .arg("-o")
            .arg(&object)
            // So that no name is taken for an option.
            .arg(Path::new(".").join(source))
            .output();
        let output = match output {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            other => other.map_err(|error| failed(&error))?,
        };
        if !output.status.success() {
            return Err(failed(&format!(
                "\n{}",
                String::from_utf8_lossy(&output.stderr).trim_end()
            )));
        }
        let object = fs::read(object).map_err(|error| failed(&error))?;
        let has_entry = shunt_loader::defines(&object, ENTRY);
        return has_entry.then_some(object).ok_or_else(|| failed(&"it has no SHUNT_APP function"));
    }
    Err(failed(&"no clang was found; install it, or name it in CLANG"))
}

fn write_headers() -> io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let of_libbpf =
        libbpf_rs::libbpf_sys::API_HEADERS.map(|(name, text)| (format!("bpf/{name}"), text));
    for (name, text) in of_libbpf.into_iter().chain(HEADERS.map(|(name, text)| (name.into(), text)))
    {
        let path = folder.path().join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, text)?;
    }
    Ok(folder)
}
