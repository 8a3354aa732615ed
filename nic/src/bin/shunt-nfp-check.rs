//! Has the nfp driver judge NIC programs, and prints its answer beside the static checker's.

use std::process::ExitCode;
use std::{env, fs};

use shunt_loader::{Error, Knobs, Result};
use shunt_nic::{AGILIO_CX, Firmware, Report, Secrets, card, check};

const USAGE: &str = "usage: shunt-nfp-check IFINDEX [OBJECT]
Checks every variant of shunt's firmware, or the XDP programs in OBJECT.";

/// What the stages of every deployment leave for the monitor's and the operator's own.
const MIN_FREE_PERCENT: u32 = 40;

fn main() -> ExitCode {
    let mut arguments = env::args().skip(1);
    let Some(Ok(ifindex)) = arguments.next().map(|word| word.parse()) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    match arguments.next().map_or_else(|| variants(ifindex), |path| compare(ifindex, &path)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn variants(ifindex: u32) -> Result<bool> {
    let budget = AGILIO_CX.limits.instructions;
    // Constants with no short encoding, so that no deployment's program is longer.
    let secrets = Secrets { tag: 0x9e37_79b9, hash_key: [0x9e37_79b9; _] };
    let (mut refused, mut largest, mut with_monitor) = (0, 0, 0);
    println!("{:64}{:>9}{:>8}  of {budget} instructions", "stages", "estimate", "driver");
    for firmware in Firmware::variants() {
        let report = firmware.check(&AGILIO_CX)?;
        let loaded = firmware.load(&secrets, &AGILIO_CX, ifindex);
        let (name, estimate) = (firmware.to_string(), report.instructions);
        match (loaded, report.violations.first()) {
            (Ok(loaded), None) => {
                let used = loaded.programs[0].translated_bytes / 8;
                let record = if firmware.monitors() { &mut with_monitor } else { &mut largest };
                *record = used.max(*record);
                println!("{name:64}{estimate:9}{used:8}  {}%", (100 * used).div_ceil(budget));
            }
            (driver, checker) => {
                refused += 1;
                println!("{name:64}REFUSED: driver: {:?}; checker: {checker:?}", driver.err());
            }
        }
    }
    let free = 100 * (budget - largest.min(budget)) / budget;
    let accepted = Firmware::variants().count() - refused;
    println!(
        "nfp-check: {accepted} variants accepted, {refused} refused; the largest has {largest} of \
         {budget} instructions and leaves {free}% free (at least {MIN_FREE_PERCENT}% required), \
         or {with_monitor} with telemetry and tables"
    );
    Ok(refused == 0 && free >= MIN_FREE_PERCENT)
}

/// A line for each program, with tabs between its name and the two answers.
fn compare(ifindex: u32, path: &str) -> Result<bool> {
    let object =
        fs::read(path).map_err(|cause| Error::System { action: "read the object", cause })?;
    for name in shunt_loader::program_names(&object)? {
        let Report { violations, maps, .. } = check(&object, &name, &AGILIO_CX)?;
        let checker = if violations.is_empty() { "accepts".into() } else { violations.join("; ") };
        let driver = card::load(&object, &Knobs::default(), &name, &maps, ifindex).err();
        println!("{name}\t{checker}\t{}", driver.as_deref().unwrap_or("accepts"));
    }
    Ok(true)
}
