//! Prints the C for a P4 program. `make p4-generate` runs it on the shipped stages.

use std::process::ExitCode;

fn main() -> ExitCode {
    let Some(file) = std::env::args_os().nth(1) else {
        eprintln!("usage: generate FILE.p4");
        return ExitCode::from(2);
    };
    match shunt_p4::generate(file.as_ref()) {
        Ok(c) => print!("{c}"),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
