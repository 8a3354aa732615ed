//! What can only be mended as P4, which then goes through p4c-ebpf a second time.
//!
//! It casts to `bit<4>` by casting to `u8`, and so keeps bits that a cast or a slice drops; and its
//! back end does not know an `enum bit<8>`.

use super::ir::Node;
use super::program::Program;
use super::text::{collapse, join, operand_end, replace, rewrite};

/// Whether C has no type of just that width.
pub fn is_odd(bits: u32) -> bool {
    bits < 64 && ![8, 16, 32].contains(&bits)
}

fn goes_wrong(node: &Node<'_>) -> bool {
    match (node.kind(), node.bits(), node.get("expr").bits()) {
        ("Slice", Some(bits), _) => is_odd(bits),
        ("Cast", Some(to), Some(from)) => is_odd(to) && to < from,
        // From a bool. It becomes a `?:` without parentheses, which the next round takes apart.
        ("Cast", Some(_), None) | ("Mux", ..) => true,
        _ => false,
    }
}

pub fn numbered_enums(program: Program<'_>) -> Vec<Node<'_>> {
    program.root.list("objects").into_iter().filter(|it| it.kind() == "Type_SerEnum").collect()
}

/// `lowered` with a mask in each such cast and numbers for such enums, unless it has neither.
pub fn mend(program: Program<'_>, lowered: &str) -> Option<String> {
    program.code().into_iter().find(goes_wrong).or(numbered_enums(program).pop())?;
    // Entries are in the schema by now, and p4c does not read back all that it prints of them.
    let lowered = replace(lowered, r"(?ms)^ {8}(const )?entries = \{.*?^ {8}\}\n", "");
    let mut lowered = restore_names(program, &lowered);
    for declaration in numbered_enums(program) {
        let (name, members) = (declaration.name(), declaration.list("members"));
        lowered = replace(
            &lowered,
            &format!(r"enum (\S+) {name} \{{[^}}]*\}}"),
            format!("typedef $1 {name};"),
        );
        for member in members {
            let number = member.get("value").number().unwrap_or(0) as i128;
            let used = format!(r"\b{name}\.{}\b", member.name());
            lowered = replace(&lowered, &used, format!("(({name}){number})"));
        }
    }
    for alias in program.root.list("objects") {
        if let ("Type_Typedef" | "Type_Newtype" | "Type_SerEnum", Some(bits)) =
            (alias.kind(), alias.bits())
        {
            let sort = if alias.type_of().flag("isSigned") { "int" } else { "bit" };
            lowered = lowered.replace(&format!("({})", alias.name()), &format!("({sort}<{bits}>)"));
        }
    }
    Some(rewrite(&lowered, |items, _| {
        for at in (0..items.len()).rev() {
            let width = items[at].text.strip_prefix("(bit<").and_then(|it| it.strip_suffix(">)"));
            if let Some(bits) = width.and_then(|it| it.parse().ok()).filter(|&bits| is_odd(bits)) {
                let end = operand_end(items, at + 1);
                let (operand, mask) = (join(&items[at + 1..end]), (1u64 << bits) - 1);
                let masked = format!("((bit<{bits}>)((bit<64>){operand} & 64w{mask:#x}))");
                collapse(items, at, end, masked);
            }
        }
        None
    }))
}

/// Undoes the renaming that would not survive a second round.
fn restore_names(program: Program<'_>, lowered: &str) -> String {
    // The front end would put the control's name before each again,
    let p4 = lowered.replace(&format!("@name(\"{}.", program.control.name()), "@name(\"");
    // take its copies of NoAction for actions of the program's own,
    let p4 = replace(&p4, r#".*@name\("\.NoAction"\) action \w+\(\) \{\s*\}"#, "");
    let p4 = replace(&p4, r"\bNoAction_\d+\b", "NoAction");
    // and declare a parameter under one name but use it under the other.
    let (before, controls) = p4.split_at(p4.find("\ncontrol ").unwrap_or(0));
    let actions = program.control.list("controlLocals").into_iter();
    let parameters = actions.flat_map(|action| action.list("parameters.parameters"));
    let controls = parameters.fold(controls.to_owned(), |p4, it| {
        replace(&p4, &format!(r"([^.\w]){}\b", it.name()), format!("${{1}}{}", it.external_name()))
    });
    format!("{before}{controls}")
}
