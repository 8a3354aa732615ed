//! Every benchmark in turn. One that fails or misses its target does not keep the others from running.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use serde_json::json;

use crate::report::{self, Report};
use crate::summary::verdict;
use crate::{Line, interrupt};

/// Each with the name of its files.
const RUNS: [(&str, &str); 16] = [
    ("targets", "forward"),
    ("sizes", "forward router --size 64,256,1500,imix"),
    ("flows", "forward router,gateway --flows 1,1000,10000,100000,1000000"),
    ("rules", "forward gateway --rules 1,10,100,1000"),
    ("hooks", "forward router --hook xdp,tc --offload off,emulated --family ipv4,ipv6"),
    ("cores", "forward gateway,nat,bridge --cores 1,2"),
    ("latency", "latency"),
    ("wire", "wire"),
    ("costs", "costs"),
    ("daemon", "daemon"),
    ("offload", "offload"),
    ("containers", "containers"),
    ("monitor", "monitor"),
    ("middlebox", "middlebox"),
    ("server", "server"),
    ("stages", "stages"),
];

#[derive(Args)]
pub struct Settings {
    /// Where the JSON and SVG files go
    folder: PathBuf,
}

pub fn run(Settings { folder }: &Settings) -> Result<Report> {
    fs::create_dir_all(folder).with_context(|| report::cannot_write(folder))?;
    let mut outcomes = Vec::new();
    for (name, command) in RUNS {
        println!("\n== shunt-bench {command}");
        let mut words = Vec::from_iter(
            ["shunt-bench"].into_iter().chain(command.split(' ')).map(OsString::from),
        );
        words.extend(["--json".into(), folder.join(format!("{name}.json")).into()]);
        if command.starts_with("forward") {
            words.extend(["--plot".into(), folder.join(format!("{name}.svg")).into()]);
        }
        outcomes.push(Line::try_parse_from(words)?.run());
        interrupt::sleep(Duration::ZERO)?;
    }
    println!();
    let mut results = Vec::new();
    for ((name, _), outcome) in RUNS.iter().zip(&outcomes) {
        match outcome {
            Ok(met) => println!("{name:12}{}", verdict(*met)),
            Err(error) => println!("{name:12}FAILED: {error:#}"),
        }
        results.push(json!({ "name": name, "met": matches!(outcome, Ok(true)) }));
    }
    ensure!(outcomes.iter().all(Result::is_ok), "a benchmark failed");
    Ok(Report::of_values(results))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_run_is_a_valid_command() {
        for (_, command) in RUNS {
            assert!(Line::try_parse_from(format!("shunt-bench {command}").split(' ')).is_ok());
        }
    }
}
