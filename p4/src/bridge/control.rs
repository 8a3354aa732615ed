//! The control, with its lookups and counters on shunt_p4.h, and the maps that they use.

use std::fmt::Write;

use regex_lite::{Captures, escape};

use super::program::{Program, parameter};
use super::schema::{c_name, counters};
use super::text::replace;
use crate::Schema;
use crate::tables::masks::{END, HOLE, MAX_MASKS};
use crate::tables::table::Matching;

pub fn mend(c: &str, program: Program<'_>) -> String {
    // In actions, p4c forgets that the headers have the name that the parser gave them.
    let own_name = format!(r"(^|[^.>\w]){}\b", escape(parameter(program.control, 0)));
    let c = replace(c, &own_name, format!("${{1}}{}", program.headers()));
    let c = replace(&c, r"(struct \w+) \*value = NULL;", "$1 p4_found, *value = NULL;");
    // It also ends a case that has no statement, where P4 falls through.
    let c = replace(&c, r"(case \w+:\n)break;\n", "$1");
    let search =
        r"(?s)struct \w+ head = \{0\};\n[^\n]*ELEM\((\w+)_prefixes.*?\n(if \(value == NULL\) \{)";
    let c = replace(&c, search, "value = P4_SEARCH($1, &key);\n$2");
    let count = concat!(
        r"\w+ \*\w+;\n\w+ init_val = 1;\n\w+ \w+ = ([^;]*);\n(?:\w+ \w+ = ([^;]*);\n)?",
        r"(?:.*\n){4}BPF_MAP_UPDATE_ELEM\((\w+),.*",
    );
    let c = replace(&c, count, |found: &Captures<'_>| {
        let amount = found.get(2).map_or("1", |amount| amount.as_str());
        format!("P4_COUNT({}, {}, {amount});", &found[3], &found[1])
    });
    // In actions, it leaves a counter's methods as they are in P4.
    let c = counters(program).into_iter().fold(c, |c, counter| {
        let (name, map) = (escape(counter.name()), c_name(counter));
        let c = replace(
            &c,
            &format!(r"\b{name}\.increment\((.*)\);"),
            format!("P4_COUNT({map}, $1, 1);"),
        );
        replace(&c, &format!(r"\b{name}\.add\("), format!("P4_COUNT({map}, "))
    });
    c.replace("BPF_MAP_LOOKUP_ELEM(", "P4_LOOK_UP(")
        .replace("return XDP_ABORTED;", "return SHUNT_DROP;")
}

/// With assertions that C lays out keys and values as the tables do.
pub fn maps(schema: &Schema) -> String {
    let mut c = String::new();
    for table in &schema.tables {
        let (map, size) = (&table.map, table.size);
        _ = writeln!(c, "P4_DEFAULT({map});");
        _ = writeln!(c, "_Static_assert(sizeof(P4_VALUE({map})) == {}, \"\");", table.value_size());
        if table.keys.is_empty() {
            continue;
        }
        _ = writeln!(
            c,
            "_Static_assert(sizeof(P4_KEY({map})) == {}, \"\");",
            table.key_layout().size
        );
        _ = match table.matching() {
            Matching::Exact => writeln!(c, "P4_EXACT({map}, {size});"),
            Matching::Lpm => writeln!(c, "P4_LPM({map}, {size});"),
            Matching::Ternary => writeln!(
                c,
                "_Static_assert(P4_MAX_MASKS == {MAX_MASKS} && P4_TAG_END == {END} && \
                 P4_TAG_HOLE == {HOLE}, \"\");\nP4_TERNARY({map}, {size});"
            ),
        };
    }
    for counter in &schema.counters {
        _ = writeln!(c, "P4_COUNTER({}, {});", counter.map, counter.size);
    }
    c
}
