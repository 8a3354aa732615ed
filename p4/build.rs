use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use anyhow::Context;

/// Compiles the C that was generated from each of stages/*.p4, whose first line is its summary.
fn main() -> anyhow::Result<()> {
    println!("cargo::rerun-if-changed=generated");
    let mut sources = Vec::new();
    for entry in fs::read_dir("generated")? {
        sources.extend(entry?.file_name().to_string_lossy().strip_suffix(".c").map(String::from));
    }
    sources.sort();
    let mut rows = String::new();
    for name in sources {
        let program = format!("stages/{name}.p4");
        println!("cargo::rerun-if-changed={program}");
        let text = fs::read_to_string(&program).context(program)?;
        let summary = text.lines().next().unwrap_or_default().trim_matches(['/', ' ', '.']);
        let object =
            shunt_toolchain::compile(&format!("generated/{name}.c"), &format!("{name}.o"))?;
        writeln!(rows, "({name:?}, {summary:?}, include_bytes!({object:?})),")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("shipped.rs"), format!("&[{rows}]"))?)
}
