//! From P4 to the C of a stage, through p4c-ebpf.
//!
//! p4c gives the types, the parser's states and the control. Reading and writing the frame, lookups
//! and counters are then moved onto shunt_p4.h, and each module says what it corrects.

mod arithmetic;
mod assemble;
mod control;
mod deparser;
mod ir;
mod lower;
mod p4c;
mod parser;
mod program;
mod schema;
mod text;

use std::path::Path;

use regex_lite::Captures;

use self::program::{Program, Refusal};
use crate::{Error, Result};

/// The path by which the generated C includes its runtime.
pub const RUNTIME: &str = "p4/include/shunt_p4.h";

pub struct Translation {
    pub c: String,
    pub warnings: Vec<String>,
}

/// `source` is the text of `file`.
pub fn translate(file: &Path, source: &str) -> Result<Translation> {
    let code = text::replace(source, r"//.*|(?s:/\*.*?\*/)", |comment: &Captures<'_>| {
        "\n".repeat(comment[0].matches('\n').count())
    });
    let outcome = program::check_architecture(&code).and_then(|()| through_p4c(file, source));
    outcome.map_err(|Refusal { near, why }| {
        let Some(found) = near.and_then(|near| text::pattern(&near).find(&code)) else {
            return Error::compile(file, why);
        };
        let before = code[..found.start()].matches('\n').count();
        let quoted = source.lines().nth(before).unwrap_or_default();
        Error::compile(file, format!("\n{}:{}: error: {why}\n{quoted}", file.display(), before + 1))
    })
}

fn through_p4c(file: &Path, source: &str) -> Result<Translation, Refusal> {
    let first = p4c::run(file, source)?;
    let index = first.ir.index();
    let program = Program::of(index.root())?;
    program.check()?;
    if let Some(complaint) =
        first.complaint.clone().filter(|_| lower::numbered_enums(program).is_empty())
    {
        return Err(complaint.into());
    }
    let mut warnings = first.warnings.clone();
    let schema = schema::read(program, &mut warnings)?;

    let mended = lower::mend(program, &first.lowered);
    let second = mended.map(|source| p4c::run("(lowered)".as_ref(), &source)).transpose()?;
    let output = second.as_ref().unwrap_or(&first);
    if let Some(complaint) = &output.complaint {
        return Err(complaint.clone().into());
    }
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let c = assemble::assemble(&name, output, Program::of(output.ir.index().root())?, &schema)?;
    Ok(Translation { c, warnings })
}
