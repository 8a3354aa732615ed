//! Files as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use shunt_middlebox::RuleFile;
use shunt_p4::text::decode;

/// Room for the most rules, and within what the daemon takes in one request.
const LONGEST_FILE: usize = 48 << 20;

pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

pub fn read_text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(2 * LONGEST_FILE as u64 + 4).read_to_end(&mut bytes)?;
    let text = decode(&bytes);
    ensure!(text.len() <= LONGEST_FILE, "it has more than {} MiB of text", LONGEST_FILE >> 20);
    Ok(text)
}

/// Middlebox rules or table entries. `-` is standard input.
pub fn read_lines(path: &Path) -> Result<RuleFile> {
    let (is_piped, name) = (path == Path::new("-"), name_of(path));
    let read = || if is_piped { read_text(io::stdin()) } else { read_text(File::open(path)?) };
    Ok(RuleFile { text: read().with_context(|| format!("cannot read {name}"))?, name })
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}
