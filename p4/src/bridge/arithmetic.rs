//! Makes the C compute as P4 does. p4c-ebpf leaves it to C, which widens 8 and 16 bits to an int.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Captures;

use super::program::Refusal;
use super::text::{Item, collapse, join, operand_end, pattern, replace, rewrite};

/// `lowered` is the P4 that `c` came from, in which constants still have their widths.
pub fn mend(c: &str, lowered: &str) -> Result<String, Refusal> {
    let mut shifted = BTreeMap::<String, BTreeSet<String>>::new();
    for found in pattern(r"\b(\d+)([ws])(\w+) (?:<<|>>)").captures_iter(lowered) {
        let bits = found[1].parse::<u32>().unwrap_or(64).next_power_of_two().max(8);
        let sign = if &found[2] == "w" { 'u' } else { 'i' };
        shifted.entry(found[3].into()).or_default().insert(format!("{sign}{bits}"));
    }
    if let Some((constant, _)) = shifted.iter().find(|(_, types)| types.len() > 1) {
        let why = format!("{constant} is shifted at several widths; put one into a variable first");
        return Err(Refusal::at(&format!(r"{constant}\)? *(<<|>>)"), why));
    }
    // Its mask for an odd width overflows from 31 bits on.
    let c = replace(c, r"& \(\(1 << (\d+)\) - 1\)", |found: &Captures<'_>| {
        format!("& {:#x}", (1u128 << found[1].parse::<u32>().unwrap_or(0).min(64)) - 1)
    });
    Ok(rewrite(&c, |items, only_groups| {
        wrap_unary(items);
        only_groups.then(|| wrap_binary(items, &shifted)).flatten()
    }))
}

fn wrap_unary(items: &mut Vec<Item>) {
    for at in (0..items.len().saturating_sub(1)).rev() {
        let is_prefix = at == 0 || !items[at - 1].ends_operand();
        let end = operand_end(items, at + 1);
        let text = match (&*items[at].text, items[at + 1].is_number()) {
            // Only ever an operand of `&`, which cuts it to size.
            ("~", true) => format!("(~(u64){})", items[at + 1].text),
            (sign @ ("~" | "-"), false) if is_prefix => {
                format!("P4_UNARY({sign}, {})", join(&items[at + 1..end]))
            }
            _ => continue,
        };
        collapse(items, at, end, text);
    }
}

/// p4c puts every operation into parentheses of its own.
fn wrap_binary(items: &[Item], shifted: &BTreeMap<String, BTreeSet<String>>) -> Option<String> {
    let at = operand_end(items, 0);
    let sign = &*items.get(at)?.text;
    if at + 1 == items.len() || operand_end(items, at + 1) != items.len() {
        return None;
    }
    let (left, right) = (join(&items[..at]), join(&items[at + 1..]));
    let is_constant =
        |text: &str| text.trim_start_matches('-').starts_with(|it: char| it.is_ascii_digit());
    let typed = match (sign, is_constant(&left)) {
        (_, false) => left,
        ("<<" | ">>", true) => format!("({}){left}", shifted.get(&left)?.first()?),
        (_, true) if is_constant(&right) => return None,
        (_, true) => format!("(typeof({right})){left}"),
    };
    match sign {
        "<<" | ">>" => Some(format!("P4_SHIFT({typed}, {sign}, {right})")),
        "+" | "-" | "/" | "%" | "&" | "|" | "^" => {
            Some(format!("P4_BINARY({typed}, {sign}, {right})"))
        }
        // Two of 16 bits could overflow an int.
        "*" => Some(format!("P4_BINARY({typed}, * 1u *, {right})")),
        _ => None,
    }
}
