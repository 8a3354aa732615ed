//! Runs p4c-ebpf.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{self, Path};
use std::process::{Command, Stdio};

use super::ir::Ir;
use super::text::{pattern, replace};
use crate::compile::folder_of;

/// p4c gives paths to a shell, so it sees the program and its folder only under these names.
const SOURCE: &str = "shunt-source.p4";
const FOLDER: &str = "shunt-folder";

/// Errors about parts of the output that are replaced anyway.
const HARMLESS: &str = "error: (.*key field larger than previous key\
    |field\\d+: fields wider than 64 bits are not supported yet\
    |(.* &&& .*|DefaultExpression): not yet implemented)";

pub struct Output {
    pub c: String,
    pub header: String,
    pub ir: Ir,
    /// The program as the back end got it, in P4.
    pub lowered: String,
    /// Of the back end, whose C is then of no use. shunt may know a better word, or a way around.
    pub complaint: Option<String>,
    pub warnings: Vec<String>,
}

/// Compiles `source` as if it were in `file`. An error has what p4c said, about that file.
pub fn run(file: &Path, source: &str) -> Result<Output, String> {
    match run_with(file, source, &[]) {
        // A numbered enum in a header crashes this pass. The second round has none.
        Err(said) if said.contains("<Type_SerEnum>") => {
            run_with(file, source, &["--excludeMidendPasses", "ParsersUnroll"])
        }
        outcome => outcome,
    }
}

fn run_with(file: &Path, source: &str, options: &[&str]) -> Result<Output, String> {
    let folder = prepare(file, source).map_err(|error| error.to_string())?;
    let output = Command::new("p4c-ebpf")
        .args(["--xdp", "--emit-externs", "--maxErrorCount", "1000000"])
        .args(["--toJSON", "out.json", "--top4", "MidEndLast", "--dump", "lowered"])
        .args(options)
        .args(["-I", "include", "-I", FOLDER, "-o", "out.c", SOURCE])
        .current_dir(folder.path())
        .stdin(Stdio::null())
        .output()
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => "p4c-ebpf is not on PATH; install p4c, or add an object that \
                `shunt stage build` made on a machine that has it"
                .to_owned(),
            _ => format!("cannot run p4c-ebpf: {error}"),
        })?;
    let harmless = pattern(HARMLESS);
    let is_warning = |message: &String| message.lines().take(1).any(|it| it.contains("warning:"));
    let (warnings, errors): (Vec<_>, Vec<_>) =
        messages(&String::from_utf8_lossy(&output.stderr), file).into_iter().partition(is_warning);
    let (excused, errors): (Vec<_>, Vec<_>) =
        errors.into_iter().partition(|it| harmless.is_match(it));
    let complaint = match output.status.code() {
        Some(0) => None,
        _ if !errors.is_empty() => Some(format!("\n{}", errors[..errors.len().min(20)].join("\n"))),
        Some(1) if !excused.is_empty() => None,
        _ => Some(format!("p4c-ebpf failed ({})", output.status)),
    };

    let read = |path: &Path| {
        String::from_utf8_lossy(&fs::read(folder.path().join(path)).unwrap_or_default())
            .into_owned()
    };
    let dump = fs::read_dir(folder.path().join("lowered")).into_iter().flatten().flatten().next();
    if let (None, Some(complaint)) = (&dump, &complaint) {
        return Err(complaint.clone());
    }
    let ir = Ir::parse(&read("out.json".as_ref()))
        .map_err(|error| format!("cannot read the JSON that p4c-ebpf wrote: {error}"))?;
    Ok(Output {
        c: read("out.c".as_ref()),
        header: read("out.h".as_ref()),
        ir,
        complaint,
        lowered: dump.map(|entry| read(&entry.path())).unwrap_or_default(),
        // Every array table becomes a hash table here.
        warnings: (warnings.iter().filter(|it| !it.contains("Invalid key type")))
            .map(|it| it.replacen("warning: ", "", 1))
            .collect(),
    })
}

fn prepare(file: &Path, source: &str) -> io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join(SOURCE), format!("{source}\n"))?;
    symlink(path::absolute(folder_of(file))?, folder.path().join(FOLDER))?;
    fs::create_dir(folder.path().join("lowered"))?;
    fs::create_dir(folder.path().join("include"))?;
    fs::write(folder.path().join("include/shunt.p4"), include_str!("../../include/shunt.p4"))?;
    Ok(folder)
}

/// Each with the lines that it quotes, and with `file:line:` as other compilers write it.
fn messages(said: &str, file: &Path) -> Vec<String> {
    let said = replace(said, r"(?m)^(\S+\.\w+)\((\d+)\):? ?(\[--W\S+\] )?", "$1:$2: ");
    let said = replace(&said, r"(?m)^\[--W[^\]]+\] ", "");
    let start = pattern(r"^(\S+ )?(warning|error|syntax error|fatal error|Compiler Bug|In file)\b");
    let mut messages = Vec::<String>::new();
    for line in said.lines() {
        match messages.last_mut() {
            Some(last) if !start.is_match(line) => *last += &format!("\n{}", line.trim_end()),
            _ => messages.push(line.into()),
        }
    }
    let (name, folder) = (file.to_string_lossy(), folder_of(file).to_string_lossy());
    messages.iter().map(|it| it.replace(FOLDER, &folder).replace(SOURCE, &name)).collect()
}
