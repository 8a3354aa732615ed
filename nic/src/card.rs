//! Loading a program onto a card, and hearing why not.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use shunt_loader::{Error, Knobs, Loaded, Loader};

/// Has the driver of `ifindex` verify and translate the program `name`, and makes `maps` on the
/// card. Attaches nothing. The error is the driver's reason.
pub fn load(
    object: &[u8],
    knobs: &Knobs,
    name: &str,
    maps: &[String],
    ifindex: u32,
) -> Result<Loaded<1>, String> {
    // The driver gives some reasons to the verifier's log, and the others to the kernel's.
    let kernel_log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg");
    let kernel_log = kernel_log.and_then(|mut log| log.seek(SeekFrom::End(0)).map(|_| log));
    Loader::new(object, knobs).offload(ifindex, maps).load([name]).map_err(|error| {
        let Error::Refused { cause, log, .. } = &error else { return error.to_string() };
        let said = log.clone() + &kernel_log.map(read_records).unwrap_or_default();
        let reasons = said
            .lines()
            .filter_map(|line| line.split_once("[nfp] ").or(line.split_once("NFP net bpf: ")));
        let mut reasons: Vec<&str> = reasons.map(|(_, reason)| reason.trim()).collect();
        // libbpf tries twice.
        let mut seen = std::collections::BTreeSet::new();
        reasons.retain(|reason| seen.insert(*reason));
        let failure = log.lines().find(|line| line.contains("failed")).map(str::to_owned);
        if reasons.is_empty() { failure.unwrap_or(cause.to_string()) } else { reasons.join("; ") }
    })
}

fn read_records(mut log: File) -> String {
    let (mut text, mut record) = (String::new(), [0; 8192]);
    loop {
        match log.read(&mut record) {
            Ok(length @ 1..) => text.push_str(&String::from_utf8_lossy(&record[..length])),
            // Records were overwritten; the next read goes on after them.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            _ => return text,
        }
    }
}
