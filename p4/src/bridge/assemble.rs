//! Takes p4c-ebpf's XDP program apart, and puts it together as a stage.

use regex_lite::escape;

use super::p4c::Output;
use super::program::{Program, Refusal, parameter};
use super::text::{flatten, indent, pattern, replace};
use super::{RUNTIME, arithmetic, control, deparser, parser};
use crate::Schema;

/// The error codes, the headers' variable, the parser with its variables, and the control.
const PARTS: &str = concat!(
    r"(?s)(enum ebpf_errorCodes \{.*?\};\n).*?",
    r"\nint ebpf_filter\([^\n]*\n(.*?)",
    r"unsigned ebpf_packetOffsetInBits = .*?u32 ebpf_pkt_len = [^\n]*\n(.*?\n)",
    r"(accept:\n.*?)(?:p4_deparser|ebpf_end:)",
);

/// Any of these that is left was in a form that no pattern knew.
const LEFTOVERS: &str =
    r"ebpf_packet|load_(byte|half|word|dword)\(|BPF_MAP_\w+_ELEM|_prefixes\b|skb->";

/// Keywords of C that can name a field or a state in P4.
const C_ONLY: &str = "asm|auto|break|case|char|continue|do|double|float|for|goto|inline|long\
    |register|restrict|short|signed|sizeof|static|typeof|union|unsigned|volatile|while";

pub fn assemble(
    name: &str,
    output: &Output,
    program: Program<'_>,
    schema: &Schema,
) -> Result<String, Refusal> {
    let whole = flatten(&output.c.replace("/* deparser */", "p4_deparser"));
    let parts =
        pattern(PARTS).captures(&whole).ok_or_else(|| Refusal::unfamiliar("its program"))?;
    let states = parser::mend(&parts[3], program)?;
    let control = control::mend(&parts[4], program);
    if let Some(found) = pattern(LEFTOVERS).find(&format!("{states}{control}")) {
        return Err(Refusal::unfamiliar(&format!("`{}`", found.as_str())));
    }

    check_action_numbers(&output.header, schema)?;

    let [second, third] = [1, 2].map(|place| parameter(program.control, place));
    let (inputs, ending) = match program.deparser {
        None => (format!("u8 {second} = false;\n"), format!("if (!{second}) return SHUNT_DROP;\n")),
        Some(block) => (
            format!(
                "struct xdp_input {second} = {{shunt_ingress(p4_packet)}};\n\
                 struct xdp_output {third} = {{}};\n"
            ),
            format!(
                "if ({third}.output_action != XDP_PASS) return SHUNT_DROP;\n{}",
                deparser::write(program, block, &states, &control)?
            ),
        ),
    };
    let (sockets, to_socket) = match program.calls("shunt_send_to_socket") {
        true => ("SHUNT_SOCKETS(sockets);\n", "P4_TO_SOCKET(sockets);\n"),
        false => ("", ""),
    };
    let start = match ending.contains("P4_RESIZE") {
        true => format!("accept:\nP4_PACK({});\n", program.headers()),
        false => "accept:\n".into(),
    };
    let control = control.replacen("accept:\n", &start, 1);
    let code = arithmetic::mend(&format!("{states}{control}"), &output.lowered)?;
    let code = validate_literals(code, program);
    let c = format!(
        "{types}{codes}\n{maps}{sockets}\nSHUNT_STAGE(p4_packet)\n{{\nP4_LOCALS;\n\
         {headers}{offsets}{inputs}{code}\n{ending}{to_socket}return P4_VERDICT;\n}}\n",
        types = types(&output.header)?,
        codes = &parts[1],
        maps = control::maps(schema),
        headers = &parts[2],
        offsets = parser::declarations(&states),
    );
    // Or a program's `struct iphdr` would clash with the kernel's.
    let c = replace(&c, r"\bstruct (\w+)", "struct p4_$1");
    let c =
        replace(&c, &format!(r"(\.|\b[ui]\d+ |\bstruct \w+ |\bgoto )({C_ONLY})\b"), "${1}${2}_");
    let c = indent(&replace(&c, &format!("(?m)^({C_ONLY}): "), "${1}_: "));
    let name = name.replace(|it: char| it.is_control() || it == '*', "_");
    Ok(format!(
        "/* Generated from {name} by p4c-ebpf and shunt-p4. Do not edit. */\n\
         /* clang-format off */\n#include \"{RUNTIME}\"\n\n{c}\n{}",
        embed(schema)?
    ))
}

/// A header that is assigned `{…}` is valid, but C zeroes what a literal leaves out.
fn validate_literals(c: String, program: Program<'_>) -> String {
    let headers = program.root.list("objects").into_iter().filter(|it| it.kind() == "Type_Header");
    headers.fold(c, |c, header| {
        let start = format!("(struct {}){{", header.name());
        c.replace(&start, &format!("{start}.ebpf_valid = true, "))
    })
}

fn check_action_numbers(header: &str, schema: &Schema) -> Result<(), Refusal> {
    for table in &schema.tables {
        for action in table.actions.iter().filter(|action| action.id != 0) {
            let [map, name] = [&table.map, &action.name.replace('.', "_")].map(|it| escape(it));
            if !pattern(&format!(r"(?i)#define {map}_ACT__?{name} {}\n", action.id))
                .is_match(header)
            {
                return Err(Refusal::unfamiliar(&format!("the action {}", action.name)));
            }
        }
    }
    Ok(())
}

/// The structs and the actions' numbers.
fn types(header: &str) -> Result<String, Refusal> {
    let header = flatten(header);
    let found = pattern(r"(?s)#define MAP_PATH[^\n]*\n(.*?)#if CONTROL_PLANE").captures(&header);
    let c = &found.ok_or_else(|| Refusal::unfamiliar("its types"))?[1];
    // Enums are numbers by now, and counters and ternary tables have types of ours.
    let unused = concat!(
        r"(?m)^(enum \w+ ?\{\n[^}]*\}|typedef u32 .*",
        r"|#define MAX_\w+_MASKS .*|struct \w+_(key|value)_mask \{\n[^}]*\}.*)\n",
    );
    // So that it is copied by words.
    Ok(replace(
        &replace(c, unused, ""),
        r"(?m)^(u8 \w+\[\d+\]);",
        "$1 __attribute__((aligned(4)));",
    ))
}

fn embed(schema: &Schema) -> Result<String, Refusal> {
    let json = serde_json::to_vec(schema).map_err(|error| error.to_string())?;
    let for_assembler = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", byte as char),
        b' '..=b'~' if byte != b'?' => (byte as char).into(),
        _ => format!("\\{byte:03o}"),
    };
    let line = |piece: &[u8]| {
        let directive =
            format!(".ascii \"{}\"\n", piece.iter().map(for_assembler).collect::<String>());
        format!("\n\t{directive:?}")
    };
    Ok(format!("P4_SCHEMA({});\n", json.chunks(64).map(line).collect::<String>()))
}
