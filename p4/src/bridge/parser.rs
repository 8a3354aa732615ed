//! The parser's states, with their reads of the frame replaced.
//!
//! p4c-ebpf reads whole words, and so wants bytes beyond a header that may be the frame's last.

use std::collections::BTreeSet;
use std::fmt::Write;

use regex_lite::Captures;

use super::program::{Program, Refusal};
use super::text::{pattern, replace};

const PARSED: &str = "shunt_packet_t";
/// As in shunt.p4.
const SEEKS: [(u128, &str); 2] = [(0x7fff_fff0, "P4_TO_NETWORK"), (0x7fff_fff8, "P4_TO_TRANSPORT")];

const CHECK: &str = r"if \(ebpf_packetEnd < .*\n.*\ngoto reject;\n\}\n";
const STEP: &str = r"ebpf_packetOffsetInBits \+= (\w+);\n";

/// A field, where it starts in its header, and its width, in bits.
pub type Span = (String, u32, u32);

/// The variable for the offset at which `header` was found.
pub fn offset_of(header: &str) -> String {
    format!("p4_at_{}", header.replace('_', "__").replace(['.', '['], "_").replace(']', ""))
}

pub fn is_parsed_type(name: &str) -> bool {
    name == PARSED
}

/// A field that touches nine bytes is read and written as its last byte's worth and the rest.
pub fn needs_two_parts(&(_, bit, width): &Span) -> bool {
    bit % 8 + width > 64
}

pub fn check_wide((field, bit, width): &Span) -> Result<(), Refusal> {
    if bit % 8 == 0 && width % 8 == 0 {
        return Ok(());
    }
    let why = format!("{field} is wider than 64 bits, so it must be whole bytes of the frame");
    Err(Refusal::at(&format!("bit< *{width} *>"), why))
}

pub fn mend(c: &str, program: Program<'_>) -> Result<String, Refusal> {
    let of_shunt =
        program.parser.descendants().into_iter().filter(|it| is_parsed_type(it.type_of().name()));
    let of_shunt: BTreeSet<String> = of_shunt.filter_map(|node| node.place()).collect();
    let mut refusal = None;
    let mut or_refuse = |outcome: Result<String, Refusal>| {
        outcome.map_err(|why| refusal = Some(why)).unwrap_or_default()
    };
    let lookahead = r"(ebpf_packetOffsetInBits_save = .*\n)?";
    let extraction = format!(r"{lookahead}{CHECK}((?:(?:\S+ = .*load_.*\n)+{STEP})+)");
    let c = replace(c, &extraction, |found: &Captures<'_>| {
        or_refuse(extract(&found[2], found.get(1).is_some(), &of_shunt))
    });
    let c = replace(&c, &format!("{STEP}{CHECK}"), |found: &Captures<'_>| {
        or_refuse(advance(&found[1]))
    });
    let c = replace(&c, r"ebpf_packetOffsetInBits = ebpf_packetOffsetInBits_save;\n", "");
    let c = c.replace("ebpf_pkt_len", "P4_LENGTH");
    let c = c.replace("return XDP_ABORTED;", "return SHUNT_TO_LINUX;");
    refusal.map_or(Ok(c), Err)
}

fn extract(
    lines: &str,
    is_lookahead: bool,
    of_shunt: &BTreeSet<String>,
) -> Result<String, Refusal> {
    let (mut spans, mut bits) = (Vec::<Span>::new(), 0);
    for found in
        pattern(&format!(r"(\S+?)(?:\[0\])? = .*\n(?:.*load_.*\n)*{STEP}")).captures_iter(lines)
    {
        let width: u32 = found[2].parse().map_err(|_| Refusal::unfamiliar("a field"))?;
        spans.push((found[1].into(), bits, width));
        bits += width;
    }
    let header = spans.first().and_then(|(field, ..)| field.rsplit_once('.'));
    let (header, _) = header.ok_or_else(|| Refusal::unfamiliar("an extraction"))?;
    if of_shunt.contains(header) {
        return Ok(format!("P4_PARSED({header});\n"));
    }
    let mut c = format!("P4_NEED({});\n", bits / 8);
    for span @ (field, bit, width) in &spans {
        let load = |bit, width| format!("p4_load(p4_header, {bit}, {width})");
        _ = if *width > 64 {
            check_wide(span)?;
            writeln!(c, "P4_LOAD_WIDE({field}, {});", bit / 8)
        } else if needs_two_parts(span) {
            writeln!(c, "{field} = {} << 8 | {};", load(*bit, width - 8), load(bit + width - 8, 8))
        } else {
            writeln!(c, "{field} = {};", load(*bit, *width))
        };
    }
    if !is_lookahead {
        _ = writeln!(c, "P4_TAKE({}, {});", offset_of(header), bits / 8);
    }
    Ok(c)
}

fn advance(bits: &str) -> Result<String, Refusal> {
    let bits =
        crate::tables::field::number(bits).ok_or_else(|| Refusal::unfamiliar("advance()"))?;
    match SEEKS.iter().find(|(code, _)| *code == bits) {
        Some((_, seek)) => Ok(format!("{seek}();\n")),
        None if bits % 8 == 0 => Ok(format!("P4_SKIP({});\n", bits / 8)),
        None => Err(Refusal::near("advance", format!("advance({bits}) is not by whole bytes"))),
    }
}

/// The variables that [`mend`] made `c` use.
pub fn declarations(c: &str) -> String {
    let taken = pattern(r"P4_TAKE\((\w+)");
    let names: BTreeSet<String> = taken.captures_iter(c).map(|found| found[1].into()).collect();
    names.iter().map(|name| format!("P4_START({name});\n")).collect()
}

/// Whether on each path through the mended `c`, the bytes taken are some of `emitted`, in order.
pub fn takes_in_order(c: &str, emitted: &[String]) -> bool {
    let label = pattern(r"(?m)^(\w+): \{$");
    let states: Vec<_> = label.captures_iter(c).zip(label.split(c).skip(1)).collect();
    let event = pattern(r"P4_TAKE\((\w+)|(\S+)\.ebpf_valid = false|goto (\w+);|P4_SKIP");
    let place = |offset: &str| emitted.iter().position(|header| offset_of(header) == offset);
    // A state, and how many of `emitted` lie behind when it is entered.
    let (mut seen, mut pending) = (BTreeSet::new(), vec![("start".to_owned(), 0)]);
    while let Some((name, mut behind)) = pending.pop() {
        let is_new = seen.insert((name.clone(), behind));
        let Some((_, body)) = states.iter().find(|(label, _)| is_new && label[1] == name) else {
            continue;
        };
        for found in event.captures_iter(body) {
            match [1, 2, 3].map(|group| found.get(group).map(|it| it.as_str())) {
                [Some(taken), ..] => match place(taken) {
                    Some(at) if at >= behind => behind = at + 1,
                    _ => return false,
                },
                [_, Some(cleared), _]
                    if place(&offset_of(cleared)).is_none_or(|at| at >= behind) => {}
                [_, _, Some(next)] => pending.push((next.into(), behind)),
                _ => return false,
            }
        }
    }
    true
}
