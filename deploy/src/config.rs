//! The settings file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use shunt_host::placement::{Hook, Offload};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub interfaces: Vec<String>,
    pub offload: Offload,
    pub offload_drops: bool,
    pub hook: Hook,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&fs::read(path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        // Windows editors write a byte order mark, and some of them UTF-16.
        let text = match bytes {
            [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
            [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
            _ => String::from_utf8_lossy(bytes).into_owned(),
        };
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        toml::from_str(&text).map_err(|error| anyhow!("{}", error.to_string().trim_end()))
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "interfaces = [\"eth0\"]\n# café\nhook = \"xdp\"\n";

    #[test]
    fn reads_the_file_however_it_was_saved() {
        let expected =
            Config { interfaces: vec!["eth0".into()], hook: Hook::Xdp, ..Default::default() };
        let windows = format!("\u{feff}{}", TEXT.replace('\n', "\r\n"));
        let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let latin1 = TEXT.chars().map(|c| c as u8).collect();
        for bytes in [Vec::from(TEXT), windows.into(), wide, latin1] {
            assert_eq!(Config::parse(&bytes).unwrap(), expected);
        }
    }

    #[test]
    fn names_the_line_and_the_choices_for_a_mistake() {
        let error = Config::parse(b"\nofload = \"off\"").unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains("`offload`"), "{error}");
    }
}
