//! The `shunt` command and daemon.

mod cli;
mod commands;
mod config;
mod control;
mod daemon;
mod metrics;
mod output;
mod packet;
mod shadow;
mod signals;
mod stage_source;
mod summary;
mod text;

use std::process::ExitCode;

use clap::Parser;

use cli::{Cli, Command};

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(arguments) => daemon::run(&arguments),
        Command::Reload { format } => commands::reload(format),
        Command::Sync { format } => commands::sync(format),
        Command::Plan { setup, format } => commands::plan(&setup, format),
        Command::Status { format } => commands::status(format),
        Command::Top => commands::top(),
        Command::Metrics => commands::metrics(),
        Command::Capture(arguments) => commands::capture(&arguments),
        Command::Sketch(action) => commands::sketch(action),
        Command::Counters { format } => commands::counters(format),
        Command::Explain { packet, hook, format } => commands::explain(&packet, hook, format),
        Command::Monitor(arguments) => commands::monitor(arguments),
        Command::Replay(arguments) => commands::replay(arguments),
        Command::Rule { words, format } => commands::rule(&words, format),
        Command::Stage(arguments) => commands::stage(arguments),
        Command::Serve(arguments) => commands::serve(&arguments),
        Command::Stop { format } => commands::stop(format),
        Command::Doctor { format } => commands::doctor(format),
        Command::Demo => shunt_bench::demo(),
        Command::Completions { shell } => commands::completions(shell),
        Command::ManPages { folder } => commands::man_pages(&folder),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::complain(&error);
            ExitCode::from(if error.is::<cli::Usage>() { 2 } else { 1 })
        }
    }
}
