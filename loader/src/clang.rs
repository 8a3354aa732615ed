//! Runs clang on what an operator wrote. Nothing else needs a compiler at run time.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no clang was found; install it, or name it in CLANG")]
    Missing,
    /// What the compiler said.
    #[error("\n{0}")]
    Refused(String),
    #[error(transparent)]
    System(#[from] io::Error),
}

pub struct Output {
    pub object: Vec<u8>,
    /// As the compiler printed them; empty if there were none.
    pub warnings: String,
}

/// Compiles the C file `source` for BPF, with libbpf's headers and with `headers` (path and text).
pub fn compile(source: &Path, headers: &[(&str, &str)], flags: &[&str]) -> Result<Output, Error> {
    fs::File::open(source)?;
    let folder = write_headers(headers)?;
    let object = folder.path().join("out.o");
    for clang in env::var("CLANG").into_iter().chain(["clang-19".into(), "clang".into()]) {
        let output = Command::new(clang)
            .args(["--target=bpf", "-mcpu=v3", "-O2", "-g", "-Wall", "-fno-strict-aliasing"])
            .args(["-fno-stack-protector", "-ffreestanding", "-c", "-xc", "-isystem"])
            .arg(folder.path())
            .arg(format!("-fdebug-prefix-map={}=.", folder.path().display()))
            .arg(format!("-idirafter/usr/include/{}-linux-gnu", env::consts::ARCH))
            .args(flags)
            .arg("-o")
            .arg(&object)
            // So that no name is taken for an option.
            .arg(Path::new(".").join(source))
            .output();
        let output = match output {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            other => other?,
        };
        let said = String::from_utf8_lossy(&output.stderr).trim_end().to_owned();
        if !output.status.success() {
            return Err(Error::Refused(said));
        }
        return Ok(Output { object: fs::read(object)?, warnings: said });
    }
    Err(Error::Missing)
}

fn write_headers(headers: &[(&str, &str)]) -> io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let of_libbpf =
        libbpf_rs::libbpf_sys::API_HEADERS.map(|(name, text)| (format!("bpf/{name}"), text));
    let own = headers.iter().map(|&(name, text)| (name.into(), text));
    for (name, text) in of_libbpf.into_iter().chain(own) {
        let path = folder.path().join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, text)?;
    }
    Ok(folder)
}
