use std::process::ExitCode;

fn main() -> ExitCode {
    match shunt_bench::benchmark() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
