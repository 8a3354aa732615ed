//! Reads the tables and counters out of a program.

use super::ir::Node;
use super::program::{Program, Refusal};
use super::text::pattern;
use crate::Schema;
use crate::tables::Counter;
use crate::tables::field::{Field, Format, MAX_BITS};
use crate::tables::table::{Action, Key, Matching, Table};

/// p4c's, for a ternary table that gives none.
const DEFAULT_SIZE: u32 = 1024;

/// What p4c calls it in C.
pub fn c_name(declaration: Node<'_>) -> String {
    declaration.external_name().replace('.', "_")
}

pub fn counters(program: Program<'_>) -> Vec<Node<'_>> {
    locals(program, "Declaration_Instance")
}

fn locals<'a>(program: Program<'a>, kind: &str) -> Vec<Node<'a>> {
    program.control.list("controlLocals").into_iter().filter(|it| it.kind() == kind).collect()
}

fn name(declaration: Node<'_>) -> &str {
    declaration.external_name().trim_start_matches('.')
}

fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn first_argument(call: Node<'_>) -> Option<u32> {
    call.arguments().first()?.number()?.try_into().ok()
}

pub fn read(program: Program<'_>, warnings: &mut Vec<String>) -> Result<Schema, Refusal> {
    let mut schema = Schema { tables: Vec::new(), counters: Vec::new() };
    for node in counters(program) {
        let (name, size) = (name(node), first_argument(node).unwrap_or(1));
        if node.arguments().last().is_some_and(|sparse| sparse.flag("value")) {
            warnings.push(format!(
                "counter {name} is not sparse here: it counts only indices below {size}"
            ));
        }
        schema.counters.push(Counter { name: name.into(), map: c_name(node), size });
    }
    for node in locals(program, "P4Table") {
        let near = format!(r"\btable\s+{}\b", regex_lite::escape(last_part(name(node))));
        let table = table(program, node).map_err(|why| format!("table {}: {why}", name(node)));
        let checked = table.and_then(|table| table.check().map(|()| table));
        schema.tables.push(checked.map_err(|why| Refusal::at(&near, why))?);
    }
    Ok(schema)
}

fn table(program: Program<'_>, node: Node<'_>) -> Result<Table, String> {
    let properties = node.list("properties.properties");
    let property =
        |name| properties.iter().find(|it| it.name() == name).map_or(node.get("none"), |it| *it);
    let keys = property("key").list("value.keyElements").into_iter().map(key);
    let size = first_argument(property("implementation").get("value.expression"))
        .or_else(|| property("size").get("value.expression").number()?.try_into().ok());
    let mut table = Table {
        name: name(node).into(),
        map: c_name(node),
        size: size.unwrap_or(DEFAULT_SIZE),
        keys: keys.collect::<Result<_, _>>()?,
        actions: Vec::new(),
        default: String::new(),
        entries: Vec::new(),
        is_default_const: property("default_action").flag("isConstant"),
        are_entries_const: property("entries").flag("isConstant"),
    };
    for element in property("actions").list("value.actionList") {
        let action = callee(program, element.get("expression"))?;
        let numbered = table.actions.iter().filter(|action| action.id != 0).count() as u32;
        let parameters = action.list("parameters.parameters").into_iter();
        table.actions.push(Action {
            name: name(action).into(),
            id: if name(action) == "NoAction" { 0 } else { numbered + 1 },
            parameters: parameters.map(|it| field(name(it), it)).collect::<Result<_, _>>()?,
            may_be_entry: element.annotation("defaultonly").is_none(),
            may_be_default: element.annotation("tableonly").is_none(),
        });
    }
    table.default = call(program, property("default_action").get("value.expression"))?;
    // From the last, since of two with one key the first is to stay.
    for (rank, entry) in (1..).zip(property("entries").list("value.entries").into_iter().rev()) {
        let fields = table.keys.iter().zip(entry.list("keys.components"));
        let mut words =
            fields.map(|(key, set)| matched(key, set)).collect::<Result<String, _>>()?;
        if table.matching() == Matching::Ternary {
            words += &format!("priority={} ", entry.get("priority").number().unwrap_or(rank));
        }
        table.entries.push(words + &call(program, entry.get("action"))?);
    }
    Ok(table)
}

fn key(element: Node<'_>) -> Result<Key, String> {
    // It must be one word of a command, and not the word that gives an entry's priority.
    let name = name(element).replace(|it: char| it.is_whitespace() || "=#$()".contains(it), "");
    let name = if name == "priority" { "key.priority".into() } else { name };
    let matching = match element.text("matchType.path.name") {
        "lpm" => Matching::Lpm,
        "ternary" => Matching::Ternary,
        _ => Matching::Exact,
    };
    Ok(Key { field: field(&name, element.get("expression"))?, matching })
}

/// P4 has no type for addresses, so the width and the names decide how a field is listed.
fn field(name: &str, typed: Node<'_>) -> Result<Field, String> {
    let hint =
        format!("{} {}", last_part(name), typed.written_type().text("path.name")).to_lowercase();
    let suggests = |words| pattern(words).is_match(&hint);
    let (bits, format) = match (typed.type_of().kind(), typed.bits()) {
        ("Type_Boolean", _) => (1, Format::Names(vec![("false".into(), 0), ("true".into(), 1)])),
        ("Type_Enum", _) => (32, Format::Names(members(typed))),
        ("Type_SerEnum", Some(bits @ ..=64)) => (bits, Format::Names(members(typed))),
        (_, Some(8)) if suggests("proto|next_?h") => (8, Format::Protocol),
        (_, Some(32)) if suggests(r"addr|src|dst|source|dest|ip(v4|\b|_)") && !suggests("port") => {
            (32, Format::Ipv4)
        }
        (_, Some(48)) => (48, Format::Mac),
        (_, Some(128)) => (128, Format::Ipv6),
        (_, Some(bits)) if bits <= 64 || (bits <= MAX_BITS && bits % 8 == 0) => {
            (bits, Format::Number)
        }
        _ => {
            return Err(format!(
                "{name} must be a bool, an enum, up to 64 bits, or up to 16 bytes"
            ));
        }
    };
    Ok(Field { name: name.into(), bits, format })
}

/// Of the enum that is the type of `typed`.
fn members(typed: Node<'_>) -> Vec<(String, u64)> {
    let mask = u64::MAX >> (64 - typed.bits().unwrap_or(64).clamp(1, 64));
    let numbered = |(place, member): (u128, Node<'_>)| {
        (member.name().into(), member.get("value").number().unwrap_or(place) as u64 & mask)
    };
    (0..).zip(typed.type_of().list("members")).map(numbered).collect()
}

fn callee<'a>(program: Program<'a>, call: Node<'a>) -> Result<Node<'a>, String> {
    let name = call.text("method.path.name");
    let local = locals(program, "P4Action").into_iter().find(|action| action.name() == name);
    local.or_else(|| call.declaration(name)).ok_or_else(|| format!("it has no action `{name}`"))
}

fn call(program: Program<'_>, call: Node<'_>) -> Result<String, String> {
    let action = callee(program, call)?;
    let (mut words, parameters) = (name(action).to_owned(), action.list("parameters.parameters"));
    for (argument, in_place) in call.list("arguments").into_iter().zip(&parameters) {
        let parameter =
            *parameters.iter().find(|it| it.name() == argument.name()).unwrap_or(in_place);
        let field = field(name(parameter), parameter)?;
        words += &format!(" {}={}", field.name, constant(&field, argument.get("expression"))?);
    }
    Ok(words)
}

fn matched(key: &Key, set: Node<'_>) -> Result<String, String> {
    let Key { field, .. } = key;
    match set.kind() {
        "DefaultExpression" => Ok(String::new()),
        "Mask" => {
            let (value, mask) =
                (constant(field, set.get("left"))?, constant(field, set.get("right"))?);
            Ok(format!("{}={}/{mask:#x} ", field.name, value & mask))
        }
        _ => Ok(format!("{}={} ", field.name, constant(field, set)?)),
    }
}

fn constant(field: &Field, node: Node<'_>) -> Result<u128, String> {
    let value = match node.kind() {
        "BoolLiteral" => Some(node.flag("value").into()),
        "Member" => {
            members(node).iter().find(|it| it.0 == node.text("member")).map(|it| it.1.into())
        }
        "Cast" => return constant(field, node.get("expr")),
        _ => node.number(),
    };
    let wrong = || format!("{} is given something other than a constant", field.name);
    Ok(value.ok_or_else(wrong)? & field.all_ones())
}
