//! The settings file.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use shunt_host::placement::{Hook, Offload};
use shunt_host::stages::NewStage;
use shunt_monitor::{HashKey, Place, Settings, apps, hash_key_from};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::stage_source::StageSource;
use crate::text::{read_lines, read_text};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub interfaces: Vec<String>,
    pub offload: Offload,
    pub offload_drops: bool,
    pub hook: Hook,
    pub shadow: bool,
    pub metrics: Option<SocketAddr>,
    hash_key_file: Option<PathBuf>,
    #[serde(skip)]
    pub hash_key: Option<HashKey>,
    pub monitor: Option<Settings>,
    pub middlebox: shunt_middlebox::Settings,
    stage: Vec<StageSource>,
}

impl Config {
    /// With the files that it names, whose paths start at its own folder.
    pub fn read(path: &Path) -> Result<Self> {
        let (mut config, folder) = (Self::read_with_apps(path)?, path.with_file_name(""));
        let rules = config.middlebox.rules.as_ref().map(|rules| read_lines(&folder.join(rules)));
        config.middlebox.file = rules.transpose()?;
        let key = config.hash_key_file.as_ref().map(|key| read_hash_key(&folder.join(key)));
        config.hash_key = key.transpose()?;
        Ok(config)
    }

    fn read_with_apps(path: &Path) -> Result<Self> {
        let read = || Self::parse(File::open(path)?);
        let mut config = read().with_context(|| format!("cannot read {}", path.display()))?;
        for app in config.monitor.iter_mut().flat_map(|monitor| monitor.apps.values_mut()) {
            if let Some(source) = &app.source {
                app.compiled = apps::compile(&path.with_file_name("").join(source))?;
            }
        }
        Ok(config)
    }

    /// `path` is where these settings were read from.
    pub fn compile_stages(&self, path: &Path) -> Result<Vec<NewStage>> {
        let mut stages = Vec::<NewStage>::new();
        for (number, source) in (1..).zip(&self.stage) {
            let place = format!("[[stage]] {number} of {}", path.display());
            let stage =
                source.compile_and_check(&path.with_file_name("")).context(place.clone())?;
            if stages.iter().any(|earlier| earlier.name == stage.name) {
                bail!("{place}: an earlier one is called {} too; give one a `name`", stage.name);
            }
            stages.push(stage);
        }
        Ok(stages)
    }

    /// For a file that is given for its `[monitor]` alone.
    pub fn read_monitor(path: &Path) -> Result<Settings> {
        Self::read_with_apps(path)?
            .monitor
            .with_context(|| format!("{} has no [monitor] section", path.display()))
    }

    fn parse(source: impl Read) -> Result<Self> {
        let text = read_text(source)?;
        let config: Self =
            toml::from_str(&text).map_err(|error| anyhow!("{}", error.to_string().trim_end()))?;
        match config.monitor.as_ref().map(Settings::check) {
            Some(Err(mistake)) => bail!("line {}: {mistake}", line_of(&mistake.place, &text)?),
            _ => Ok(config),
        }
    }
}

fn read_hash_key(path: &Path) -> Result<HashKey> {
    const SHORTEST: usize = 16;
    let file = read_lines(path)?;
    let secret = String::from_iter(file.text.split_whitespace());
    ensure!(secret.len() >= SHORTEST, "{} needs at least {SHORTEST} random characters", file.name);
    Ok(hash_key_from(secret.as_bytes()))
}

/// The line of the monitor's setting at `place`, or of the nearest table around it.
fn line_of(place: &Place, text: &str) -> Result<usize> {
    let root = DeTable::parse(text)?;
    let (path, index, key) = match place {
        Place::Key(key) => (*key, None, None),
        Place::App(name) => ("apps", None, Some(name.as_str())),
        Place::Policy(index, key) => ("policy", Some(*index), Some(*key)),
    };
    fn inside<'a, 'b>(
        outer: &'a Spanned<DeValue<'b>>,
        key: Option<&str>,
    ) -> &'a Spanned<DeValue<'b>> {
        key.and_then(|key| outer.get_ref().get(key)).unwrap_or(outer)
    }
    let found = inside(root.get_ref().get("monitor").context("no [monitor]")?, Some(path));
    let found = index.and_then(|index| found.get_ref().get(index)).unwrap_or(found);
    Ok(text[..inside(found, key).span().start].matches('\n').count() + 1)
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
            assert_eq!(Config::parse(&bytes[..]).unwrap(), expected);
        }
    }

    #[test]
    fn names_the_line_and_the_choices_for_a_mistake() {
        let error = Config::parse(&b"\nofload = \"off\""[..]).unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains("`offload`"), "{error}");
    }
}
