//! Finds the cause in a verifier's log.

use crate::Error;

/// A loop that never ends fills many megabytes.
const KEPT_BYTES: usize = 1 << 20;
const MAX_LINES: usize = 4;
const HINTS: [(&str, &str); 7] = [
    (
        "invalid access to packet",
        "compare the pointer with packet->end first, as shunt_bytes() does",
    ),
    ("map_value_or_null", "test the result of the lookup for NULL"),
    (
        "invalid mem access 'scalar'",
        "test the pointer for NULL, and take it anew after the frame has moved",
    ),
    ("infinite loop", "a constant bound on the loop"),
    ("too large", "fewer branches, or a lower bound on a loop"),
    ("combined stack size", "fewer local variables: keep large ones in a per-CPU array"),
    ("maps per program", "fewer maps or tables, or fewer stages on one interface"),
];

/// `error` is from loading `what`.
pub fn refusal(what: &str, error: Error) -> Error {
    let Error::Bpf(shunt_loader::Error::Refused { cause, log, .. }) = error else { return error };
    let said = cause_in(&log);
    let said = if said.is_empty() { cause.to_string() } else { said.join("\n  ") };
    let hint = HINTS.iter().find(|hint| said.contains(hint.0));
    let hint = hint.map(|hint| format!("\n  try: {}", hint.1)).unwrap_or_default();
    Error::StageRefused {
        summary: format!("the kernel refused {what}:\n  {said}{hint}"),
        log: String::from_utf8_lossy(&log.as_bytes()[log.len().saturating_sub(KEPT_BYTES)..])
            .into(),
    }
}

/// The last line of source that it shows, and what it says after the last instruction.
fn cause_in(log: &str) -> Vec<&str> {
    let Some((_, rest)) = log.rsplit_once("-- BEGIN PROG LOAD LOG --") else {
        return log.lines().take(MAX_LINES).collect();
    };
    let is_last = |line: &&str| line.starts_with("processed ") || line.starts_with("-- END");
    let lines = Vec::from_iter(rest.lines().take_while(|line| !is_last(line)));
    let is_instruction =
        |line: &&str| line.split_once(": (").is_some_and(|(at, _)| at.parse::<u32>().is_ok());
    let after = lines.iter().rposition(is_instruction).map_or(0, |last| last + 1);
    let words = Vec::from_iter(lines[after..].iter().copied().filter(|line| !line.is_empty()));
    // The stack is summed once every instruction has been accepted.
    if let Some(&sum) = words.iter().find(|line| line.starts_with("combined stack size")) {
        return vec![sum];
    }
    let source =
        lines.iter().rev().find_map(|line| line.strip_prefix("; ").filter(|code| !code.is_empty()));
    source.into_iter().chain(words.into_iter().take(MAX_LINES)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_the_last_source_line_and_the_verdict() {
        let log = "libbpf: failed\n-- BEGIN PROG LOAD LOG --\n; first @ a.c:1\n0: (b7) r0 = 0\n\
                   ; return *byte; @ a.c:7\n1: (71) r0 = *(u8 *)(r1 +99)\ninvalid access to packet\n\
                   processed 2 insns\n-- END PROG LOAD LOG --\n";
        assert_eq!(cause_in(log), ["return *byte; @ a.c:7", "invalid access to packet"]);
    }
}
