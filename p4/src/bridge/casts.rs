//! p4c-ebpf casts to `bit<4>` by casting to `u8`, and so keeps bits that a cast or a slice drops.
//! Its C no longer has the width, so such a program is mended as P4 and compiled again.

use super::ir::Node;
use super::program::Program;
use super::text::{collapse, join, operand_end, rewrite};

fn is_odd(bits: u32) -> bool {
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

/// `lowered` with a mask in each such cast, unless the program needs none.
pub fn mend(program: Program<'_>, lowered: &str) -> Option<String> {
    program.code().into_iter().find(goes_wrong)?;
    // Or the front end would put the control's name before each a second time.
    let mut lowered = lowered.replace(&format!("@name(\"{}.", program.control.name()), "@name(\"");
    for alias in program.root.list("objects") {
        if let ("Type_Typedef" | "Type_Newtype", Some(bits)) = (alias.kind(), alias.bits()) {
            let sort = if alias.resolved().flag("isSigned") { "int" } else { "bit" };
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
