//! Writes the headers back. p4c-ebpf's own deparser garbles fields that cross a byte, skips emits
//! under an `if`, and may always move the frame's start, which TC and the card cannot do.

use std::collections::BTreeSet;
use std::fmt::Write;

use regex_lite::{Captures, escape};

use super::ir::Node;
use super::parser::{self, Span, check_wide, is_parsed_type, needs_two_parts, offset_of};
use super::program::{Program, Refusal, parameter};
use super::text::{pattern, replace};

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
    keep_assigned_spans(&mut headers, states, control);
    let places: Vec<String> = headers.iter().map(|header| header.place.clone()).collect();
    let is_repeated = (1..places.len()).any(|at| places[..at].contains(&places[at]));
    if !is_repeated && !sets_validity(program, &places) && parser::takes_in_order(states, &places) {
        return in_place(&headers, states);
    }
    if states.contains("P4_TO_") {
        let why = "after SHUNT_TO_NETWORK or SHUNT_TO_TRANSPORT the frame must keep its shape: \
            emit each extracted header once and in order, and neither add nor remove any";
        return Err(Refusal::at(r"\bSHUNT_TO_", why));
    }
    anew(&headers, states)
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
            expand(place, emitted.type_of(), headers);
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
        "Type_Struct" => {
            fields.for_each(|it| expand(format!("{place}.{}", it.name()), it.type_of(), headers))
        }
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
                    ["Type_Header", "Type_Stack", "Type_Struct"].contains(&left.type_of().kind())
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

/// The other fields still have the bytes that the parser found.
fn keep_assigned_spans(headers: &mut [Header], states: &str, control: &str) {
    let extraction = r"(?:.*(?:p4_load|P4_LOAD_WIDE).*\n)+P4_TAKE";
    let code = replace(states, extraction, "") + control;
    let target = pattern(r"(\w+(?:\.\w+|\[.*?\])*) = |(?:memcpy\(&|P4_LOAD_WIDE\()([^,]+),");
    let covers = |found: Captures<'_>| {
        let place = escape(found.get(1).or(found.get(2)).map_or("", |place| place.as_str()));
        // An index that is not a constant may be any.
        let place = replace(&place, r"\\\[[^\]]*[a-zA-Z_][^\]]*\]", r"\[\d+\]");
        format!(r"^{place}($|[.\[])")
    };
    let targets: BTreeSet<String> = target.captures_iter(&code).map(covers).collect();
    let targets: Vec<_> = targets.iter().map(|covered| pattern(covered)).collect();
    for header in headers {
        header.spans.retain(|(field, ..)| targets.iter().any(|target| target.is_match(field)));
    }
}

/// Where the parser found `header`, if it can.
fn start(header: &Header, states: &str) -> Option<String> {
    Some(offset_of(&header.place)).filter(|offset| states.contains(&format!("({offset},")))
}

fn in_place(headers: &[Header], states: &str) -> Result<String, Refusal> {
    let mut c = String::new();
    for header @ Header { place, spans, bytes } in headers {
        if let Some(start) = start(header, states).filter(|_| !spans.is_empty()) {
            let is_there = format!("{place}.ebpf_valid && P4_REACH({start}, {bytes})");
            _ = writeln!(c, "if ({is_there}) {{\n{}}}", store(spans)?);
        }
    }
    Ok(c)
}

/// Makes the room that the parser took fit the valid headers, and puts them into it.
fn anew(headers: &[Header], states: &str) -> Result<String, Refusal> {
    let (mut before, mut after) = (String::from("int p4_surplus = p4_offset;\n"), String::new());
    for (at, header @ Header { place, spans, bytes }) in headers.iter().enumerate() {
        if start(header, states).is_none() {
            _ = writeln!(before, "P4_START(p4_nowhere_{at});");
        }
        let start = start(header, states).unwrap_or_else(|| format!("p4_nowhere_{at}"));
        let condition = format!("if ({place}.ebpf_valid)");
        _ = writeln!(before, "P4_KEEP(p4_kept_{at}, {start}, {bytes});");
        _ = writeln!(before, "{condition} p4_surplus -= {bytes};");
        _ = writeln!(after, "{condition} {{\nP4_APPEND(p4_kept_{at});\n{}}}", store(spans)?);
    }
    Ok(format!("{before}P4_RESIZE(p4_surplus);\n{after}"))
}

fn store(spans: &[Span]) -> Result<String, Refusal> {
    let mut c = String::new();
    for span @ (field, bit, width) in spans {
        _ = if *width > 64 {
            check_wide(span)?;
            writeln!(c, "P4_STORE_WIDE({field}, {});", bit / 8)
        } else if needs_two_parts(span) {
            _ = writeln!(c, "P4_STORE({field} >> 8, {bit}, {});", width - 8);
            writeln!(c, "P4_STORE({field}, {}, 8);", bit + width - 8)
        } else {
            writeln!(c, "P4_STORE({field}, {bit}, {width});")
        };
    }
    Ok(c)
}
