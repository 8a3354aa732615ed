//! Files as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use shunt_middlebox::RuleFile;

/// Room for the most rules, and within what the daemon takes in one request.
const LONGEST_RULE_FILE: usize = 48 << 20;

/// With `\n` for every line end. Windows editors write a byte order mark, and some of them UTF-16.
pub fn decode(bytes: &[u8]) -> String {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}

/// `-` is standard input.
pub fn read_rules(path: &Path) -> Result<RuleFile> {
    let is_piped = path == Path::new("-");
    let name = if is_piped { "standard input".into() } else { path.display().to_string() };
    let read = || {
        let source: Box<dyn Read> =
            if is_piped { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(2 * LONGEST_RULE_FILE as u64 + 4).read_to_end(&mut bytes)?;
        let text = decode(&bytes);
        ensure!(
            text.len() <= LONGEST_RULE_FILE,
            "it has more than {} MiB of text",
            LONGEST_RULE_FILE >> 20
        );
        Ok(text)
    };
    Ok(RuleFile { text: read().with_context(|| format!("cannot read {name}"))?, name })
}
