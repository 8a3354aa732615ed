//! Has the nfp driver judge NIC programs, and prints its answer beside the static checker's.

use std::process::ExitCode;
use std::{env, fs};

use shunt_loader::{Error, Knobs, Result};
use shunt_nic::{AGILIO_CX, Firmware, OBJECT, Report, Secrets, Slot, card, check, link_stages};

const USAGE: &str = "usage: shunt-nfp-check IFINDEX [OBJECT | --stages OBJECT...]
Checks every variant of shunt's firmware; or the XDP programs in OBJECT; or custom stages, each
joined with the built-in ones.";

/// Constants with no short encoding, so that no deployment's program is longer.
const SECRETS: Secrets = Secrets { tag: 0x9e37_79b9, hash_key: [0x9e37_79b9; _] };

/// What the stages of every deployment leave for the monitor's and the operator's own.
const MIN_FREE_PERCENT: u32 = 40;

fn main() -> ExitCode {
    let mut arguments = env::args().skip(1);
    let Some(Ok(ifindex)) = arguments.next().map(|word| word.parse()) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let outcome = match arguments.next().as_deref() {
        None => variants(ifindex),
        Some("--stages") => stages(ifindex, &Vec::from_iter(arguments)),
        Some(path) => compare(ifindex, path),
    };
    match outcome {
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
    let (mut refused, mut largest, mut with_monitor) = (0, 0, 0);
    println!("{:64}{:>9}{:>8}  of {budget} instructions", "stages", "estimate", "driver");
    for firmware in Firmware::variants() {
        let record = if firmware.monitors() { &mut with_monitor } else { &mut largest };
        match judge(&firmware.to_string(), firmware, OBJECT, ifindex)? {
            Some(used) => *record = used.max(*record),
            None => refused += 1,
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

fn stages(ifindex: u32, paths: &[String]) -> Result<bool> {
    let custom = [Slot { serial: 1, bit: 1 << 31 }].into_iter().collect();
    let firmware = Firmware { hash: true, count: true, queues: 63, custom, ..Default::default() };
    let mut all_fit = !paths.is_empty();
    for path in paths {
        let object = link_stages(&[OBJECT], [&read(path)?[..]])?;
        all_fit &= judge(&format!("{firmware}: {path}"), firmware, &object, ifindex)?.is_some();
    }
    Ok(all_fit)
}

/// Prints a row, and returns the driver's count if both the driver and the checker accept.
fn judge(name: &str, firmware: Firmware, object: &[u8], ifindex: u32) -> Result<Option<u32>> {
    let Report { instructions: estimate, violations, .. } =
        firmware.check_in(object, &AGILIO_CX)?;
    match (firmware.load(object, &SECRETS, &AGILIO_CX, ifindex), violations.first()) {
        (Ok(loaded), None) => {
            let used = loaded.programs[0].translated_bytes / 8;
            let share = (100 * used).div_ceil(AGILIO_CX.limits.instructions);
            println!("{name:64}{estimate:9}{used:8}  {share}%");
            Ok(Some(used))
        }
        (driver, checker) => {
            println!("{name:64}REFUSED: driver: {:?}; checker: {checker:?}", driver.err());
            Ok(None)
        }
    }
}

fn read(path: &str) -> Result<Vec<u8>> {
    fs::read(path).map_err(|cause| Error::System { action: "read the object", cause })
}

/// A line for each program, with tabs between its name and the two answers.
fn compare(ifindex: u32, path: &str) -> Result<bool> {
    let object = read(path)?;
    for name in shunt_loader::program_names(&object)? {
        let Report { violations, maps, .. } = check(&object, &name, &AGILIO_CX)?;
        let checker = if violations.is_empty() { "accepts".into() } else { violations.join("; ") };
        let driver = card::load(&object, &Knobs::default(), &name, &maps, ifindex).err();
        println!("{name}\t{checker}\t{}", driver.as_deref().unwrap_or("accepts"));
    }
    Ok(true)
}
