//! The arguments of `shunt stage`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use shunt_host::stages::{Placing, Position};

use super::choice;
use crate::output::table;
use crate::stage_source::StageSource;

const ENTRY_SYNTAX: &str = "\
Tables, fields, actions and parameters have their names from the P4 program, and addresses are
written as addresses. `shunt stage table list STAGE` shows what each table takes.";

#[derive(Args)]
pub struct Stage {
    #[command(subcommand)]
    pub action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Action {
    /// Compile a stage and put it into the running pipeline, in one step
    #[command(after_help = shipped(), override_usage = "shunt stage add <FILE> [OPTIONS]")]
    Add(Add),
    /// List the stages, with where each runs and why
    List,
    /// Take a stage out, with its entries and counters
    Remove { name: String },
    /// Show the counters that are not zero
    Counters {
        /// [default: all stages]
        name: Option<String>,
    },
    /// List or change the tables of a P4 stage
    #[command(subcommand, after_help = ENTRY_SYNTAX)]
    Table(Table),
    /// Compile a stage for a router that has no compiler; needs no daemon
    Build {
        /// P4 or C
        file: PathBuf,
        /// The BPF object; or, if it ends in .c, the C for a P4 program
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Print shunt_stage.h, which a C stage includes
    Header,
}

#[derive(Args)]
pub struct Add {
    /// P4 (.p4), C (.c), a compiled object, or the name of a shipped stage
    file: PathBuf,
    /// [default: the file's name, up to its first dot]
    #[arg(long)]
    name: Option<String>,
    /// Before bridging and routing, between the forwarding decision and the firewall, or just before transmission
    #[arg(long, value_name = "POSITION", default_value_t, value_parser = choice::<Position>(Position::WORDS))]
    at: Position,
    /// Only for packets that arrive on these ports [default: all]
    #[arg(long, value_name = "IFACE", num_args = 1..)]
    dev: Vec<String>,
    /// Where it runs; auto takes the NIC if it fits there
    #[arg(long, default_value_t, value_parser = choice::<Placing>(Placing::WORDS))]
    place: Placing,
    /// Exchange the stage of that name, if there is one, and keep its table entries
    #[arg(long)]
    pub replace: bool,
    /// Table entries to be in force from the first packet; - for standard input
    #[arg(long, value_name = "FILE")]
    entries: Option<PathBuf>,
    /// Show the verifier's whole log if it refuses
    #[arg(short, long)]
    pub verbose: bool,
}

impl Add {
    pub fn source(self) -> StageSource {
        let Self { file, name, at, dev, place, entries, .. } = self;
        StageSource { file, name, at, dev, place, entries }
    }
}

#[derive(Subcommand)]
pub enum Table {
    /// Add or replace an entry: FIELD=VALUE… [priority=N] ACTION [PARAMETER=VALUE…]
    Add(Entry),
    /// Delete an entry: FIELD=VALUE… [priority=N]
    Delete(Entry),
    /// Set the action for packets that match no entry: ACTION [PARAMETER=VALUE…]
    Default(Entry),
    /// Delete all entries of a table
    Clear { stage: String, table: String },
    /// Show what the tables take and hold, in the form that `load` reads
    List { stage: String, table: Option<String> },
    /// Apply a file of add, delete, default and clear lines, all or none
    Load {
        stage: String,
        /// - for standard input
        file: PathBuf,
    },
}

#[derive(Args)]
pub struct Entry {
    pub stage: String,
    pub table: String,
    /// As separate words or as one string
    #[arg(required = true, value_name = "WORD")]
    pub words: Vec<String>,
}

fn shipped() -> String {
    let rows = shunt_p4::SHIPPED.iter().map(|&(name, summary, _)| [name.into(), summary.into()]);
    let lines = table("  ", &[], &Vec::from_iter(rows));
    format!("Shipped stages, which need no compiler:\n{}", lines.join("\n"))
}
