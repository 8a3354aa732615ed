//! Writes the headers back. p4c-ebpf's own deparser garbles fields that cross a byte, skips emits
//! under an `if`, and may always move the frame's start, which TC and the card cannot do.

use std::fmt::Write;

use super::ir::Node;
use super::parser::{self, Span, check_wide, is_parsed_type, needs_two_parts, offset_of};
use super::program::{Program, Refusal, parameter};
use super::text::pattern;

struct Header {
    place: String,
    spans: Vec<Span>,
    bytes: u32,
}

/// `states` is the mended parser, and `control` the mended control.
pub fn write(
    program: Program<'_>,
    deparser: Node<'_>,
    states: &str,
    control: &str,
) -> Result<String, Refusal> {
    let mut headers = Vec::new();
    collect(program, deparser, deparser.get("body"), None, &mut headers)?;
    let places: Vec<String> = headers.iter().map(|header| header.place.clone()).collect();
    let is_repeated = (1..places.len()).any(|at| places[..at].contains(&places[at]));
    if !is_repeated && !sets_validity(program, &places) && parser::takes_in_order(states, &places) {
        return in_place(&headers, states, control);
    }
    if states.contains("P4_TO_") {
        let why = "after SHUNT_TO_NETWORK or SHUNT_TO_TRANSPORT the frame must keep its shape: \
            emit each extracted header once and in order, and neither add nor remove any";
        return Err(Refusal::at(r"\bSHUNT_TO_", why));
    }
    anew(&headers)
}

/// `guard` is the header whose validity an enclosing `if` asked for.
fn collect(
    program: Program<'_>,
    deparser: Node<'_>,
    statement: Node<'_>,
    guard: Option<&str>,
    headers: &mut Vec<Header>,
) -> Result<(), Refusal> {
    let refusal = || {
        let why = "a deparser can only emit headers, each at most under `if (header.isValid())`";
        Refusal::at(&format!(r"\bcontrol\s+{}\b", deparser.name()), why)
    };
    let (call, condition) = (statement.get("methodCall"), statement.get("condition.method"));
    match statement.kind() {
        "EmptyStatement" => Ok(()),
        "BlockStatement" => (statement.list("components").into_iter())
            .try_for_each(|inner| collect(program, deparser, inner, guard, headers)),
        "IfStatement"
            if condition.text("member") == "isValid"
                && guard.is_none()
                && statement.get("ifFalse").kind().is_empty() =>
        {
            let guard = condition.get("expr").place().ok_or_else(refusal)?;
            collect(program, deparser, statement.get("ifTrue"), Some(&guard), headers)
        }
        "MethodCallStatement" if call.text("method.member") == "emit" => {
            let emitted = call.arguments().pop().ok_or_else(refusal)?;
            let place = emitted.place().filter(|place| guard.is_none_or(|guard| guard == place));
            let rest = place.as_ref().and_then(|place| place.strip_prefix(parameter(deparser, 0)));
            let place = format!("{}{}", program.headers(), rest.ok_or_else(refusal)?);
            expand(place, emitted.get("type").resolved(), headers);
            Ok(())
        }
        _ => Err(refusal()),
    }
}

fn expand(place: String, type_: Node<'_>, headers: &mut Vec<Header>) {
    let fields = type_.list("fields").into_iter();
    match type_.kind() {
        "Type_Stack" => (0..type_.get("size").number().unwrap_or(0)).for_each(|at| {
            expand(format!("{place}[{at}]"), type_.get("elementType").resolved(), headers)
        }),
        "Type_Struct" => fields.for_each(|it| {
            expand(format!("{place}.{}", it.name()), it.get("type").resolved(), headers)
        }),
        _ if is_parsed_type(type_.name()) => {}
        _ => {
            let (mut spans, mut bits) = (Vec::new(), 0);
            for field in fields {
                // What has no width is a bool.
                let width = field.bits().unwrap_or(1);
                spans.push((format!("{place}.{}", field.name()), bits, width));
                bits += width;
            }
            headers.push(Header { place, spans, bytes: bits.div_ceil(8) });
        }
    }
}

/// Whether the program may add, remove or replace one of `emitted`, other than as the parser's
/// `setInvalid()` does, which [`parser::takes_in_order`] judges.
fn sets_validity(program: Program<'_>, emitted: &[String]) -> bool {
    let in_block = |block: Node<'_>, root: &str, methods: &[&str]| {
        let target = |node: Node<'_>| {
            match node.kind() {
                "AssignmentStatement" => Some(node.get("left")).filter(|left| {
                    ["Type_Header", "Type_Stack", "Type_Struct"]
                        .contains(&left.get("type").resolved().kind())
                }),
                _ => methods.contains(&node.text("method.member")).then(|| node.get("method.expr")),
            }
            .map(|changed| changed.place())
        };
        // A place that has no name has a variable index.
        block.descendants().into_iter().filter_map(target).any(|place| {
            let Some(place) = place else { return true };
            let whole = place.strip_prefix(root).map(|rest| format!("{}{rest}", program.headers()));
            whole.is_some_and(|whole| emitted.iter().any(|header| header.starts_with(&whole)))
        })
    };
    in_block(program.parser, program.headers(), &["setValid"])
        || in_block(program.control, parameter(program.control, 0), &["setValid", "setInvalid"])
}

/// Stores only the fields that are assigned to, where their headers were found.
fn in_place(headers: &[Header], states: &str, control: &str) -> Result<String, Refusal> {
    let code = states.lines().filter(|line| !line.contains("p4_header")).chain(control.lines());
    let (code, index) = (code.collect::<Vec<_>>().join("\n"), pattern(r"\\\[\d+\\\]"));
    let is_assigned = |(field, ..): &&Span| {
        let field = index.replace_all(&regex_lite::escape(field), r"\[.*\]").into_owned();
        pattern(&format!(r"\b{field} = |&{field}\b")).is_match(&code)
    };
    let mut c = String::new();
    for Header { place, spans, bytes } in headers {
        let (offset, stores) = (offset_of(place), store(spans.iter().filter(is_assigned))?);
        if !stores.is_empty() && states.contains(&format!("({offset},")) {
            _ = writeln!(
                c,
                "if ({place}.ebpf_valid && P4_REACH({offset}, {bytes})) {{\n{stores}}}"
            );
        }
    }
    Ok(c)
}

/// Makes the room of what the parser took fit the valid headers, and stores all of them.
fn anew(headers: &[Header]) -> Result<String, Refusal> {
    let mut c = String::from("int p4_surplus = p4_offset;\n");
    for Header { place, bytes, .. } in headers {
        _ = writeln!(c, "if ({place}.ebpf_valid) p4_surplus -= {bytes};");
    }
    c += "P4_RESIZE(p4_surplus);\n";
    for Header { place, spans, bytes } in headers {
        _ = writeln!(
            c,
            "if ({place}.ebpf_valid) {{\nP4_APPEND({bytes});\n{}}}",
            store(spans.iter())?
        );
    }
    Ok(c)
}

fn store<'a>(spans: impl Iterator<Item = &'a Span>) -> Result<String, Refusal> {
    let mut c = String::new();
    for span @ (field, bit, width) in spans {
        let part =
            |bit, width, value: &str| format!("p4_store(p4_header, {bit}, {width}, {value})");
        let stores = if *width > 64 {
            check_wide(span)?;
            format!("p4_store_wide(p4_header + {}, {field}, {})", bit / 8, width / 8)
        } else if needs_two_parts(span) {
            let high = part(*bit, width - 8, &format!("{field} >> 8"));
            format!("{high} | {}", part(bit + width - 8, 8, field))
        } else {
            part(*bit, *width, field)
        };
        _ = writeln!(c, "p4_is_changed |= {stores};");
    }
    Ok(c)
}
