//! From the file that an operator names to a BPF object.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use shunt_loader::clang;

use crate::{Error, HEADER, Language, Result, SHIPPED, Schema, bridge, text};

const ENTRY: &str = "shunt_stage_v1";
const LONGEST_FILE: usize = 16 << 20;

/// Under the paths that they have in the repository too, by which the generated C includes them.
const HEADERS: [(&str, &str); 5] = [
    ("shunt_stage.h", "#include \"host/include/shunt_stage.h\"\n"),
    ("host/include/shunt_stage.h", HEADER),
    (bridge::RUNTIME, include_str!("../include/shunt_p4.h")),
    ("p4/include/shunt_p4/frame.h", include_str!("../include/shunt_p4/frame.h")),
    ("p4/include/shunt_p4/tables.h", include_str!("../include/shunt_p4/tables.h")),
];

#[derive(Debug, Clone)]
pub struct Compiled {
    pub object: Vec<u8>,
    pub warnings: Vec<String>,
}

/// `file` is P4, C or a BPF object; or, where there is no such file, the name of a shipped stage.
pub fn compile(file: &Path) -> Result<Compiled> {
    let shipped = SHIPPED.iter().find(|(name, ..)| file.as_os_str() == *name && !file.is_file());
    if let Some(&(.., object)) = shipped {
        return Ok(Compiled { object: object.into(), warnings: Vec::new() });
    }
    let bytes = read(file)?;
    let compiled = match language(file, &bytes)? {
        Language::P4 => from_p4(file, &bytes)?,
        Language::C => from_c(file, &bytes).map_err(|error| Error::compile(file, error))?,
        Language::Object => Compiled { object: bytes, warnings: Vec::new() },
    };
    Schema::of(&compiled.object)?;
    if !shunt_loader::defines(&compiled.object, ENTRY) {
        let why = "has no SHUNT_STAGE function, or one for another version of shunt_stage.h";
        return Err(Error::Object(format!("{} {why}", file.display())));
    }
    Ok(compiled)
}

/// The C for the P4 program `file`, which compiles as any stage in C does.
pub fn generate(file: &Path) -> Result<String> {
    Ok(bridge::translate(file, &text::decode(&read(file)?))?.c)
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let limit = LONGEST_FILE as u64 + 1;
    let why = match File::open(file).and_then(|open| open.take(limit).read_to_end(&mut bytes)) {
        Ok(..=LONGEST_FILE) => return Ok(bytes),
        Ok(_) => format!("it is larger than {} MiB", LONGEST_FILE >> 20),
        Err(error) if error.kind() == io::ErrorKind::NotFound && file.extension().is_none() => {
            let names: Vec<&str> = SHIPPED.iter().map(|&(name, ..)| name).collect();
            format!("it is neither a file nor a shipped stage ({})", names.join(", "))
        }
        Err(error) => error.to_string(),
    };
    Err(Error::Read { file: file.into(), why })
}

fn language(file: &Path, bytes: &[u8]) -> Result<Language> {
    match file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        _ if bytes.starts_with(b"\x7fELF") => Ok(Language::Object),
        Some("p4") => Ok(Language::P4),
        Some("c") => Ok(Language::C),
        _ => Err(Error::Object(format!(
            "{} is not a BPF object, and its name ends in neither .p4 nor .c",
            file.display()
        ))),
    }
}

fn from_p4(file: &Path, bytes: &[u8]) -> Result<Compiled> {
    let bridge::Translation { c, warnings } = bridge::translate(file, &text::decode(bytes))?;
    // What clang would warn of is p4c's style, which the operator cannot change.
    match from_text(&c, &["-w", "-ferror-limit=3", "-fno-caret-diagnostics"]) {
        Ok(output) => Ok(Compiled { object: output.object, warnings }),
        Err(clang::Error::Refused(said)) if said.contains("stack limit") => Err(Error::compile(
            file,
            "it needs more than BPF's 512 bytes of stack; keep fewer fields in use at once, \
             or split it into two stages",
        )),
        Err(clang::Error::Refused(said)) => Err(Error::compile(
            file,
            format!("clang refuses the C that p4c-ebpf made of it:\n{said}"),
        )),
        Err(error) => Err(Error::compile(file, error)),
    }
}

fn from_c(file: &Path, bytes: &[u8]) -> Result<Compiled, clang::Error> {
    // clang reads any line ends and a byte order mark, but no UTF-16.
    let output = if bytes.contains(&0) {
        let name = file.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
        let folder = format!("-iquote{}", folder_of(file).display());
        from_text(&format!("#line 1 \"{name}\"\n{}", text::decode(bytes)), &[&folder])?
    } else {
        clang::compile(file, &HEADERS, &[])?
    };
    let warnings = Some(output.warnings).filter(|said| !said.is_empty());
    Ok(Compiled { object: output.object, warnings: warnings.into_iter().collect() })
}

fn from_text(c: &str, flags: &[&str]) -> Result<clang::Output, clang::Error> {
    let folder = tempfile::tempdir()?;
    let source = folder.path().join("stage.c");
    fs::write(&source, c)?;
    // The same source then gives the same object.
    let anonymous = format!("-fdebug-prefix-map={}=.", folder.path().display());
    clang::compile(&source, &HEADERS, &[flags, &[&anonymous, "-fdebug-compilation-dir=."]].concat())
}

pub(crate) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}
